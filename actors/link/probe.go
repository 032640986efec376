package link

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

const (
	// probesAtOnce bounds the handshakes that a slow leader costs the other servers.
	probesAtOnce = 2
	probeTimeout = time.Second
)

// probeOthers asks other servers whether they have taken the lead, and keeps the link meanwhile. Actors wait for the
// leader with each commit, so their node should leave a frozen one long before it would give that up for silent.
func (a *agentEnd) probeOthers(c *kit.Context) {
	others := slices.DeleteFunc(slices.Clone(a.order.servers), func(other string) bool { return other == a.address })
	for range min(probesAtOnce, len(others)) {
		a.probe(c, others[a.probes%len(others)])
		a.probes++
	}
}

// probe opens an actors link, which only a leader welcomes, and closes it again.
func (a *agentEnd) probe(c *kit.Context, address string) {
	present, hello := a.welcome, a.leader.Hello
	dial := func(ctx context.Context) (Conn, error) { return dialUnlessCancelled(ctx, a.Dialer, address) }
	kit.Go(c, "dial "+address, probeTimeout, dial, func(conn Conn, err error) {
		if err != nil {
			return
		}
		send(c, conn, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_ActorsHello{ActorsHello: hello}})
		c.After(probeTimeout, conn.Close)
		linked := func() bool { return a.welcome == present && a.interval != 0 }
		listen(c, conn, linked, func(frame *plumbing.ServerFrame, _ int) error {
			conn.Close()
			// The same leader may have two addresses, and an earlier one may not know that it was deposed.
			if found := frame.GetWelcome(); found.GetVersion() > present.Version && found.Leader != present.Leader {
				a.order.connected(a.address)
				a.order.leader = address
				a.drop(c, errors.New("another server has taken the lead"))
			}
			return nil
		}, func(error) {})
	})
}

// dialUnlessCancelled closes a connection that comes too late for its actor.
func dialUnlessCancelled(ctx context.Context, dialer Dialer, address string) (Conn, error) {
	conn, err := dialer.Dial(ctx, address)
	if err == nil && ctx.Err() != nil {
		conn.Close()
		return nil, ctx.Err()
	}
	return conn, err
}
