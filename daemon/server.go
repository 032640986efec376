package daemon

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/troupe/troupe/actors/link/tlslink"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/join"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/etcd"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/supervisor"
)

const (
	serverKey = "server"
	caFile    = "ca.pem"
)

// server is the part of a daemon that is one.
type server struct {
	*Daemon
	listener net.Listener
	// peerListener holds the port at peerListen until etcd takes it.
	peerListener                     net.Listener
	address, peerListen, peerAddress string

	// ownAgent is nil for a server that runs no tasks.
	self, ownAgent *pki.Member
	authority      *pki.Authority
	secretsKey     []byte
	storage        storage.Storage
	election       supervisor.Election
	// embedded is nil on an outside etcd, and in memory.
	embedded *etcd.Store
	door     *join.Handler
	actors   tree
	fullness fullness
	liveness liveness
}

func (d *Daemon) startDev(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, devStartTime)
	defer cancel()
	s := d.server
	if err := s.enter(ctx); err != nil {
		return err
	}
	if err := d.openNode(ctx); err != nil {
		return err
	}
	if d.dir == nil {
		s.storage = memory.New()
	} else if err := s.startEtcd(ctx, nil); err != nil {
		return err
	}
	if err := s.startActors(); err != nil {
		return err
	}
	if err := s.register(ctx); err != nil {
		return err
	}
	if err := d.node.start(s.actors.Load().Dialer(), nil, hostOf(s.address)); err != nil {
		return err
	}
	if err := d.node.ready(ctx); err != nil {
		return err
	}
	if err := s.serve(); err != nil {
		return err
	}
	return s.admitAdmin(ctx)
}

// startServer gets everything going that can do without a quorum, and then waits for one.
func (d *Daemon) startServer(ctx context.Context) error {
	s := d.server
	if err := s.enter(ctx); err != nil {
		return err
	}
	if err := s.certify(); err != nil {
		return err
	}
	if err := s.resumeAgent(ctx); err != nil {
		return err
	}
	if err := s.openAndServe(ctx); err != nil {
		return err
	}
	if err := s.startActors(); err != nil {
		return err
	}
	if err := s.register(ctx); err != nil {
		return err
	}
	if err := s.awaitAgent(ctx); err != nil {
		return err
	}
	if err := s.undrain(ctx); err != nil {
		return err
	}
	return s.admitAdmin(ctx)
}

// enter gives the server its own key and its cluster's, by founding or joining if it has none.
func (s *server) enter(ctx context.Context) (err error) {
	if err = s.becomeMember(ctx); err == nil {
		s.secretsKey, err = pki.LoadOrCreateSecretsKey(s.path(pkiDir))
	}
	return err
}

func (s *server) becomeMember(ctx context.Context) (err error) {
	keys := s.path(pkiDir)
	if s.self, err = pki.OpenMember(keys, serverKey); err != nil {
		return err
	}
	if s.memory.get().Member {
		load := pki.LoadAuthority
		if s.config.Role == Dev {
			load = pki.LoadOrCreateAuthority
		}
		s.authority, err = load(keys)
		return err
	}
	if s.config.Etcd.outside() {
		if err := s.connectOutside(ctx); err != nil {
			return err
		}
	}
	var admission *etcd.Admission
	if s.config.Join != "" {
		admission, err = s.join(ctx)
	} else if err = pki.DeleteAuthority(keys); err == nil {
		// What was forgotten may have been another cluster's, from a join that was cut short.
		s.authority, err = pki.LoadOrCreateAuthority(keys)
	}
	if err != nil {
		return err
	}
	return s.memory.change(func(now *state) {
		now.Member, now.Name, now.Etcd, now.Admission = true, s.Name, s.config.Etcd, admission
	})
}

func (s *server) join(ctx context.Context) (admission *etcd.Admission, err error) {
	var keys join.Keys
	s.self, err = s.joinAs(ctx, serverKey, nil, func(client join.Client, self *pki.Member) (err error) {
		keys, admission, err = client.JoinServer(ctx, self, s.record(), s.config.Etcd.Prefix)
		return err
	})
	if err != nil {
		return nil, err
	}
	s.authority = keys.Authority
	return admission, errors.Join(s.authority.Save(s.path(pkiDir)), pki.SaveSecretsKey(s.path(pkiDir), keys.Secrets))
}

// joinAs asks the servers that the token names, and others, until one of them decides.
func (d *Daemon) joinAs(ctx context.Context, key string, others []string, ask func(join.Client, *pki.Member) error) (*pki.Member, error) {
	token, err := pki.ParseToken(d.config.Join)
	if err != nil {
		return nil, exit.Usage.Errorf("--join: %w", err)
	}
	if d.config.Role == Server {
		if token.Servers, err = d.server.othersAmong(token.Servers); err != nil {
			return nil, exit.Usage.Errorf("--join: %w", err)
		}
	}
	var self *pki.Member
	try := func() (err error) {
		if self, err = pki.OpenMember(d.path(pkiDir), key); err != nil {
			return err
		}
		return ask(join.WithToken(token, others...), self)
	}
	const waiting = "waiting for a server to answer the request to join"
	err = d.persist(ctx, waiting, try)
	if removed(err) && !d.memory.get().Member {
		// An earlier try was cut short and cleared away. Nothing here depends on its key.
		if err = pki.DeleteMember(d.path(pkiDir), key); err == nil {
			err = d.persist(ctx, waiting, try)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("cannot join the cluster: %w", err)
	}
	return self, nil
}

// certify issues the server's own certificate, now for the addresses that it has, and again when due.
// That must work without a quorum, since the members need theirs to form one.
func (s *server) certify() error {
	who := s.self.Identity()
	who.Role = messages.Role_ROLE_SERVER
	return s.keepCertified(s.self, who, s.hosts()...)
}

func (s *server) keepCertified(member *pki.Member, who pki.Identity, hosts ...string) error {
	issue := func(context.Context) ([]byte, error) { return s.authority.Issue(who, hosts...) }
	chain, err := issue(s.life)
	if err == nil {
		err = member.Install(chain)
	}
	if err != nil {
		return err
	}
	s.background.Go(func() {
		member.AutoRenew(s.life, issue, func(err error) { s.log.Error("a certificate could not be renewed", "error", err) })
	})
	return nil
}

// openAndServe starts the storage and the API. An outside etcd may be long in answering, and the API
// says so meanwhile.
func (s *server) openAndServe(ctx context.Context) error {
	if s.config.Etcd.outside() {
		if err := s.serve(); err != nil || s.storage != nil {
			return err
		}
		return s.connectOutside(ctx)
	}
	if err := s.dir.WriteFile(caFile, s.authority.PEM()); err != nil {
		return err
	}
	if err := s.startEtcd(ctx, &etcd.Peer{
		Listen: s.peerListen, Advertise: s.peerAddress, CommonName: pki.ServerCommonName,
		CertFile: s.self.CertFile, KeyFile: s.self.KeyFile, CAFile: s.path(caFile),
	}); err != nil {
		return err
	}
	return s.serve()
}

func (s *server) startActors() error {
	config := supervisor.ServerConfig{
		Name: s.Name, Key: s.self.Identity().Key(), Storage: s.storage, Election: s.election,
		NodeTimeout: s.config.NodeTimeout, SecretsKey: s.secretsKey, Logger: s.log,
		Voters: s.config.Host.Voters, GatewayName: s.config.Host.GatewayName, Operator: s,
	}
	if s.config.Role == Server {
		config.Dialer = tlslink.Dialer{Member: s.self}
	}
	actors, err := supervisor.StartServer(s.system, config)
	if err != nil {
		return fmt.Errorf("start the server: %w", err)
	}
	s.stops = append(s.stops, actors.Stop)
	s.actors.Store(actors)
	s.background.Go(func() {
		_ = actors.Ready(s.life) // Registering reports the error.
		close(s.actors.ready())
		if err := actors.Unreadable(s.life); unreadable(err) {
			s.end(fmt.Errorf("lead the cluster: %w", s.adviseOnRegistry(err)))
		}
	})
	return nil
}

// record describes the server, as far as it knows itself.
func (s *server) record() *plumbing.Server {
	record := &plumbing.Server{Key: s.self.Identity().Key(), Name: s.Name, Address: s.address, PeerAddress: s.peerAddress}
	if s.embedded != nil {
		record.Member = s.embedded.Member()
	}
	return record
}

// register waits for a quorum and a vote in it, and then brings the server's record up to date.
func (s *server) register(ctx context.Context) error {
	if err := s.await(ctx, s.whyStalled(), s.actors.Load().Ready); err != nil {
		return fmt.Errorf("start the server: %w", s.adviseOnRegistry(err))
	}
	if s.embedded != nil {
		if err := s.await(ctx, "waiting to catch up with the other servers", s.embedded.AwaitVoter); err != nil {
			return err
		}
	}
	record := s.record()
	record.Voter = true
	err := s.persist(ctx, s.whyStalled(), func() error {
		// The leader takes no link from a server that was removed, so this one must find out by itself.
		if err := s.checkSelf(ctx); removed(err) {
			return err
		}
		_, err := s.Call(ctx, &plumbing.RegisterServerRequest{Server: record})
		return err
	})
	if removed(err) {
		return errRemoved
	} else if err != nil {
		return fmt.Errorf("register the server: %w", err)
	}
	return s.memory.change(func(now *state) { now.Registered, now.Admission = true, nil })
}

func (s *server) checkSelf(ctx context.Context) error {
	_, err := s.Call(ctx, &plumbing.CheckPeerRequest{Role: messages.Role_ROLE_SERVER, Key: s.self.Identity().Key()})
	return err
}
