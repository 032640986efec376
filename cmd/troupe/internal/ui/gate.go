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

// gate decides who may use the user's credential.
type gate struct {
	// token is what a page shows with each call. It means nothing to the cluster, or to any later run.
	token string

	mu sync.Mutex
	// codes holds what follows the use of each. They go by hash, so that the time of a lookup tells nothing.
	codes map[[sha256.Size]byte]func()
}

func newGate() *gate { return &gate{token: rand.Text(), codes: make(map[[sha256.Size]byte]func())} }

// issue returns a code that can be exchanged for the token once.
func (g *gate) issue(used func()) string {
	code := rand.Text()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.codes[sha256.Sum256([]byte(code))] = used
	return code
}

// take ends a code, and returns what was to follow its use, or nil if it was not good.
func (g *gate) take(code string) (used func()) {
	hash := sha256.Sum256([]byte(code))
	g.mu.Lock()
	defer g.mu.Unlock()
	used = g.codes[hash]
	delete(g.codes, hash)
	return used
}

// handler serves the dashboard, whose calls reach api only with the token.
func (g *gate) handler(api http.Handler) http.Handler {
	routes := http.NewServeMux()
	routes.Handle("/", dashboard.NewHandler(g.guard(api)))
	routes.Handle("POST /session", http.NewCrossOriginProtection().Handler(http.HandlerFunc(g.exchange)))
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		// A site can point its own name at this machine. The port is free to differ, as it does through a tunnel.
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

func (g *gate) exchange(writer http.ResponseWriter, request *http.Request) {
	used := g.take(bearer(request))
	if used == nil {
		refuse(writer, request)
		return
	}
	used()
	writer.Header().Set("Cache-Control", "no-store")
	_, _ = io.WriteString(writer, g.token) // It fails only if the browser has gone.
}

func (g *gate) guard(api http.Handler) http.Handler {
	return http.HandlerFunc(func(writer http.ResponseWriter, request *http.Request) {
		if subtle.ConstantTimeCompare([]byte(bearer(request)), []byte(g.token)) != 1 {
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
		errors.New("this browser is not signed in: open the last link that troupe ui has printed, since each works only once")))
}
