package daemon

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/pki"
	"github.com/troupe/troupe/internal/retry"
)

const (
	shutdownReason = "its machine was shut down"
	// shutdownMargin allows for a busy machine, and for reading the journal.
	shutdownMargin = time.Minute
)

// StartedForShutdown reports whether the shipped unit troupe-tasks@.service has started a daemon of this role only so
// that it calls StopTasks.
func StartedForShutdown(role Role) bool {
	_, err := os.Stat("/run/troupe-tasks-" + string(role) + "/shutdown")
	return err == nil
}

// StopTasks stops the tasks of a daemon that is not running, because the machine is shutting down. It starts only the
// agent, which talks to no server. The servers learn that the tasks have ended after the next start.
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

	if err := d.openDataDir(); err != nil {
		return err
	}
	d.Name = d.state.get().Name
	if err := d.openNode(d.ctx); err != nil {
		return err
	}
	if d.node.self, err = pki.OpenMember(d.path(pkiDir), agentKey); err != nil {
		return err
	}
	if err := d.node.start(offlineDialer{}, nil, loopback); err != nil {
		return err
	}
	return d.node.stopForShutdown()
}

// offlineDialer waits, and reaches nobody.
type offlineDialer struct{}

func (offlineDialer) Dial(ctx context.Context, _ string) (link.Conn, error) {
	<-ctx.Done()
	return nil, ctx.Err()
}

// leavesTasks reports whether closing the daemon leaves tasks running, for the next one to adopt.
func (d *Daemon) leavesTasks() bool {
	return d.node != nil && d.node.agent != nil && !d.config.hosted() && !d.node.killTasks.Load()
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
	// This asks systemd to wait longer before it kills the daemon. It does nothing unless the unit has NotifyAccess=.
	extension := fmt.Sprintf("EXTEND_TIMEOUT_USEC=%d", (limit + shutdownMargin).Microseconds())
	if _, err := systemd.SdNotify(false, extension); err != nil {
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
