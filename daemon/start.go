package daemon

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/machine"
)

// devStartTimeout bounds a start that waits for no other machine.
const devStartTimeout = 5 * time.Minute

// Start returns once the daemon is at work in its cluster, for which it waits as long as ctx lasts.
func Start(ctx context.Context, config Config) (*Daemon, error) {
	d := newDaemon(config)
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(d.ctx, cancel)()
	if err := d.start(ctx); err != nil {
		return nil, errors.Join(d.exitError(cmp.Or(context.Cause(d.ctx), err)), d.Close())
	}
	d.started.Store(true)
	return d, nil
}

func (d *Daemon) start(ctx context.Context) error {
	if err := d.acquire(); isTransient(err) {
		return exit.Failed.Wrap(err)
	} else if err != nil {
		return exit.Usage.Wrap(err)
	}
	if d.config.Role == Dev {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, devStartTimeout)
		defer cancel()
	}
	for _, step := range d.steps() {
		if err := step(ctx); err != nil {
			return err
		}
	}
	if d.config.hosted() && d.node.agent != nil {
		// Its actors stop first, while its server can still store their state.
		d.closers = append(d.closers, d.node.agent.Stop)
	}
	// A new name is stored only once the cluster has accepted it.
	return d.state.update(func(s *state) { s.Name = d.Name })
}

type step func(context.Context) error

// steps lists, in order, what a daemon of each role does once it has its directory and its ports.
func (d *Daemon) steps() []step {
	s := d.server
	switch d.config.Role {
	case Dev:
		return []step{
			s.probeBucket, s.identifyDatabase, s.loadKeys, s.openBlobs, d.openNode, s.openDevStorage,
			s.checkNoStateIsLeft, s.startActors, s.register, s.useDatabase,
			s.serveBlobs, s.startDevAgent, s.serve, s.writeAdminConfig,
		}
	case Server:
		return []step{
			// These need no quorum, so that tasks are looked after and callers are answered while there is none.
			s.probeBucket, s.identifyDatabase, s.loadKeys, s.issueOwnCertificate, s.resumeAgent,
			s.openBlobs, s.openStorageAndServe, s.checkNoStateIsLeft, s.startActors,
			// These wait for one.
			s.register, s.useDatabase, s.serveBlobs, s.awaitAgent, d.undrain, s.writeAdminConfig,
		}
	}
	return []step{d.startAgent, d.undrain}
}

// acquire takes the data directory and the ports. It creates nothing unless it can have them all.
func (d *Daemon) acquire() error {
	if err := d.openDataDir(); err != nil {
		return err
	}
	before := d.state.get()
	if err := d.config.inherit(before, d.root); err != nil {
		return err
	}
	d.Name = cmp.Or(d.config.Name, before.Name, machine.Name())
	if d.config.BeforeCreate != nil && !before.Member {
		if err := d.config.BeforeCreate(); err != nil {
			return err
		}
	}
	var bound ports
	if d.config.Role != Agent {
		bucket, err := d.config.chooseBucket(before)
		if err != nil {
			return err
		}
		d.server = &server{Daemon: d, bucket: bucket, actorsReady: make(chan struct{})}
		if err := d.server.chooseDatabase(before.ActorDatabase); err != nil {
			return err
		}
		if err := d.server.listen(before.Ports); err != nil {
			return err
		}
		bound = d.server.ports()
	}
	if err := d.serveHealthChecks(); err != nil {
		return err
	}
	if err := d.createDataDir(); err != nil {
		return err
	}
	return d.state.update(func(s *state) {
		s.Role = d.config.Role
		s.Addresses = d.config.Addresses
		s.Ports = bound
	})
}
