package keeper

import (
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

const (
	// outputInterval is the least time between two updates that only say that logs have grown.
	outputInterval = 5 * time.Millisecond
	// closeTimeout is how long a client gets to take its last update before it is disconnected.
	closeTimeout = 2 * time.Second
)

// clientConn is the sending half of the connection to a client. Its methods add to the next update and never block.
// What piles up for a client that does not read is bounded by its own requests: a reply and a few statuses for each,
// and one note of output for each task. A nil clientConn discards statuses and output.
type clientConn struct {
	conn *wire.Conn
	// ephemeral is guarded by the keeper's lock.
	ephemeral string
	volumes   string
	lossless  bool
	// urgent and logGrew wake the sending goroutine, which closes gone when it has closed the connection.
	urgent, logGrew, gone chan struct{}

	mu      sync.Mutex
	update  *wire.Update
	outputs map[layout.Key]*wire.Output
	stalls  map[layout.Key]stall
	closing bool
}

// stall is a task that waits for the client's permission to drop its output before a position.
type stall struct {
	position  int64
	permitted chan struct{}
}

func newClientConn(conn *wire.Conn, hello *wire.Hello) *clientConn {
	return &clientConn{
		conn: conn, ephemeral: string(hello.Ephemeral), volumes: string(hello.Volumes), lossless: hello.Lossless,
		urgent: make(chan struct{}, 1), logGrew: make(chan struct{}, 1), gone: make(chan struct{}),
		update: &wire.Update{}, outputs: map[layout.Key]*wire.Output{}, stalls: map[layout.Key]stall{},
	}
}

func (c *clientConn) sendStatus(status *messages.TaskStatus) {
	if c != nil {
		c.add(c.urgent, func() { c.update.Statuses = append(c.update.Statuses, status) })
	}
}

func (c *clientConn) sendReply(reply *wire.Reply) {
	c.add(c.urgent, func() { c.update.Replies = append(c.update.Replies, reply) })
}

func (c *clientConn) sendLogEnd(key layout.Key, attempt uint32, end int64) {
	if c == nil {
		return
	}
	c.add(c.logGrew, func() {
		note := c.outputs[key]
		if note == nil {
			note = &wire.Output{Task: key.Ref(), Attempt: attempt}
			c.outputs[key] = note
			c.update.Outputs = append(c.update.Outputs, note)
		}
		note.End = end
	})
}

// askToDrop asks for permission to drop a task's output before a position. The channel is closed when that is given,
// or when the connection is closed. It is nil if no permission is needed.
func (c *clientConn) askToDrop(key layout.Key, position int64) (permitted chan struct{}) {
	if c == nil || !c.lossless {
		return nil
	}
	c.add(c.urgent, func() {
		permitted = make(chan struct{})
		c.stalls[key] = stall{position, permitted}
		c.update.Stalls = append(c.update.Stalls, &wire.Stall{Task: key.Ref(), Position: position})
	})
	return permitted
}

// permitDrop takes the client's answer to askToDrop.
func (c *clientConn) permitDrop(key layout.Key, position int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s, ok := c.stalls[key]; ok && s.position <= position {
		delete(c.stalls, key)
		close(s.permitted)
	}
}

// close closes the connection once the last update has been sent, or closeTimeout has passed.
func (c *clientConn) close(replaced bool) {
	_ = c.conn.SetWriteDeadline(time.Now().Add(closeTimeout)) // fails if it is closed already
	c.add(c.urgent, func() {
		c.closing = true
		c.update.Replaced = replaced
		for _, s := range c.stalls {
			close(s.permitted)
		}
		c.stalls = nil
	})
}

func (c *clientConn) add(wake chan struct{}, change func()) {
	c.mu.Lock()
	if !c.closing {
		change()
	}
	c.mu.Unlock()
	select {
	case wake <- struct{}{}:
	default:
	}
}

// sendLoop runs until close is called. A failed write does not end it, because only the reading half can tell
// whether the client disconnected on purpose.
func (c *clientConn) sendLoop(welcome *wire.Welcome) {
	defer close(c.gone)
	defer c.conn.Close()
	err := c.conn.Send(welcome)
	for closing := false; !closing; {
		select {
		case <-c.urgent:
		case <-c.logGrew:
			select {
			case <-c.urgent:
			case <-time.After(outputInterval):
			}
		}
		c.mu.Lock()
		update := c.update
		c.update = &wire.Update{}
		closing = c.closing
		clear(c.outputs)
		c.mu.Unlock()
		entries := len(update.Outputs) + len(update.Stalls) + len(update.Statuses) + len(update.Replies)
		if err == nil && (entries > 0 || update.Replaced) {
			err = c.conn.Send(update)
		}
	}
}
