package solo

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/cmd/troupe/internal/access"
	"github.com/troupe/troupe/cmd/troupe/internal/machine"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
)

const (
	adminID    = "admin"
	caFile     = "ca.pem"
	headerTime = 10 * time.Second
	idleTime   = 2 * time.Minute
)

// listen prefers, when any port will do, the one that running clients already know.
func listen(address string, known []string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil {
		return nil, fmt.Errorf("--listen takes HOST:PORT, such as 127.0.0.1:4848, not %q", address)
	}
	if port == "0" && len(known) > 0 {
		_, before, _ := net.SplitHostPort(known[0])
		if listener, err := net.Listen("tcp", net.JoinHostPort(host, before)); err == nil {
			return listener, nil
		}
	}
	listener, err := net.Listen("tcp", address)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("the address %s is in use: stop what listens there, or give --listen another", address)
	}
	return listener, err
}

// dialAddress is where a client on this machine finds the listener.
func dialAddress(listener net.Listener) string {
	if at, ok := listener.Addr().(*net.TCPAddr); ok && at.IP.IsUnspecified() {
		return net.JoinHostPort("127.0.0.1", strconv.Itoa(at.Port))
	}
	return listener.Addr().String()
}

// serve stores the admin's credential, starts the API, and only then tells clients of it.
func (c *Cluster) serve(ctx context.Context, listener net.Listener) error {
	authority, err := pki.LoadOrCreate(filepath.Join(c.root, "pki"))
	if err != nil {
		return err
	}
	token := authority.NewToken(adminID, []string{dialAddress(listener)})
	if before, err := pki.ParseToken(c.Admin.Token); err == nil && before.ID == token.ID && bytes.Equal(before.CA, token.CA) {
		token.Secret = before.Secret
	}
	if _, err := c.server.Call(ctx, &messages.PutCredentialRequest{Id: token.ID, Secret: token.Secret, Role: messages.Role_ROLE_ADMIN}); err != nil {
		return fmt.Errorf("store the admin's credential: %w", err)
	}
	c.Admin = access.Config{Servers: token.Servers, Token: token.Encode()}

	settings, err := authority.ServerTLS(c.hosts(token.Servers[0]))
	if err != nil {
		return err
	}
	logger := c.config.Logger.Named("api")
	server := &http.Server{
		Handler: api.NewHandler(c.server, logger), TLSConfig: settings,
		ReadHeaderTimeout: headerTime, IdleTimeout: idleTime,
		ErrorLog: logger.StandardLogger(&hclog.StandardLoggerOptions{ForceLevel: hclog.Warn}),
	}
	go func() {
		if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
			logger.Error("the API has stopped serving", "error", err)
		}
	}()
	// Streams and long polls would hold up a graceful shutdown, and clients retry anyway.
	c.onClose(server.Close)

	if c.dir == nil {
		return nil
	}
	config, err := c.Admin.Encode()
	if err != nil {
		return err
	}
	if err := c.dir.WriteFile(caFile, authority.PEM()); err != nil {
		return err
	}
	return c.dir.WriteFile(access.AdminFile, config)
}

// hosts are the names by which a client such as curl may call the server.
func (c *Cluster) hosts(address string) []string {
	hosts := []string{address}
	given, _, _ := net.SplitHostPort(c.config.Listen)
	own, _ := os.Hostname()
	for _, host := range []string{given, own} {
		// A certificate cannot hold a name that is not ASCII.
		if host != "" && host == machine.ValidName(host) {
			hosts = append(hosts, host)
		}
	}
	return hosts
}
