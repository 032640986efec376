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

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/plumbing"
)

const (
	// endpointWait is how long a connection waits for a task to take it. It is also how long after a service has lost
	// its last endpoint connections still wait for the next.
	endpointWait = 10 * time.Second
	dialTimeout  = 2 * time.Second
)

// connectBackoff is the pause after every endpoint has failed.
var connectBackoff = backoff.Policy{First: 5 * time.Millisecond, Cap: 250 * time.Millisecond}

// taskConn is an open connection to the task with that ID, of this node or through another's relay.
type taskConn struct {
	net.Conn
	id     uint64
	closed atomic.Bool
	// These are set for a task of this node. ready ends when it stops taking connections.
	ready   context.Context
	release func()
}

func (c *taskConn) Close() error {
	c.closed.Store(true)
	if c.release != nil {
		defer c.release()
	}
	return c.Conn.Close()
}

// roundRobin spreads the connections of one published port evenly, over this node's tasks and the others'.
type roundRobin struct{ local, remote atomic.Uint64 }

func newRoundRobin() *roundRobin {
	r := &roundRobin{}
	// Nodes that all began with the first endpoint would all call the same one.
	r.remote.Store(uint64(rand.Uint32()))
	return r
}

// connect finds a task that takes a connection to a published port.
func (f *Forwarder) connect(port socket, next *roundRobin) (*taskConn, error) {
	deadline := time.Now().Add(f.endpointWait)
	for failures := 0; ; failures++ {
		t := f.table.Load()
		to, published := t.ports[port]
		if !published {
			return nil, errWithdrawn
		}
		conn, localErr := f.tryLocal(to, next.local.Add(1))
		if conn != nil {
			return conn, nil
		}
		conn, err := f.tryRemote(t.node, to, next.remote.Add(1), deadline)
		if conn != nil {
			return conn, nil
		}
		if time.Now().After(deadline) || !to.emptySince.IsZero() && time.Since(to.emptySince) > f.endpointWait {
			err = cmp.Or(err, localErr, errors.New("it has no healthy task"))
			f.log.Debug("no task took a connection", "service", to.Name, "port", to.port.Text(), "reason", err)
			return nil, err
		}
		select {
		case <-t.replaced:
		case <-time.After(connectBackoff.Exact(failures)):
		case <-f.ctx.Done():
			return nil, net.ErrClosed
		}
	}
}

// tryLocal tries each ready task of this node, beginning with the one at first.
func (f *Forwarder) tryLocal(to destination, first uint64) (conn *taskConn, err error) {
	ready := f.backends.readyFor(to.Service)
	count := uint64(len(ready))
	for i := uint64(0); i < count && conn == nil; i++ {
		b := ready[(first+i)%count]
		if port := to.among(b.ports); port.number != 0 {
			conn, err = f.dialBackend(b, port)
		}
	}
	return conn, err
}

// tryRemote tries each task of the other nodes. It leaves the nodes that have just failed to answer until last.
func (f *Forwarder) tryRemote(self uint64, to destination, first uint64, deadline time.Time) (*taskConn, error) {
	var conn *taskConn
	var err error
	var deferred []*plumbing.Endpoint
	goOn := func() bool { return conn == nil && (err == nil || time.Now().Before(deadline)) }
	count := uint64(len(to.Endpoints))
	for i := uint64(0); i < count && goOn(); i++ {
		switch endpoint := to.Endpoints[(first+i)%count]; {
		case endpoint.Node == self || to.among(endpoint.Ports).number == 0:
		case f.peers.failedLately(endpoint.Node):
			deferred = append(deferred, endpoint)
		default:
			conn, err = f.dialRelay(endpoint, to.among(endpoint.Ports))
		}
	}
	for i := 0; i < len(deferred) && goOn(); i++ {
		conn, err = f.dialRelay(deferred[i], to.among(deferred[i].Ports))
	}
	return conn, err
}

// connLimit bounds the connections of one kind that are open at once.
type connLimit struct {
	open    atomic.Int64
	max     int64
	warning rate.Sometimes
	log     hclog.Logger
}

// newConnLimit returns one of three that together cannot use up the process's files. A connection takes up to six: two
// sockets, and a pipe for each direction.
func newConnLimit(log hclog.Logger) *connLimit {
	const most, filesPerConn = 8192, 3*6 + 2
	l := &connLimit{max: most, warning: rate.Sometimes{Interval: time.Minute}, log: log}
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err == nil {
		l.max = int64(min(files.Cur/filesPerConn, most))
	}
	return l
}

func (l *connLimit) acquire() bool {
	open := l.open.Add(1)
	if open <= l.max {
		return true
	}
	l.release()
	l.warning.Do(func() {
		l.log.Warn("too many connections are being forwarded, so new ones are refused", "limit", l.max)
	})
	return false
}

func (l *connLimit) release() { l.open.Add(-1) }
