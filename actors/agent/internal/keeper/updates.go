package keeper

import (
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/messages"
)

const (
	// routineInterval is the least time between two updates with nothing urgent, such as that logs have grown.
	routineInterval = 5 * time.Millisecond
	// closeTimeout is how long a client gets to take its last update before it is disconnected.
	closeTimeout = 2 * time.Second
)

// clientConn is the sending half of the connection to a client. Its methods add to the next update and never block.
// What piles up for a client that does not read is bounded by its own requests: a reply and a few statuses for each,
// and one note of output for each service. A nil clientConn discards statuses and output.
type clientConn struct {
	conn *wire.Conn
	// ephemeral is guarded by the keeper's lock.
	ephemeral string
	volumes   string
	// urgent and routine wake the sending goroutine, which closes gone when it has closed the connection.
	urgent, routine, gone chan struct{}

	mu     sync.Mutex
	update *wire.Update
	// grown has the services that the update lists as such.
	grown   map[uint64]bool
	closing bool
}

func newClientConn(conn *wire.Conn, hello *wire.Hello) *clientConn {
	return &clientConn{
		conn: conn, ephemeral: string(hello.Ephemeral), volumes: string(hello.Volumes),
		urgent: make(chan struct{}, 1), routine: make(chan struct{}, 1), gone: make(chan struct{}),
		update: &wire.Update{}, grown: map[uint64]bool{},
	}
}

func (c *clientConn) sendStatus(status *messages.TaskStatus, urgent bool) {
	if c != nil {
		c.add(urgent, func() { c.update.Statuses = append(c.update.Statuses, status) })
	}
}

func (c *clientConn) sendReply(reply *wire.Reply, urgent bool) {
	c.add(urgent, func() { c.update.Replies = append(c.update.Replies, reply) })
}

func (c *clientConn) sendGrowth(service uint64) {
	if c == nil {
		return
	}
	c.add(false, func() {
		if !c.grown[service] {
			c.grown[service] = true
			c.update.Grown = append(c.update.Grown, service)
		}
	})
}

// close closes the connection once the last update has been sent, or closeTimeout has passed.
func (c *clientConn) close(replaced bool) {
	_ = c.conn.SetWriteDeadline(time.Now().Add(closeTimeout)) // fails if it is closed already
	c.add(true, func() {
		c.closing = true
		c.update.Replaced = replaced
	})
}

func (c *clientConn) add(urgent bool, change func()) {
	wake := c.routine
	if urgent {
		wake = c.urgent
	}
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
		case <-c.routine:
			select {
			case <-c.urgent:
			case <-time.After(routineInterval):
			}
		}
		c.mu.Lock()
		update := c.update
		c.update = &wire.Update{}
		closing = c.closing
		clear(c.grown)
		c.mu.Unlock()
		entries := len(update.Grown) + len(update.Statuses) + len(update.Replies)
		if err == nil && (entries > 0 || update.Replaced) {
			err = c.conn.Send(update)
		}
	}
}
