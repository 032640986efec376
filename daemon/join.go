package daemon

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/daemon/internal/liveness"
	"github.com/troupe/troupe/daemon/internal/membership"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/join"
	"github.com/troupe/troupe/internal/join/joinpb"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/registrar/storage/etcd"
)

// loadKeys gives the server its own key and its cluster's keys. A new server gets those by founding or joining one.
func (s *server) loadKeys(ctx context.Context) (err error) {
	dir := s.path(pkiDir)
	if s.self, err = pki.OpenMember(dir, serverKey); err != nil {
		return err
	}
	switch {
	case !s.state.get().Member:
		err = s.foundOrJoin(ctx)
	case s.config.Role == Dev:
		s.authority, err = pki.LoadOrCreateAuthority(dir)
	default:
		s.authority, err = pki.LoadAuthority(dir)
	}
	if err != nil {
		return err
	}
	electionTimeout := cmp.Or(s.config.Etcd.ElectionTimeout, etcd.DefaultElectionTimeout)
	s.prober = liveness.NewProber(s.ctx, pki.ClientTLS(s.authority.Fingerprint()), electionTimeout)
	s.secretsKey, err = pki.LoadOrCreateSecretsKey(dir)
	return err
}

func (s *server) foundOrJoin(ctx context.Context) (err error) {
	if s.config.Etcd.outside() {
		if err := s.connectOutsideEtcd(ctx); err != nil {
			return err
		}
	}
	var admission *etcd.Admission
	if s.config.Join == "" {
		err = s.found()
	} else {
		admission, err = s.join(ctx)
	}
	if err != nil {
		return err
	}
	return s.state.update(func(now *state) {
		now.Member = true
		now.Name = s.Name
		now.Etcd = s.config.Etcd
		now.Admission = admission
		if s.config.Join != "" {
			now.ActorDatabase = s.databaseInUse()
		}
	})
}

// found makes the certificate authority of a new cluster.
func (s *server) found() (err error) {
	// A join that was cut short may have left another cluster's.
	if err := pki.DeleteAuthority(s.path(pkiDir)); err != nil {
		return err
	}
	s.authority, err = pki.LoadOrCreateAuthority(s.path(pkiDir))
	return err
}

// join has the server admitted, and stores the cluster's keys. It returns nil on an outside etcd.
func (s *server) join(ctx context.Context) (_ *etcd.Admission, err error) {
	var response *joinpb.Response
	s.self, err = s.requestJoin(ctx, serverKey, nil, func(client join.Client, self *pki.Member) (err error) {
		response, err = client.JoinServer(ctx, self, s.record(), s.config.Etcd.Prefix)
		if err == nil {
			s.authority, err = pki.ParseAuthority(response.Authority)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	err = errors.Join(s.authority.Save(s.path(pkiDir)), pki.SaveSecretsKey(s.path(pkiDir), response.SecretsKey))
	return membership.AdmissionOf(response), err
}

// joinAgent returns an agent's key with a good certificate, for which it joins the cluster if it has to.
func (d *Daemon) joinAgent(ctx context.Context) (*pki.Member, error) {
	self, err := pki.OpenMember(d.path(pkiDir), agentKey)
	if err != nil {
		return nil, err
	}
	member := d.state.get().Member
	if member {
		expired := checkExpiry(self)
		if expired == nil || d.config.Join == "" {
			return self, expired
		}
		token, err := pki.ParseToken(d.config.Join)
		if err == nil && self.CA() != nil && !bytes.Equal(token.CA, self.CA()) {
			return nil, errors.New("the token is of another cluster than this agent: " +
				"to move there, start with an empty data directory")
		}
	}
	var servers []string
	request := func(client join.Client, self *pki.Member) (err error) {
		servers, err = client.JoinAgent(ctx, self, d.Name)
		return err
	}
	joined, err := d.requestJoin(ctx, agentKey, d.config.Node.Servers, request)
	switch {
	case isRemoved(err):
		return nil, errRemoved
	case err != nil && member:
		return nil, errors.Join(checkExpiry(self), err)
	case err != nil:
		return nil, err
	}
	return joined, d.state.update(func(s *state) {
		s.Member = true
		s.Name = d.Name
		s.Servers = servers
	})
}

// requestJoin repeats a request to the servers that the token names, and to others, until one of them decides. It
// returns the key with which the request succeeded, which is kept under keyName.
func (d *Daemon) requestJoin(
	ctx context.Context, keyName string, others []string, request func(join.Client, *pki.Member) error,
) (*pki.Member, error) {
	token, err := pki.ParseToken(d.config.Join)
	if err == nil && d.config.Role == Server {
		token.Servers, err = d.server.othersAmong(token.Servers)
	}
	if err != nil {
		return nil, exit.Usage.Errorf("--join: %w", err)
	}
	var self *pki.Member
	try := func() (err error) {
		if self, err = pki.OpenMember(d.path(pkiDir), keyName); err != nil {
			return err
		}
		return request(join.WithToken(token, others...), self)
	}
	const waiting = "waiting for a server to answer the request to join"
	err = d.retry(ctx, waiting, try)
	if isRemoved(err) && !d.state.get().Member {
		// An earlier join was cut short, and an admin has removed what it left. Nothing here depends on its key.
		if err = pki.DeleteMember(d.path(pkiDir), keyName); err == nil {
			err = d.retry(ctx, waiting, try)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot join the cluster: %w", err)
	}
	return self, nil
}

// othersAmong leaves this server's own address out of a token's. The token has it if this server replaces one at the
// same address. The port is bound already, but answers nothing until the server has joined.
func (s *server) othersAmong(addresses []string) ([]string, error) {
	others := slices.DeleteFunc(slices.Clone(addresses), func(address string) bool {
		return address == s.address || address == s.localAddress()
	})
	if len(others) == 0 && len(addresses) > 0 {
		return nil, fmt.Errorf("the token names no other server, only this one's own address %s: make a new one with "+
			"`troupe token create --role server`, or if no server is left, use `troupe restore`", addresses[0])
	}
	return others, nil
}
