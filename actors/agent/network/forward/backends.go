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

var errNotReady = errors.New("the task takes no connections")

// backends holds the tasks of this node that have ports.
type backends struct {
	mutex  sync.Mutex
	byTask map[uint64]*backend
	// byService holds those that are ready. Its slices are replaced, never changed.
	byService map[uint64][]*backend
}

type backend struct {
	task, service uint64
	ports         []*messages.Port

	// The rest is under the mutex. ready ends when the task stops being ready, and is nil while it is not.
	ready    context.Context
	endReady context.CancelFunc
	draining bool
	conns    int
	// drained is closed, if there is one, when conns comes to zero.
	drained chan struct{}
}

// SetReady implements [driver.Forwarder].
func (f *Forwarder) SetReady(task *messages.Task, ready bool) {
	all := &f.backends
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if all.byTask[task.Id] == nil {
		all.byTask[task.Id] = &backend{task: task.Id, service: task.Service, ports: task.Ports}
	}
	b := all.byTask[task.Id]
	all.setReady(b, ready && !b.draining)
}

// Forget implements [driver.Forwarder].
func (f *Forwarder) Forget(task uint64) {
	all := &f.backends
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if b := all.byTask[task]; b != nil {
		all.setReady(b, false)
		delete(all.byTask, task)
	}
}

// Drain implements [driver.Forwarder].
func (f *Forwarder) Drain(ctx context.Context, task uint64) {
	drained := f.backends.drain(task)
	if drained != nil {
		select {
		case <-drained:
		case <-ctx.Done():
		}
	}
}

// drain returns nil if the task has no connection to wait for.
func (all *backends) drain(task uint64) <-chan struct{} {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	b := all.byTask[task]
	if b == nil {
		return nil
	}
	b.draining = true
	all.setReady(b, false)
	if b.conns > 0 && b.drained == nil {
		b.drained = make(chan struct{})
	}
	return b.drained
}

func (all *backends) setReady(b *backend, ready bool) {
	before := all.byService[b.service]
	switch {
	case ready && b.ready == nil:
		b.ready, b.endReady = context.WithCancel(context.Background())
		all.byService[b.service] = append(slices.Clip(before), b)
	case !ready && b.ready != nil:
		b.endReady()
		b.ready = nil
		all.byService[b.service] = slices.DeleteFunc(slices.Clone(before), func(o *backend) bool { return o == b })
		if len(before) == 1 {
			delete(all.byService, b.service)
		}
	}
}

func (all *backends) readyFor(service uint64) []*backend {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	return all.byService[service]
}

// findReady returns a task's backend if it is ready.
func (all *backends) findReady(task uint64) *backend {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if b := all.byTask[task]; b != nil && b.ready != nil {
		return b
	}
	return nil
}

// acquire counts a connection from before it is dialled, so that Drain misses none. It fails unless the task is ready.
func (all *backends) acquire(b *backend) (ready context.Context, release func(), err error) {
	all.mutex.Lock()
	defer all.mutex.Unlock()
	if b.ready == nil {
		return nil, nil, errNotReady
	}
	b.conns++
	return b.ready, sync.OnceFunc(func() {
		all.mutex.Lock()
		defer all.mutex.Unlock()
		b.conns--
		if b.conns == 0 && b.drained != nil {
			close(b.drained)
			b.drained = nil
		}
	}), nil
}

// dialBackend connects to a port of a task of this node.
func (f *Forwarder) dialBackend(b *backend, port socket) (*taskConn, error) {
	if f.sockets.onLoopback(port) {
		// The connection would come straight back.
		return nil, errors.New("the task's port is a published one")
	}
	ready, release, err := f.backends.acquire(b)
	if err != nil {
		return nil, err
	}
	// A connection within one machine cannot die unnoticed, so it needs no keep-alive.
	dialer := net.Dialer{Timeout: dialTimeout, KeepAlive: -1}
	conn, err := dialer.DialContext(f.ctx, port.protocol.Text(), netip.AddrPortFrom(loopback, port.number).String())
	if err != nil {
		release()
		return nil, err
	}
	task := &taskConn{Conn: conn, id: b.task, ready: ready, release: release}
	if port.protocol == udp {
		// A flow has no end of its own for Drain to wait for.
		stop := context.AfterFunc(ready, func() { _ = conn.SetReadDeadline(time.Now().Add(replyTime)) })
		task.release = func() {
			stop()
			release()
		}
	}
	return task, nil
}
