package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/troupe/troupe/internal/atomicfile"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/messages"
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

const (
	noQuorum = "no quorum: waiting for a majority of the servers, or for the outside etcd"
	// An outside etcd gets fullCheckTimeout to say whether it is full, and is not asked again for fullCheckInterval.
	fullCheckTimeout  = 300 * time.Millisecond
	fullCheckInterval = time.Second
)

// checkFull returns why etcd takes no writes and what to do, or nil if it is not full.
func (s *server) checkFull() error {
	ask := s.askIfFull.Load()
	if ask == nil {
		return nil
	}
	return s.fullness.get(fullCheckInterval, func() error {
		ctx, cancel := context.WithTimeout(s.ctx, fullCheckTimeout)
		defer cancel()
		return (*ask)(ctx)
	})
}

// embeddedFull adds the remedy to an embedded etcd's answer.
func (s *server) embeddedFull(ctx context.Context) error {
	if err := s.embedded.Full(ctx); err != nil {
		return fmt.Errorf("%w; the servers are freeing what they can, and if this lasts, "+
			"start each again with a higher --etcd-quota and remove what you no longer need", err)
	}
	return nil
}

// blameFullStore gives the true reason for a failure that looks like an outage. No server can lead on a full
// etcd, so all that a gateway knows is that it has no leader.
func (s *server) blameFullStore(err error) error {
	failure, ok := errors.AsType[*messages.Failure](err)
	if !ok || !failure.Retryable() || failure.Code == messages.FailureCode_FAILURE_CODE_OVERLOADED {
		return err
	}
	if full := s.checkFull(); full != nil {
		return messages.Failf(failure.Code, "%v", full)
	}
	return err
}

// whyStalled is what the log says of a server that cannot write.
func (s *server) whyStalled() string {
	if full := s.checkFull(); full != nil {
		return full.Error()
	}
	return noQuorum
}
