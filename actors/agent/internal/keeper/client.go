package keeper

import (
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

// outputPause is the least time between two messages that only say that logs have grown.
const outputPause = 5 * time.Millisecond

// client is the sending half of a connection. Telling it something never blocks, and what waits for
// a stalled driver is bounded by its own requests: a reply and a few statuses for each, and one note
// of output for each task. A nil client discards what it is told.
type client struct {
	conn *wire.Conn
	// ephemeral is guarded by the keeper's lock.
	ephemeral string
	volumes   string
	lossless  bool
	// urgent and grown wake the sender, and gone is closed when it has closed the connection.
	urgent, grown, gone chan struct{}

	mu        sync.Mutex
	news      *wire.Update
	outputs   map[layout.Key]*wire.Output
	stalls    map[layout.Key]stall
	dismissed bool
}

// stall is a task that waits for leave to drop its output before a position.
type stall struct {
	position int64
	over     chan struct{}
}

func newClient(conn *wire.Conn, hello *wire.Hello) *client {
	return &client{
		conn: conn, ephemeral: string(hello.Ephemeral), volumes: string(hello.Volumes), lossless: hello.Lossless,
		urgent: make(chan struct{}, 1), grown: make(chan struct{}, 1), gone: make(chan struct{}),
		news: &wire.Update{}, outputs: map[layout.Key]*wire.Output{}, stalls: map[layout.Key]stall{},
	}
}

func (c *client) status(status *messages.TaskStatus) {
	if c != nil {
		c.add(c.urgent, func() { c.news.Statuses = append(c.news.Statuses, status) })
	}
}

func (c *client) reply(reply *wire.Reply) {
	c.add(c.urgent, func() { c.news.Replies = append(c.news.Replies, reply) })
}

func (c *client) output(key layout.Key, attempt uint32, end int64) {
	if c == nil {
		return
	}
	c.add(c.grown, func() {
		note := c.outputs[key]
		if note == nil {
			note = &wire.Output{Task: key.Ref(), Attempt: attempt}
			c.outputs[key] = note
			c.news.Outputs = append(c.news.Outputs, note)
		}
		note.End = end
	})
}

// stall asks for leave to drop a task's output before a position. The channel is closed when that is
// given or the client is dismissed. It is nil if no leave is needed.
func (c *client) stall(key layout.Key, position int64) (over chan struct{}) {
	if c == nil || !c.lossless {
		return nil
	}
	c.add(c.urgent, func() {
		over = make(chan struct{})
		c.stalls[key] = stall{position, over}
		c.news.Stalls = append(c.news.Stalls, &wire.Stall{Task: key.Ref(), Position: position})
	})
	return over
}

func (c *client) resume(key layout.Key, position int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s, ok := c.stalls[key]; ok && s.position <= position {
		delete(c.stalls, key)
		close(s.over)
	}
}

// dismiss closes the connection, once what is waiting has been sent or has had its chance.
func (c *client) dismiss(replaced bool) {
	_ = c.conn.SetWriteDeadline(time.Now().Add(lastWords)) // fails if it is closed already
	c.add(c.urgent, func() {
		c.dismissed, c.news.Replaced = true, replaced
		for _, s := range c.stalls {
			close(s.over)
		}
		c.stalls = nil
	})
}

func (c *client) add(wake chan struct{}, change func()) {
	c.mu.Lock()
	if !c.dismissed {
		change()
	}
	c.mu.Unlock()
	select {
	case wake <- struct{}{}:
	default:
	}
}

// send runs until the client is dismissed. It outlasts a failed write, because only the reading
// half can tell whether the driver took its leave.
func (c *client) send(welcome *wire.Welcome) {
	defer close(c.gone)
	defer c.conn.Close()
	err := c.conn.Send(welcome)
	for dismissed := false; !dismissed; {
		select {
		case <-c.urgent:
		case <-c.grown:
			select {
			case <-c.urgent:
			case <-time.After(outputPause):
			}
		}
		c.mu.Lock()
		news := c.news
		c.news, dismissed = &wire.Update{}, c.dismissed
		clear(c.outputs)
		c.mu.Unlock()
		if err == nil && (news.Replaced || len(news.Outputs)+len(news.Stalls)+len(news.Statuses)+len(news.Replies) > 0) {
			err = c.conn.Send(news)
		}
	}
}
