package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent"
	"github.com/troupe/troupe/daemon/internal/datadir"
	"github.com/troupe/troupe/internal/clientconfig"
	"github.com/troupe/troupe/internal/exit"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// OpenArchive serves what a local run has left in its data directory, for reading. Its Admin lets a client in.
//
// The server never leads, so it decides nothing and stores nothing. There is no agent and no keeper: output is read
// straight from its files. Tasks that a killed run has left are not touched, and appear as they were last recorded.
func OpenArchive(ctx context.Context, dataDir string, logger hclog.Logger) (*Daemon, error) {
	d := newDaemon(Config{Role: Dev, DataDir: dataDir, Addresses: Addresses{Listen: loopback + ":0"}, Logger: logger})
	ctx, cancel := context.WithTimeout(ctx, devStartTimeout)
	defer cancel()
	if err := d.startArchive(ctx); err != nil {
		return nil, errors.Join(d.exitError(err), d.Close())
	}
	d.started.Store(true)
	return d, nil
}

func (d *Daemon) startArchive(ctx context.Context) error {
	if err := d.openDirOfRun(); err != nil {
		return err
	}
	before := d.state.get()
	bucket, err := d.config.chooseBucket(before)
	if err != nil {
		return err
	}
	d.Name = before.Name
	s := &server{Daemon: d, bucket: bucket, actorsReady: make(chan struct{})}
	d.server = s
	s.archive = agent.NewArchive(map[string]string{
		messages.ProcessDriver: d.path(tasksDir), messages.DockerDriver: d.path(containersDir),
	})
	d.onClose(s.archive.Close)
	if err := s.listen(ports{}); err != nil {
		return err
	}
	steps := []step{s.loadKeys, s.openBlobs, s.openDevStorage, s.startFollowing, s.serve, s.readAdminConfig}
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// openDirOfRun locks a data directory, if it is that of a local run or of `troupe dev`.
func (d *Daemon) openDirOfRun() error {
	path := d.config.DataDir
	noRun := exit.Usage.Errorf(
		"%s holds no run: --data-dir takes the directory that `troupe run --local` was given", path)
	err := d.openDataDir()
	switch {
	case errors.Is(err, datadir.ErrInUse):
		return exit.Failed.Errorf("%s is in use: its run is still going, or another command is reading it\n"+
			"to look at a run that is going, give --config %s in place of --data-dir",
			path, filepath.Join(path, clientconfig.AdminFile))
	case errors.Is(err, datadir.ErrForeign):
		return noRun
	case err != nil:
		return exit.Usage.Wrap(err)
	}
	// From here on the state changes only in memory.
	d.state.path = ""
	before := d.state.get()
	if before.Member && before.Role != Dev {
		return exit.Usage.Errorf("%s is the data directory of `troupe %s`, and not of a local run: "+
			"start that, and leave out --data-dir", path, before.Role)
	}
	if _, err := os.Stat(d.path(clientconfig.AdminFile)); err != nil || !before.Registered {
		return noRun
	}
	return exit.Usage.Wrap(d.config.inherit(before, d.root))
}

// answerFromArchive answers what a node would, and passes the rest to the gateway.
func (s *server) answerFromArchive(ctx context.Context, request proto.Message) (proto.Message, error) {
	switch request := request.(type) {
	case *messages.ReadOutputRequest:
		return s.archive.ReadOutput(ctx, request)
	case *plumbing.ReadLogsRequest:
		return s.archive.ReadLogs(ctx, request.Request)
	case *messages.ListResultsRequest:
		if s.actors.Snapshot().OutdatedServer() != "" {
			return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT,
				"an earlier Troupe ran in %s: repeat that run's command once, which runs nothing that has succeeded",
				s.config.DataDir)
		}
	}
	return s.actors.Call(ctx, request)
}

// neverLeads is the election of a server that only follows what is stored.
type neverLeads struct{}

func (neverLeads) Observe(notify func(leading bool)) (cancel func()) {
	notify(false)
	return func() {}
}

// startFollowing starts the actors as a follower's, and waits until they have read the registry.
func (s *server) startFollowing(ctx context.Context) error {
	s.election = neverLeads{}
	if err := s.startActors(ctx); err != nil {
		return err
	}
	if err := s.actors.Load().Ready(ctx); err != nil {
		return fmt.Errorf("read the registry: %w", s.withRegistryRemedy(err))
	}
	s.blobs.Serve()
	return nil
}

// readAdminConfig takes the credential of the last start, since no new one can be stored.
func (s *server) readAdminConfig(context.Context) error {
	stored, err := clientconfig.Read(s.path(clientconfig.AdminFile))
	if err != nil {
		return err
	}
	token, err := pki.ParseToken(stored.Token)
	if err != nil {
		return fmt.Errorf("%s: %w", s.path(clientconfig.AdminFile), err)
	}
	s.Admin = s.adminConfig(token, &messages.ListServersResponse{})
	return nil
}
