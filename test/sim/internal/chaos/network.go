package chaos

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/troupe/troupe/actors/link"
)

var errRefused = errors.New("connection refused")

// network carries streams as TCP does. Frames arrive in order, and during a partition they are delayed and not lost.
type network struct {
	// blocked counts the partitions from one machine to another.
	blocked map[[2]*machine]int
	// waiting holds the frames and dials that a partition has blocked.
	waiting []func()
}

func (n *network) block(from, to *machine, by int) {
	if n.blocked == nil {
		n.blocked = map[[2]*machine]int{}
	}
	n.blocked[[2]*machine{from, to}] += by
	n.retryBlocked()
}

// retryBlocked retries every blocked frame and dial.
func (n *network) retryBlocked() {
	waiting := n.waiting
	n.waiting = nil
	for _, retry := range waiting {
		retry()
	}
}

func (n *network) open(from, to *machine) bool { return n.blocked[[2]*machine{from, to}] == 0 }

// end is one end of a stream. Arriving frames go through a link.Pipe, which supplies the reading half of the Conn.
type end struct {
	link.Conn
	arrivals link.Conn
	owner    *process
	other    *end
	// outbound has the frames on their way. A nil one closes the stream.
	outbound [][]byte
	closed   bool
}

func (p *process) newEnd() *end {
	e := &end{owner: p}
	e.Conn, e.arrivals = link.Pipe()
	p.links = append(slices.DeleteFunc(p.links, func(old *end) bool { return old.closed }), e)
	return e
}

// Dial implements link.Dialer.
func (p *process) Dial(ctx context.Context, address string) (link.Conn, error) {
	to := p.serverNamed(address)
	if to == nil {
		return nil, errRefused
	}
	// A handshake needs both ways open, and a process that runs.
	for {
		if !p.world.Sleep(p.latency(to)) || p.dead || ctx.Err() != nil {
			return nil, context.DeadlineExceeded
		}
		if p.network.open(p.machine, to) && p.network.open(to, p.machine) && to.frozen == 0 {
			break
		}
		p.world.Await(func(wake func()) { p.network.waiting = append(p.network.waiting, wake) })
	}
	if to.process == nil {
		return nil, errRefused
	}
	near, far := p.newEnd(), to.process.newEnd()
	near.other, far.other = far, near
	to.server.tree.Accept(far, p.peer)
	return near, nil
}

func (m *machine) latency(to *machine) time.Duration {
	if m.laggy+to.laggy > 0 {
		return m.upTo(400 * time.Millisecond)
	}
	return m.upTo(2 * time.Millisecond)
}

func (e *end) Send(frame []byte) {
	if frame == nil {
		frame = []byte{}
	}
	if to := e.other.owner.machine; to.node != nil {
		to.audit.SentToNode(to.name, frame)
	}
	e.put(frame)
}

func (e *end) Close() {
	e.put(nil)
	e.closed = true
	e.arrivals.Close()
}

func (e *end) put(frame []byte) {
	if e.closed {
		return
	}
	e.outbound = append(e.outbound, frame)
	if len(e.outbound) == 1 {
		e.launch()
	}
}

func (e *end) launch() {
	from, to := e.owner.machine, e.other.owner.machine
	from.world.AfterFunc(from.latency(to), func() {
		if !from.network.open(from, to) {
			from.network.waiting = append(from.network.waiting, e.launch)
			return
		}
		frames := e.outbound
		e.outbound = nil
		for _, frame := range frames {
			if frame == nil {
				e.other.arrivals.Close()
			} else {
				e.other.arrivals.Send(frame)
			}
		}
	})
}

// sever breaks the stream and loses the frames in flight. Unless tell is set, the other end notices only the silence.
func (e *end) sever(tell bool) {
	e.outbound = nil
	if tell {
		e.Close()
	}
	e.closed = true
	e.arrivals.Close()
}

func (p *process) closeLinks(tell bool) {
	for _, e := range p.links {
		if !e.closed {
			e.sever(tell)
		}
	}
}
