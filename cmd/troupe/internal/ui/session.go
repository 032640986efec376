package ui

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync"

	"connectrpc.com/connect"

	"github.com/troupe/troupe/api/dashboard"
)

// session decides which requests may use the user's credential.
type session struct {
	// token is what the page sends with each call. It means nothing to the cluster, or to any later run.
	token string

	mu sync.Mutex
	// codes holds what to call when each is used. The keys are hashes, so that timing a lookup reveals nothing.
	codes map[[sha256.Size]byte]func()
}

func newSession() *session {
	return &session{token: rand.Text(), codes: make(map[[sha256.Size]byte]func())}
}

// issueCode returns a code that can be exchanged for the token once.
func (s *session) issueCode(used func()) string {
	code := rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.codes[sha256.Sum256([]byte(code))] = used
	return code
}

// takeCode makes a code invalid. It returns what to call for its use, or nil if it was not valid.
func (s *session) takeCode(code string) (used func()) {
	hash := sha256.Sum256([]byte(code))
	s.mu.Lock()
	defer s.mu.Unlock()
	used = s.codes[hash]
	delete(s.codes, hash)
	return used
}

// handler serves the dashboard, whose calls reach api only with the token.
func (s *session) handler(api http.Handler) http.Handler {
	routes := http.NewServeMux()
	routes.Handle("/", dashboard.NewHandler(s.requireToken(api)))
	routes.Handle("POST /session", http.NewCrossOriginProtection().Handler(http.HandlerFunc(s.exchange)))
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		// Any site can point its own name at this machine. The port may differ, as it does through a tunnel.
		switch (&url.URL{Host: request.Host}).Hostname() {
		case "127.0.0.1", "localhost", "::1":
			// This tells the page not to ask for one of the cluster's tokens.
			writer.Header().Set("Troupe-Sign-In", "link")
			routes.ServeHTTP(writer, request)
		default:
			http.Error(writer, "open the dashboard at 127.0.0.1 or localhost", http.StatusMisdirectedRequest)
		}
	})
}

func (s *session) exchange(writer http.ResponseWriter, request *http.Request) {
	used := s.takeCode(bearer(request))
	if used == nil {
		refuse(writer, request)
		return
	}
	used()
	writer.Header().Set("Cache-Control", "no-store")
	_, _ = io.WriteString(writer, s.token) // It fails only if the browser has gone.
}

func (s *session) requireToken(api http.Handler) http.Handler {
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		if subtle.ConstantTimeCompare([]byte(bearer(request)), []byte(s.token)) != 1 {
			refuse(writer, request)
			return
		}
		api.ServeHTTP(writer, request)
	})
}

func bearer(request *http.Request) string {
	return strings.TrimPrefix(request.Header.Get("Authorization"), "Bearer ")
}

func refuse(writer http.ResponseWriter, request *http.Request) {
	_ = connect.NewErrorWriter().Write(writer, request, connect.NewError(connect.CodeUnauthenticated,
		errors.New("this browser is not signed in: "+
			"open the last link that troupe ui has printed, since each works only once")))
}
