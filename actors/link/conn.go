// Package link joins an agent, or a server that follows, to the leader.
//
// A link is one ordered stream of frames, dialled by the agent or the follower, with an actor at each end. A frame
// is a oneof of what that end may say, and names no target and no sender. Unknown frames are ignored.
// Between an agent and the leader, large frames go in parts and no faster than they are read: see flow.
// On overflow or silence the link drops, and the agent dials again and is sent all its assignments.
//
// Output, logs and exec travel on a second link, so that no heartbeat waits behind them. An agent dials its bulk link
// when the leader asks, and the leader closes it once it is idle. A follower dials its own at the first need.
//
// A node that hosts or calls actors by name dials a third, the actors link, at the first need. It carries their routes
// and their state, and the node's requests for the gateway.
//
// The ends of an agent's links are in agent.go, bulk.go and server.go, those of the actors link in uplink.go and
// actors_leader.go, and those of a follower's in follower.go and leader.go.
package link

import (
	"cmp"
	"context"
	"errors"
	"sync"

	"github.com/troupe/troupe/messages"
)

// Conn is one end of a stream of frames. It is safe for concurrent use, and no method blocks.
type Conn interface {
	// Send queues a frame and takes it over. If too much is queued, the stream closes instead.
	Send(frame []byte)
	// Notify has ready called when there is something new for Receive, and at once if there is now.
	Notify(ready func())
	// Receive takes the frames that have arrived. With the last of them it says why the stream closed.
	Receive() ([][]byte, error)
	// Close ends the stream. The other end can still receive what was sent.
	Close()
}

// Dialer opens a stream to a server.
type Dialer interface {
	Dial(ctx context.Context, address string) (Conn, error)
}

// Peer is who a transport has proved the other end of a stream to be.
type Peer struct {
	// Role is agent or server.
	Role messages.Role
	// Key is empty for an agent in the same process, which is trusted to say who it is.
	Key string
	// Node is the ID that an agent was admitted with.
	Node uint64
}

// maxQueuedBytes bounds each direction of a pipe.
const maxQueuedBytes = 64 << 20

var (
	errClosed   = errors.New("the link was closed")
	errOverflow = errors.New("the link has more queued than its other end is taking")
)

// Pipe returns the two ends of a stream within one process.
func Pipe() (Conn, Conn) {
	a, b := &queue{}, &queue{}
	return pipe{in: a, out: b}, pipe{in: b, out: a}
}

type pipe struct{ in, out *queue }

func (p pipe) Send(frame []byte) {
	if !p.out.put(frame) {
		p.close(errOverflow)
	}
}

func (p pipe) Close() { p.close(errClosed) }

func (p pipe) close(reason error) {
	for _, direction := range []*queue{p.in, p.out} {
		direction.change(func() { direction.closed = cmp.Or(direction.closed, reason) })
	}
}

func (p pipe) Notify(ready func()) { p.in.change(func() { p.in.ready, p.in.notified = ready, false }) }

func (p pipe) Receive() ([][]byte, error) {
	p.in.mu.Lock()
	defer p.in.mu.Unlock()
	frames := p.in.frames
	p.in.frames, p.in.bytes, p.in.notified = nil, 0, false
	return frames, p.in.closed
}

// queue is one direction of a pipe.
type queue struct {
	mu     sync.Mutex
	frames [][]byte
	bytes  int
	closed error
	ready  func()
	// notified is set from a call of ready until the next Receive, so that a slow reader is called only once.
	notified bool
}

func (b *queue) put(frame []byte) (fits bool) {
	b.change(func() {
		fits = b.bytes+len(frame) <= maxQueuedBytes
		if fits && b.closed == nil {
			b.frames = append(b.frames, frame)
			b.bytes += len(frame)
		}
	})
	return fits
}

// change edits the queue, and then tells its reader if there is anything to take.
func (b *queue) change(edit func()) {
	b.mu.Lock()
	edit()
	ready := b.ready
	notify := ready != nil && !b.notified && (len(b.frames) > 0 || b.closed != nil)
	b.notified = b.notified || notify
	b.mu.Unlock()
	if notify {
		ready()
	}
}
