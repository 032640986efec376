package forward

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// patience is how long a connection waits for a task to take it, and for how long after a service
	// has lost its last endpoint connections still wait for the next.
	patience    = 10 * time.Second
	dialTimeout = 2 * time.Second
	// The pause after every endpoint has failed doubles from the first to the last.
	firstPause, lastPause = 5 * time.Millisecond, 250 * time.Millisecond
)

// path is an open connection to a task, of this node or through another's relay.
type path struct {
	net.Conn
	task uint64
	// These are set for a task of this node. Spell ends when it stops taking connections.
	spell context.Context
	exit  func()
}

func (p *path) Close() error {
	err := p.Conn.Close()
	if p.exit != nil {
		p.exit()
	}
	return err
}

// turns spreads the connections of one published port evenly, over this node's tasks and the others'.
type turns struct{ local, remote atomic.Uint64 }

func newTurns() *turns {
	t := &turns{}
	// Nodes that all began with the first endpoint would all call the same one.
	t.remote.Store(uint64(rand.Uint32()))
	return t
}

// connect finds a task that takes a connection to a published port.
func (f *Forwarder) connect(port socket, turn *turns) (*path, error) {
	deadline := time.Now().Add(f.patience)
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		t := f.table.Load()
		to, published := t.ports[port]
		if !published {
			return nil, errWithdrawn
		}
		p, err := f.tryLocal(to, turn)
		if p == nil {
			var remote error
			p, remote = f.tryRemote(t, to, turn, deadline)
			err = cmp.Or(remote, err, errors.New("it has no healthy task"))
		}
		if p != nil {
			return p, nil
		}
		if time.Now().After(deadline) || !to.emptySince.IsZero() && time.Since(to.emptySince) > f.patience {
			f.log.Debug("no task took a connection", "service", to.Name, "port", to.port.Text(), "reason", err)
			return nil, err
		}
		select {
		case <-t.replaced:
		case <-time.After(pause):
		case <-f.life.Done():
			return nil, net.ErrClosed
		}
	}
}

func (f *Forwarder) tryLocal(to destination, turn *turns) (p *path, err error) {
	open, first := f.gates.openTo(to.Service), turn.local.Add(1)
	for i := range uint64(len(open)) {
		g := open[(first+i)%uint64(len(open))]
		if number := messages.PortNamed(g.ports, to.port.Name); number != 0 {
			if p, err = f.dialTask(f.life, g, socket{uint16(number), to.port.Protocol}); err == nil {
				break
			}
		}
	}
	return p, err
}

// tryRemote leaves the nodes that have just failed to answer until last.
func (f *Forwarder) tryRemote(t *table, to destination, turn *turns, deadline time.Time) (p *path, err error) {
	var doubtful []*plumbing.Endpoint
	try := func(endpoint *plumbing.Endpoint) (done bool) {
		p, err = f.dialRelay(endpoint, socket{uint16(messages.PortNamed(endpoint.Ports, to.port.Name)), to.port.Protocol})
		return err == nil || time.Now().After(deadline)
	}
	first, all := turn.remote.Add(1), uint64(len(to.Endpoints))
	for i := range all {
		switch endpoint := to.Endpoints[(first+i)%all]; {
		case endpoint.Node == t.node || messages.PortNamed(endpoint.Ports, to.port.Name) == 0:
		case f.peers.doubted(endpoint.Node):
			doubtful = append(doubtful, endpoint)
		case try(endpoint):
			return p, err
		}
	}
	for _, endpoint := range doubtful {
		if try(endpoint) {
			break
		}
	}
	return p, err
}

// room bounds the connections of one kind that are open at once.
type room struct {
	held, size atomic.Int64
	// warned is when it was last said to be full, in seconds since 1970.
	warned atomic.Int64
}

// roomSize is what three rooms can each take without using up the process's files. A connection takes
// up to six: two sockets, and a pipe for each direction.
func roomSize() int64 {
	const most, filesPerPlace = 8192, 3*6 + 2
	var files syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files) != nil {
		return most
	}
	return int64(min(files.Cur/filesPerPlace, most))
}

func (f *Forwarder) enter(r *room) bool {
	if r.size.Load() == 0 {
		r.size.Store(roomSize())
	}
	if r.held.Add(1) <= r.size.Load() {
		return true
	}
	r.held.Add(-1)
	if now, last := time.Now().Unix(), r.warned.Load(); now-last >= 60 && r.warned.CompareAndSwap(last, now) {
		f.log.Warn("too many connections are being forwarded, so new ones are refused", "limit", r.size.Load())
	}
	return false
}

func (r *room) exit() { r.held.Add(-1) }
