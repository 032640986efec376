package client

import (
	"context"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/messages"
)

// The client reads output straight from the files. Only the keeper changes them.

// Logs implements [driver.Driver]. Readers stop following when the client is closed.
func (c *Client) Logs(query *messages.LogQuery) driver.LogReader { return c.readers.Open(query) }

// ReadOutput implements [driver.OutputKeeper].
func (c *Client) ReadOutput(
	ctx context.Context, request *messages.ReadOutputRequest,
) (*messages.ReadOutputResponse, error) {
	return c.readers.ReadOutput(ctx, request)
}

// ServicesWithOutput implements [driver.OutputKeeper].
func (c *Client) ServicesWithOutput(context.Context) ([]uint64, error) {
	return c.config.Dir.Services()
}

// ExpireOutput implements [driver.OutputKeeper].
func (c *Client) ExpireOutput(ctx context.Context, service, below uint64) error {
	s, err := c.connect(ctx)
	if err != nil || lacksRevision2(s.welcome) {
		return err // such a keeper's output all goes with Prune
	}
	defer c.readers.NotifyExpiry(service)
	expire := &wire.Expire{Service: service, BelowTask: below}
	_, err = c.call(ctx, &wire.Request{Kind: &wire.Request_Expire{Expire: expire}})
	return err
}

// release does not wait for the keeper. If there is none, the next one has had no release, and makes no task wait.
func (c *Client) release(release tasklog.Release) {
	c.mu.Lock()
	conn := c.connection
	c.mu.Unlock()
	if conn == nil {
		return
	}
	select {
	case <-conn.ready:
	default:
		return
	}
	if conn.session != nil {
		conn.session.send(&wire.Request{Kind: &wire.Request_Release{Release: &wire.Release{
			Service: release.Service, Segments: release.Segments, LastAllowed: release.LastAllowed,
		}}})
	}
}
