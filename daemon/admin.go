package daemon

import (
	"bytes"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

// watchTime is how long a server can be without a quorum before it notices.
const watchTime = 5 * time.Second

// admitAdmin stores this server's own admin credential, and only then tells clients of it.
func (s *server) admitAdmin(ctx context.Context) error {
	var (
		token pki.Token
		list  *messages.ListServersResponse
	)
	if err := s.persist(ctx, s.whyStalled(), func() (err error) {
		if token, err = s.adminToken(ctx); err == nil {
			list, err = guard.Call[*messages.ListServersResponse](ctx, s, &messages.ListServersRequest{})
		}
		return err
	}); err != nil {
		return fmt.Errorf("store the admin's credential: %w", err)
	}
	s.Admin = s.adminConfig(token, list)
	if s.dir == nil {
		return nil
	}
	if err := s.dir.WriteFile(caFile, s.authority.PEM()); err != nil {
		return err
	}
	if s.config.Role == Server {
		s.background.Go(func() { s.checkReach(s.Name, s.address) })
		defer s.background.Go(func() { s.watchServers(token, list) })
	}
	return s.writeAdmin(s.Admin)
}

// adminToken returns the token of the last start, unless that was lost or revoked.
func (s *server) adminToken(ctx context.Context) (pki.Token, error) {
	id := "admin"
	if s.config.Role == Server {
		id = plumbing.AdminTokenID(s.self.Identity().Key())
	}
	before, _ := clientconfig.Read(s.path(clientconfig.AdminFile))
	if token, err := pki.ParseToken(before.Token); err == nil && token.ID == id && bytes.Equal(token.CA, s.authority.Fingerprint()) {
		good, err := guard.Call[*plumbing.AuthenticateResponse](ctx, s, &plumbing.AuthenticateRequest{Id: id, Secret: token.Secret})
		if good.GetRole() == messages.Role_ROLE_ADMIN || err != nil && messages.AsFailure(err).Retryable() {
			return token, err
		}
	}
	token := s.authority.NewToken(id, nil)
	_, err := s.Call(ctx, &plumbing.PutCredentialRequest{Id: id, Secret: token.Secret, Role: messages.Role_ROLE_ADMIN})
	return token, err
}

// adminConfig names every server, this one first.
func (s *server) adminConfig(token pki.Token, list *messages.ListServersResponse) clientconfig.Config {
	token.Servers = []string{s.address}
	if s.config.Role == Dev {
		token.Servers = []string{s.localAddress()}
	}
	for _, other := range list.Servers {
		if other.Key != s.self.Identity().Key() {
			token.Servers = append(token.Servers, other.Address)
		}
	}
	return clientconfig.Config{Servers: token.Servers, Token: token.Encode(), Dev: s.config.Role == Dev}
}

func (s *server) writeAdmin(config clientconfig.Config) error {
	text, err := config.Encode()
	if err != nil {
		return err
	}
	return s.dir.WriteFile(clientconfig.AdminFile, text)
}

// watchServers keeps the admin's config naming every server. On the way it learns when the quorum is
// lost or back, when another server has joined, and when this one is removed.
func (s *server) watchServers(token pki.Token, last *messages.ListServersResponse) {
	toldFull := false
	for written := s.Admin.Servers; ; {
		list, err := s.nextServers(last.Version)
		if err != nil {
			s.end(fmt.Errorf("watch the servers: %w", err))
			return
		}
		// A follower can still read a full etcd, and would know only that it has no leader.
		if hasLeader(list.Servers) {
			toldFull = false
		} else if full := s.fullness.check(s.life); full != nil && !toldFull {
			toldFull = true
			s.log.Warn(full.Error())
		}
		s.checkNewVoters(last.Servers, list.Servers)
		last = list
		if !slices.ContainsFunc(list.Servers, func(other *messages.ServerInfo) bool { return other.Key == s.self.Identity().Key() }) {
			s.end(errRemoved)
			return
		}
		if config := s.adminConfig(token, list); !slices.Equal(config.Servers, written) {
			if err := s.writeAdmin(config); err != nil {
				s.log.Error("the list of servers in "+clientconfig.AdminFile+" is out of date", "error", err)
				continue
			}
			written = config.Servers
		}
	}
}

func (s *server) nextServers(after uint64) (list *messages.ListServersResponse, err error) {
	request := &messages.ListServersRequest{Watch: &messages.Watch{AfterVersion: after, Timeout: durationpb.New(watchTime)}}
	lost := false
	err = retry.Do(s.life, func(reason error) {
		lost = true
		s.log.Warn(s.whyStalled(), "reason", reason)
	}, func() (err error) {
		if list, err = guard.Call[*messages.ListServersResponse](s.life, s, request); err != nil {
			request = &messages.ListServersRequest{}
		}
		return err
	})
	if lost && err == nil {
		s.log.Info("the quorum is back")
	}
	return list, err
}
