package client

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/messages"
)

const (
	// maxTries bounds how many keepers one request is sent to.
	maxTries = 3
	// probeTimeout is less than the agent gives a probe, so that the driver is the one to say what is wrong.
	probeTimeout = 8 * time.Second
	closeTimeout = 30 * time.Second
)

var reconnectBackoff = backoff.Policy{First: 10 * time.Millisecond, Cap: 5 * time.Second}

// connection is an attempt to reach the keeper. It goes on in the background even if the call that wanted it gives up,
// because an ephemeral keeper takes a dropped connection for the death of its client.
type connection struct {
	// ready is closed once session or err is set.
	ready   chan struct{}
	session *session
	err     error
}

func (c *Client) newConnection() *connection {
	conn := &connection{ready: make(chan struct{})}
	go c.runConnection(conn)
	return conn
}

func (conn *connection) await(ctx context.Context) (*session, error) {
	select {
	case <-conn.ready:
		return conn.session, conn.err
	case <-ctx.Done():
		return nil, fmt.Errorf("cannot reach the keeper: %w", ctx.Err())
	}
}

// connect returns the present session, or waits for a new one.
func (c *Client) connect(ctx context.Context) (*session, error) {
	c.mu.Lock()
	if c.unusable == nil && c.connection == nil {
		c.connection = c.newConnection()
	}
	conn, err := c.connection, c.unusable
	c.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return conn.await(ctx)
}

// runConnection opens a session, delivers its updates until it ends, and then replaces a keeper that has died.
func (c *Client) runConnection(conn *connection) {
	s, err := c.config.dial()
	conn.session, conn.err = s, err
	c.mu.Lock()
	if err != nil {
		c.connection = nil
		c.mu.Unlock()
		close(conn.ready)
		return
	}
	c.welcome = s.welcome
	watched := map[string][]*messages.TaskRef{}
	for key, w := range c.watchers {
		watched[w.instance] = append(watched[w.instance], key.Ref())
	}
	c.mu.Unlock()
	for instance, tasks := range watched {
		s.send(&wire.Request{Kind: &wire.Request_Attach{Attach: &wire.Tasks{Tasks: tasks, Instance: instance}}})
	}
	close(conn.ready)
	c.readers.Rescan()

	replaced := s.receive(c.deliver)
	c.mu.Lock()
	c.connection = nil
	open := c.unusable == nil
	if open && replaced {
		c.unusable = errReplaced
	}
	c.mu.Unlock()
	s.close()
	if open && replaced {
		c.config.Logger.Error(errReplaced.Error(), "dir", string(c.config.Dir))
	} else if open {
		c.config.Logger.Warn("the keeper is gone; starting another", "log", c.config.Dir.KeeperLog())
		c.reconnect()
	}
}

// reconnect does not wait for the next call, since tasks are running unwatched until there is a keeper.
func (c *Client) reconnect() {
	for failures := 0; ; failures++ {
		time.Sleep(reconnectBackoff.Exact(failures))
		// A keeper exits when its directory is deleted. The next one needs the directory again, unless it is ephemeral.
		if c.config.Ephemeral == "" {
			_ = os.Mkdir(string(c.config.Dir), 0o700)
		}
		_, err := c.connect(context.Background())
		if err == nil || errors.Is(err, errClosed) || errors.Is(err, errReplaced) {
			return
		}
		c.config.Logger.Error("cannot start a keeper", "error", err)
	}
}

// call sends a request to the keeper, and again to the next one if that dies before it answers.
func (c *Client) call(ctx context.Context, request *wire.Request) (*wire.Reply, error) {
	for try := 1; ; try++ {
		s, err := c.connect(ctx)
		if err != nil {
			return nil, err
		}
		reply, err := s.call(ctx, request)
		if errors.Is(err, errSessionEnded) && try < maxTries {
			continue
		}
		if problem := reply.GetProblem(); problem != "" {
			c.config.Logger.Warn("the keeper could not do all that it was asked", "problem", problem)
		}
		return reply, err
	}
}

// Probe implements [driver.Prober]. It fails while no keeper can be started, or the keeper does not answer.
func (c *Client) Probe(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := c.call(ctx, &wire.Request{Kind: &wire.Request_Attach{Attach: &wire.Tasks{}}})
	pid := c.lastWelcome().GetKeeper().GetPid()
	switch {
	case errors.Is(err, errNotOpen):
		return nil // the agent is about to open it
	case !errors.Is(err, context.DeadlineExceeded):
		return err
	case pid == 0:
		return fmt.Errorf("the node's keeper does not answer; its log is %s", c.config.Dir.KeeperLog())
	}
	return fmt.Errorf("the node's keeper (process %d) does not answer; see whether it is suspended", pid)
}

// Close disconnects, and running tasks carry on. A keeper that holds no task exits, and Close waits for that.
func (c *Client) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	defer c.readers.Finish()
	s := c.detach(ctx)
	if s == nil {
		return nil
	}
	defer s.close()
	reply, err := s.call(ctx, &wire.Request{Kind: &wire.Request_Leave{Leave: &wire.Leave{}}})
	switch {
	case err != nil && ctx.Err() != nil:
		return fmt.Errorf("the keeper does not answer: %w", err)
	case reply.GetExiting():
		return s.awaitKeeperExit(ctx)
	}
	return nil
}

// Shutdown kills whatever still runs, reports it as stopped, ends the keeper and waits until it is gone. It closes the
// client, which need not be open. Tasks stay held, for the next client to find.
func (c *Client) Shutdown(ctx context.Context) (err error) {
	defer c.readers.Finish()
	s := c.detach(ctx)
	for try := 1; ; try++ {
		if s == nil {
			if c.nothingToShutDown() {
				return nil
			}
			if ctx.Err() != nil {
				return fmt.Errorf("cannot reach the keeper: %w", ctx.Err())
			}
			if s, err = c.newConnection().take(ctx); err != nil {
				return err
			}
		}
		_, err = s.call(ctx, &wire.Request{Kind: &wire.Request_Shutdown{Shutdown: &wire.Shutdown{}}})
		if err == nil {
			err = s.awaitKeeperExit(ctx)
		}
		s.close()
		if !errors.Is(err, errSessionEnded) || try == maxTries {
			c.shutDown.Store(err == nil)
			return err
		}
		s = nil // the keeper died, and left its tasks for the next one to kill
	}
}

func (c *Client) nothingToShutDown() bool {
	_, err := os.Stat(c.config.Dir.Lock())
	return c.shutDown.Load() || errors.Is(err, fs.ErrNotExist)
}

// take is await for a caller that will close the session. A session that comes too late is closed for it.
func (conn *connection) take(ctx context.Context) (*session, error) {
	s, err := conn.await(ctx)
	if err != nil {
		go func() {
			<-conn.ready
			if conn.session != nil {
				conn.session.close()
			}
		}()
	}
	return s, err
}

// detach closes the client to calls, and takes its session if it has one or is about to.
func (c *Client) detach(ctx context.Context) (s *session) {
	c.mu.Lock()
	conn := c.connection
	c.connection = nil
	c.unusable = fmt.Errorf("the %s driver %w", c.config.Driver, errClosed)
	c.mu.Unlock()
	if conn != nil {
		s, _ = conn.take(ctx)
	}
	return s
}
