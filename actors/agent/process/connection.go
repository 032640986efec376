package process

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/keeper/session"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/messages"
)

const (
	// maxTries bounds the keepers that one call is put to.
	maxTries = 3
	// probeTime is less than the agent gives a probe, so that the driver is the one to say what is wrong.
	probeTime = 8 * time.Second
	// The pause between attempts to replace a keeper grows from the first of these to the second.
	minPause, maxPause = 10 * time.Millisecond, 5 * time.Second
)

// connection is an attempt to reach the keeper. It is made in the background, whatever becomes of
// the call that wanted it, because an ephemeral keeper takes a dropped connection for our death.
type connection struct {
	// ready is closed once session or err is set.
	ready   chan struct{}
	session *session.Session
	err     error
}

// connect returns a connection that has a session.
func (d *Driver) connect(ctx context.Context) (*connection, error) {
	d.mu.Lock()
	if err := d.unusable; err != nil {
		d.mu.Unlock()
		return nil, err
	}
	if d.connection == nil {
		d.connection = &connection{ready: make(chan struct{})}
		go d.hold(d.connection)
	}
	c := d.connection
	d.mu.Unlock()
	select {
	case <-c.ready:
		return c, c.err
	case <-ctx.Done():
		return nil, fmt.Errorf("cannot reach the keeper: %w", ctx.Err())
	}
}

// hold is the life of a connection.
func (d *Driver) hold(c *connection) {
	c.session, c.err = session.Open(d.dir, d.config.KeeperCommand, d.config.KeeperList, &wire.Hello{
		Version: wire.Version, Lossless: d.config.Lossless,
		Ephemeral: []byte(d.config.Ephemeral), Volumes: []byte(d.config.Volumes),
	})
	watched := map[string][]*messages.TaskRef{}
	d.mu.Lock()
	if c.err != nil {
		d.connection = nil
	} else {
		d.keeper = c.session
		for key, w := range d.watchers {
			watched[w.instance] = append(watched[w.instance], key.Ref())
		}
	}
	d.mu.Unlock()
	if c.err != nil {
		close(c.ready)
		return
	}
	for instance, tasks := range watched {
		c.session.Tell(&wire.Request{Kind: &wire.Request_Attach{Attach: &wire.Tasks{Tasks: tasks, Instance: instance}}})
	}
	close(c.ready)
	d.readers.Rescan()

	replaced := c.session.Receive(func(news *wire.Update) { d.deliver(c.session, news) })
	d.mu.Lock()
	d.connection = nil
	open := d.unusable == nil
	if open && replaced {
		d.unusable = errReplaced
	}
	d.mu.Unlock()
	c.session.Close()
	if open && replaced {
		d.config.Logger.Error(errReplaced.Error(), "dir", d.config.Dir)
	} else if open {
		d.config.Logger.Warn("the keeper is gone; starting another", "log", d.dir.KeeperLog())
		d.reconnect()
	}
}

// reconnect does not wait for the next call, since tasks are running unwatched until there is a keeper.
func (d *Driver) reconnect() {
	for pause := minPause; ; pause = min(2*pause, maxPause) {
		time.Sleep(pause)
		// A keeper exits when its directory is deleted. The next one needs it, unless what held it has gone too.
		if d.config.Ephemeral == "" {
			_ = os.Mkdir(d.config.Dir, 0o700)
		}
		c, err := d.connect(context.Background())
		if c == nil || err == nil {
			return
		}
		d.config.Logger.Error("cannot start a keeper", "error", err)
	}
}

// Probe implements [driver.Prober]. It fails while no keeper can be started, or the keeper does not answer.
func (d *Driver) Probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTime)
	defer cancel()
	_, err := d.call(ctx, &wire.Request{Kind: &wire.Request_Attach{Attach: &wire.Tasks{}}})
	switch {
	case errors.Is(err, errNotOpen):
		return nil // the agent is about to open it
	case errors.Is(err, context.DeadlineExceeded):
		return d.silentKeeper()
	}
	return err
}

func (d *Driver) silentKeeper() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.keeper == nil {
		return fmt.Errorf("the node's keeper does not answer; its log is %s", d.dir.KeeperLog())
	}
	return fmt.Errorf("the node's keeper (process %d) does not answer; see whether it is suspended", d.keeper.KeeperPID())
}

// call puts a request to the keeper, and to its successor if it dies first.
func (d *Driver) call(ctx context.Context, request *wire.Request) (*wire.Reply, error) {
	for try := 1; ; try++ {
		c, err := d.connect(ctx)
		if err != nil {
			return nil, err
		}
		reply, err := c.session.Call(ctx, request)
		if errors.Is(err, session.ErrEnded) && try < maxTries {
			continue
		}
		if problem := reply.GetProblem(); problem != "" {
			d.config.Logger.Warn("the keeper could not do all that it was asked", "problem", problem)
		}
		return reply, err
	}
}
