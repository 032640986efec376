package process

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/keeper/session"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
)

const closeTimeout = 30 * time.Second

// Close disconnects, and running tasks carry on. A keeper that holds no task exits, and Close waits
// for that.
func (d *Driver) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	defer d.readers.Finish()
	s := d.detach(ctx)
	if s == nil {
		return nil
	}
	defer s.Close()
	reply, err := s.Call(ctx, &wire.Request{Kind: &wire.Request_Leave{Leave: &wire.Leave{}}})
	switch {
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("the keeper does not answer: %w", err)
	case reply.GetExiting():
		return s.AwaitExit(ctx)
	}
	return nil
}

// Shutdown kills whatever still runs, reports it as stopped, ends the keeper and waits until it is
// gone. It closes the driver, which need not be open. Tasks stay held, for the next driver to find.
func (d *Driver) Shutdown(ctx context.Context) error {
	defer d.readers.Finish()
	s := d.detach(ctx)
	for try := 1; ; try++ {
		var err error
		if s == nil {
			if d.nothingToShutDown() {
				return nil
			}
			if s, err = d.lastSession(ctx); err != nil {
				return err
			}
		}
		_, err = s.Call(ctx, &wire.Request{Kind: &wire.Request_Shutdown{Shutdown: &wire.Shutdown{}}})
		if err == nil {
			err = s.AwaitExit(ctx)
		}
		s.Close()
		if !errors.Is(err, session.ErrEnded) || try == maxTries {
			d.mu.Lock()
			d.shutDown = err == nil
			d.mu.Unlock()
			return err
		}
		s = nil // it died, and left its tasks for a successor to kill
	}
}

func (d *Driver) nothingToShutDown() bool {
	_, err := os.Stat(d.dir.Lock())
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.shutDown || errors.Is(err, fs.ErrNotExist)
}

// lastSession reaches the keeper for a driver that is closed.
func (d *Driver) lastSession(ctx context.Context) (*session.Session, error) {
	if ctx.Err() == nil {
		c := &connection{ready: make(chan struct{})}
		go d.hold(c)
		if s := c.claim(ctx); s != nil {
			return s, nil
		} else if ctx.Err() == nil {
			return nil, c.err
		}
	}
	return nil, fmt.Errorf("cannot reach the keeper: %w", ctx.Err())
}

// claim waits for the session, and has it closed if it comes too late.
func (c *connection) claim(ctx context.Context) *session.Session {
	select {
	case <-c.ready:
		return c.session
	case <-ctx.Done():
		go func() {
			<-c.ready
			if c.session != nil {
				c.session.Close()
			}
		}()
		return nil
	}
}

// detach closes the driver to calls, and hands over its session if it has one or is about to.
func (d *Driver) detach(ctx context.Context) *session.Session {
	d.mu.Lock()
	c := d.connection
	d.unusable, d.connection = errClosed, nil
	d.mu.Unlock()
	if c == nil {
		return nil
	}
	return c.claim(ctx)
}
