package daemon

import (
	"bytes"
	"context"
	"fmt"

	"github.com/troupe/troupe/internal/atomicfile"
	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// writeAdminConfig stores this server's own admin credential, and only then writes the files that clients read.
func (s *server) writeAdminConfig(ctx context.Context) error {
	var token pki.Token
	var list *messages.ListServersResponse
	err := s.retry(ctx, s.whyStalled(), func() (err error) {
		if token, err = s.adminToken(ctx); err == nil {
			list, err = s.listServers(ctx, nil)
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("store the admin's credential: %w", err)
	}
	s.Admin = s.adminConfig(token, list)
	if s.dir == nil {
		return nil
	}
	if err := atomicfile.Write(s.path(caFile), s.authority.PEM()); err != nil {
		return err
	}
	if err := s.Admin.Write(s.path(clientconfig.AdminFile)); err != nil {
		return err
	}
	if s.config.Role == Server {
		s.background.Go(func() { s.warnIfUnreachable(s.Name, s.address) })
		s.background.Go(func() { s.watchServers(token, list) })
	}
	return nil
}

// adminToken returns the token of the last start, or a new one if that was lost or revoked.
func (s *server) adminToken(ctx context.Context) (pki.Token, error) {
	id := "admin"
	if s.config.Role == Server {
		id = plumbing.AdminTokenID(s.key())
	}
	before, _ := clientconfig.Read(s.path(clientconfig.AdminFile))
	token, err := pki.ParseToken(before.Token)
	if err == nil && token.ID == id && bytes.Equal(token.CA, s.authority.Fingerprint()) {
		request := &plumbing.AuthenticateRequest{Id: id, Secret: token.Secret}
		response, err := guard.Call[*plumbing.AuthenticateResponse](ctx, s, request)
		if response.GetRole() == messages.Role_ROLE_ADMIN || err != nil && messages.AsFailure(err).Retryable() {
			return token, err
		}
	}
	token = s.authority.NewToken(id, nil)
	_, err = s.Call(ctx, &plumbing.PutCredentialRequest{Id: id, Secret: token.Secret, Role: messages.Role_ROLE_ADMIN})
	return token, err
}

// adminConfig names every server, this one first.
func (s *server) adminConfig(token pki.Token, list *messages.ListServersResponse) clientconfig.Config {
	token.Servers = []string{s.address}
	if s.config.Role == Dev {
		token.Servers = []string{s.localAddress()}
	}
	for _, other := range list.Servers {
		if !s.isSelf(other) {
			token.Servers = append(token.Servers, other.Address)
		}
	}
	return clientconfig.Config{Servers: token.Servers, Token: token.Encode(), Dev: s.config.Role == Dev}
}
