package lab

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"go.yaml.in/yaml/v4"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
)

// Server is a `troupe server` with its defaults, on loopback, and an admin's client of it.
type Server struct {
	*Process
	*api.Client
	Name, Dir string
	// Admin is what the server has written to admin.yaml.
	Admin struct {
		Servers []string `yaml:"servers"`
		Token   string   `yaml:"token"`
	}
	lab *Lab
}

// Server starts a server, and returns once it has written its client config.
func (l *Lab) Server(ctx context.Context, name string, flags ...string) (*Server, error) {
	s := &Server{Name: name, Dir: filepath.Join(l.Dir, name), lab: l}
	err := s.Start(slices.Concat([]string{
		"--listen", "127.0.0.1:0", "--peer-listen", "127.0.0.1:0",
	}, flags)...)
	if err != nil {
		return nil, err
	}
	err = Until(ctx, time.Millisecond, "server "+name, func() (bool, error) {
		text, err := os.ReadFile(filepath.Join(s.Dir, "admin.yaml"))
		if errors.Is(err, fs.ErrNotExist) {
			return false, s.Alive()
		}
		return true, errors.Join(err, yaml.Unmarshal(text, &s.Admin))
	})
	if err != nil {
		return nil, err
	}
	s.Client, err = api.NewClient(api.ClientConfig{
		Servers: s.Admin.Servers, Token: s.Admin.Token, Patience: time.Minute, LeaderPatience: time.Minute,
	})
	return s, err
}

// Start starts the server on its data directory, where it remembers its addresses. It does not wait.
func (s *Server) Start(flags ...string) (err error) {
	s.Process, err = s.lab.Start(s.Name,
		exec.Command(s.lab.Troupe, slices.Concat([]string{"server", "--name", s.Name, "--data-dir", s.Dir}, flags)...))
	return err
}

// JoinToken returns a token for an agent or a server.
func (s *Server) JoinToken(ctx context.Context, role messages.Role) (string, error) {
	response, err := s.CreateToken(ctx, &messages.CreateTokenRequest{Role: role})
	return response.GetToken(), err
}

// Profile fetches one of the server's profiles, such as "heap" or "profile?seconds=5".
func (s *Server) Profile(ctx context.Context, which string) ([]byte, error) {
	token, err := pki.ParseToken(s.Admin.Token)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet,
		"https://"+s.Admin.Servers[0]+"/debug/pprof/"+which, nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+s.Admin.Token)
	response, err := (&http.Transport{
		TLSClientConfig: pki.ClientTLS(token.CA), DisableKeepAlives: true,
	}).RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s: %s", response.Status, data)
	}
	return data, err
}
