package chaos

import (
	"context"
	"errors"
	"time"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/sim"
)

var errRefused = errors.New("connection refused")

type (
	network = sim.Network[*machine]
	end     = sim.End[*machine]
)

func (c *cluster) newNetwork() network {
	return network{
		World: c.world, Latency: (*machine).latency,
		Pipe: func() (sim.Conn, sim.Conn) { return link.Pipe() },
		OnSend: func(to *machine, frame []byte) {
			if to.node != nil {
				c.audit.SentToNode(to.name, frame)
			}
		},
	}
}

// Dial implements link.Dialer.
func (p *process) Dial(ctx context.Context, address string) (link.Conn, error) {
	to := p.serverNamed(address)
	if to == nil {
		return nil, errRefused
	}
	awake := func() bool { return to.frozen == 0 }
	gaveUp := func() bool { return p.Dead || ctx.Err() != nil }
	if !p.network.Handshake(p.machine, to, awake, gaveUp) {
		return nil, context.DeadlineExceeded
	}
	if to.process == nil {
		return nil, errRefused
	}
	near, far := p.network.Connect(&p.links, &to.process.links)
	to.server.tree.Accept(far, p.peer)
	return near, nil
}

func (m *machine) latency(to *machine) time.Duration {
	if m.laggy+to.laggy > 0 {
		return m.upTo(400 * time.Millisecond)
	}
	return m.upTo(2 * time.Millisecond)
}
