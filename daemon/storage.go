package daemon

import (
	"context"
	"fmt"
	"os"

	"github.com/troupe/troupe/internal/atomicfile"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/registrar/storage/etcd"
	"github.com/troupe/troupe/registrar/storage/memory"
)

func (s *server) openDevStorage(ctx context.Context) error {
	if s.dir == nil {
		s.storage = memory.New()
		return nil
	}
	return s.startEmbeddedEtcd(ctx, nil)
}

// openStorageAndServe starts the storage and the API. An outside etcd may be long in answering, so the API starts
// before it, and tells callers what it waits for.
func (s *server) openStorageAndServe(ctx context.Context) error {
	if s.config.Etcd.outside() {
		// A server that has just founded or joined its cluster is connected already.
		if err := s.serve(ctx); err != nil || s.storage != nil {
			return err
		}
		return s.connectOutsideEtcd(ctx)
	}
	if err := atomicfile.Write(s.path(caFile), s.authority.PEM()); err != nil {
		return err
	}
	peer := &etcd.Peer{
		Listen: s.peerListen, Advertise: s.peerAddress, CommonName: pki.ServerCommonName,
		CertFile: s.self.CertFile, KeyFile: s.self.KeyFile, CAFile: s.path(caFile),
	}
	if err := s.startEmbeddedEtcd(ctx, peer); err != nil {
		return err
	}
	return s.serve(ctx)
}

// connectOutsideEtcd gives the server its outside etcd, if that holds what the server expects.
func (s *server) connectOutsideEtcd(ctx context.Context) error {
	client, empty, err := s.config.Etcd.connect(ctx, s.log)
	if err != nil {
		return err
	}
	s.onClose(client.Close)
	s.storage = client
	s.election = client
	s.askIfFull.Store(new(client.Full))

	before := s.state.get()
	prefix := s.config.Etcd.Prefix
	joining := s.config.Join != ""
	switch {
	case !before.Member && joining && empty:
		return fmt.Errorf("that etcd has no cluster under %s to join: "+
			"give the --etcd and --etcd-prefix of the other servers, or none if they have none", prefix)
	case !before.Member && !joining && !empty:
		return fmt.Errorf("that etcd already has a cluster under %s: "+
			"give --join a token of it, or --etcd-prefix another prefix", prefix)
	case !before.Member:
		return nil
	case empty && before.Registered:
		return fmt.Errorf("that etcd has nothing under %s, where this server's cluster was: "+
			"check --etcd, or use `troupe restore`", prefix)
	}
	return s.state.update(func(now *state) { now.Etcd = s.config.Etcd })
}

// startEmbeddedEtcd gives the server its own etcd member, which has no listener if peer is nil.
func (s *server) startEmbeddedEtcd(ctx context.Context, peer *etcd.Peer) error {
	s.releasePeerPort()
	before := s.state.get()
	store, err := etcd.Start(ctx, etcd.Config{
		Dir: s.path(etcdDir), Name: s.Name, Peer: peer, Join: before.Admission, Established: before.Registered,
		ElectionTimeout: s.config.Etcd.ElectionTimeout, Quota: s.config.Etcd.Quota,
		Broken: s.exitForEtcd, Logger: s.log.Named("etcd"),
	})
	if err != nil {
		return fmt.Errorf("open the registry: %w", s.withRegistryRemedy(err))
	}
	s.onClose(store.Close)
	s.embedded = store
	s.storage = store
	s.election = store
	s.askIfFull.Store(new(s.embeddedFull))
	s.whenClosed(store.Removed(), func() { s.cancel(errRemoved) })
	return s.state.update(func(now *state) { now.Etcd = s.config.Etcd })
}

// exitForEtcd ends the process, since an etcd that has broken down cannot be closed. The tasks run on.
func (s *server) exitForEtcd(err error) {
	if !isUnreadable(err) {
		err = fmt.Errorf("%w; start the server again, and if it stops in the same way, treat its registry as damaged",
			err)
	}
	status, message := exit.Explain(s.exitError(s.withRegistryRemedy(err)))
	if s.log.IsError() {
		s.log.Error(message)
	} else {
		fmt.Fprintln(os.Stderr, message)
	}
	os.Exit(int(status))
}
