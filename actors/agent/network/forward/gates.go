package forward

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/messages"
)

// replyTime is how long a UDP flow that is moving on still takes replies from its last task.
const replyTime = 500 * time.Millisecond

var errShut = errors.New("the task takes no connections")

// gates holds the way to each task of this node.
type gates struct {
	mutex  sync.Mutex
	byTask map[uint64]*gate
	// open holds, by service, the gates that are. Its slices are replaced, never changed.
	open map[uint64][]*gate
}

type gate struct {
	task, service uint64
	ports         []*messages.Port

	// The rest is under the mutex. shut ends the present spell of being open, and is nil between spells.
	spell   context.Context
	shut    context.CancelFunc
	leaving bool
	conns   int
	// drained is closed, if there is one, when conns comes to zero.
	drained chan struct{}
}

// SetReady says whether a task is fit for connections.
func (f *Forwarder) SetReady(task *messages.Task, fit bool) {
	g := &f.gates
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if g.byTask == nil {
		g.byTask, g.open = make(map[uint64]*gate), make(map[uint64][]*gate)
	}
	if g.byTask[task.Id] == nil {
		g.byTask[task.Id] = &gate{task: task.Id, service: task.Service, ports: task.Ports}
	}
	g.set(g.byTask[task.Id], fit)
}

// Forget makes a task unknown.
func (f *Forwarder) Forget(task uint64) {
	g := &f.gates
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if known := g.byTask[task]; known != nil {
		g.set(known, false)
		delete(g.byTask, task)
	}
}

// Drain refuses new connections to a task, and waits for the open ones.
func (f *Forwarder) Drain(ctx context.Context, task uint64) {
	if drained := f.gates.leave(task); drained != nil {
		select {
		case <-drained:
		case <-ctx.Done():
		}
	}
}

func (g *gates) leave(task uint64) <-chan struct{} {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	known := g.byTask[task]
	if known == nil {
		return nil
	}
	known.leaving = true
	g.set(known, false)
	if known.conns > 0 && known.drained == nil {
		known.drained = make(chan struct{})
	}
	return known.drained
}

func (g *gates) set(one *gate, open bool) {
	others := g.open[one.service]
	open = open && !one.leaving
	switch {
	case open && one.shut == nil:
		one.spell, one.shut = context.WithCancel(context.Background())
		g.open[one.service] = append(slices.Clip(others), one)
	case !open && one.shut != nil:
		one.shut()
		one.shut = nil
		g.open[one.service] = slices.DeleteFunc(slices.Clone(others), func(o *gate) bool { return o == one })
		if len(others) == 1 {
			delete(g.open, one.service)
		}
	}
}

func (g *gates) openTo(service uint64) []*gate {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	return g.open[service]
}

// find returns a task's gate if it is open.
func (g *gates) find(task uint64) *gate {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if known := g.byTask[task]; known != nil && known.shut != nil {
		return known
	}
	return nil
}

// enter counts a connection from before it is dialled, so that Drain misses none.
func (g *gates) enter(one *gate) (spell context.Context, exit func()) {
	g.mutex.Lock()
	defer g.mutex.Unlock()
	if one.shut == nil {
		return nil, nil
	}
	one.conns++
	return one.spell, sync.OnceFunc(func() {
		g.mutex.Lock()
		defer g.mutex.Unlock()
		one.conns--
		if one.conns == 0 && one.drained != nil {
			close(one.drained)
			one.drained = nil
		}
	})
}

// dialTask connects to a port of a task of this node.
func (f *Forwarder) dialTask(ctx context.Context, to *gate, port socket) (*path, error) {
	if f.sockets.holds(port) {
		// The connection would come straight back.
		return nil, errors.New("the task's port is a published one")
	}
	spell, exit := f.gates.enter(to)
	if exit == nil {
		return nil, errShut
	}
	// A connection within one machine cannot die unnoticed, so it needs no keep-alive.
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
	conn, err := dialer.DialContext(ctx, port.protocol.Word(), netip.AddrPortFrom(loopback, port.number).String())
	if err != nil {
		exit()
		return nil, err
	}
	p := &path{Conn: conn, task: to.task, spell: spell, exit: exit}
	if port.protocol == udp {
		// A flow has no end of its own for Drain to wait for.
		stop := context.AfterFunc(spell, func() { _ = conn.SetReadDeadline(time.Now().Add(replyTime)) })
		p.exit = func() {
			stop()
			exit()
		}
	}
	return p, nil
}
