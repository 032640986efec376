package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/daemon/datadir"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/internal/systemd"
)

const (
	shutdownReason = "its machine was shut down"
	// shutdownMargin is for a busy machine, and for reading the journal.
	shutdownMargin = time.Minute
)

// StopTasks stops the tasks of a daemon that is not running, because the machine is shutting down.
// It starts only the agent, which talks to no server: they learn of the ends after the next start.
func StopTasks(config Config) (err error) {
	if config.Node == nil {
		return nil
	}
	if _, err := os.Stat(filepath.Join(config.DataDir, journalFile)); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	config.Role = Agent
	d := newDaemon(config)
	defer func() { err = errors.Join(err, d.close()) }()

	d.dir, err = datadir.Open(config.DataDir)
	if err != nil {
		return err
	}
	d.onClose(d.dir.Close)
	d.root = d.dir.Path()
	d.memory, err = openState(d.dir)
	if err != nil {
		return err
	}
	d.Name = d.memory.get().Name
	if err := d.openNode(d.life); err != nil {
		return err
	}
	d.node.self, err = pki.OpenMember(d.path(pkiDir), agentKey)
	if err != nil {
		return err
	}
	if err := d.node.start(offline{}, nil, loopback); err != nil {
		return err
	}
	return d.node.stopForShutdown()
}

// offline is a dialer that waits, and reaches nobody.
type offline struct{}

func (offline) Dial(ctx context.Context, _ string) (link.Conn, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

// leavesTasks reports whether closing the daemon leaves tasks running, for the next one to adopt.
func (d *Daemon) leavesTasks() bool {
	return d.node != nil && d.node.agent != nil && !d.hosted() && !d.node.killTasks.Load()
}

// stopForShutdown stops every task as its spec says, and journals it as interrupted. Otherwise systemd would signal
// them all at once, and a job that exits 0 on TERM would look finished.
func (n *node) stopForShutdown() error {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownMargin)
	defer cancel()
	var limit time.Duration
	err := retry.Do(ctx, nil, func() (err error) {
		limit, err = n.agent.InterruptTime()
		return err
	})
	if err != nil {
		return fmt.Errorf("stop the tasks: %w", err)
	}
	limit += shutdownMargin

	n.log.Info("the machine is shutting down, so the tasks are being stopped")
	if err := systemd.ExtendTimeout(limit + shutdownMargin); err != nil {
		n.log.Warn("systemd may not wait for the tasks' whole grace", "error", err)
	}
	ctx, cancel = context.WithTimeout(context.Background(), limit)
	defer cancel()
	if err := retry.Do(ctx, nil, func() error { return n.agent.Interrupt(ctx, shutdownReason) }); err != nil {
		return fmt.Errorf("stop the tasks: %w", err)
	}
	n.log.Info("the tasks have stopped")
	return nil
}
