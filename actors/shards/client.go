package shards

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/named/callwire"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// A frame is sent once it has frameBytes.
	frameBytes = 64 << 10
	// maxGates bounds the tasks for which a client is owed bounces. Its courier only has to connect again.
	maxGates = 1 << 14
	// rememberCourier is longer than an earlier connection of a courier can take to arrive.
	rememberCourier = time.Hour
)

// client is a connection from a courier.
type client struct {
	conn named.Conn
	// hello is nil until the first frame.
	hello  *plumbing.CallHello
	closed bool
	// gates has the tasks that have bounced a call, with the reason. To keep the order, they bounce all that follow.
	gates map[uint64]string

	decoder callwire.Decoder
	// frame is the next AnswerFrame, encoded.
	frame []byte
	// due is set while it is among the unflushed.
	due bool
	// unread counts the bytes that have been sent beyond read, which is what the courier last reported. backlog has the
	// frames that wait for that to be within the window.
	unread, read int64
	backlog      [][]byte
}

// waiter is a try of a call, which is owed an answer.
type waiter struct {
	client  *client
	call    *plumbing.Call
	arrived time.Time
}

// outcome is what a waiter is told in the end.
type outcome struct {
	reply   *plumbing.Payload
	failure *messages.Failure
	// certain is set for a failure if the record shows that no try has taken effect.
	certain bool
}

func (h *host) serve(conn named.Conn) {
	from := &client{conn: conn, gates: map[uint64]string{}}
	h.clients = append(h.clients, from)
	receive := func(current *host) {
		if current == h && !from.closed {
			h.receive(from)
		}
	}
	conn.Notify(func() { h.post(receive) })
}

func (h *host) receive(from *client) {
	frames, closed := from.conn.Receive()
	for _, data := range frames {
		frame, err := from.decoder.Calls(data)
		if err != nil || !h.greet(from, frame.Hello) {
			h.close(from)
			return
		}
		if frame.Ping {
			h.flushLater(from)
		}
		if frame.ReadBytes > from.read {
			from.unread -= frame.ReadBytes - from.read
			from.read = frame.ReadBytes
			from.sendBacklog()
		}
		for _, call := range frame.Calls {
			h.take(waiter{from, call, h.now})
		}
	}
	if closed != nil || len(from.gates) > maxGates {
		h.close(from)
	}
}

// greet reports whether a client's calls may be taken.
func (h *host) greet(from *client, hello *plumbing.CallHello) bool {
	if from.hello != nil || hello.GetCourier() == 0 {
		return from.hello != nil
	}
	if other := h.couriers[hello.Courier]; other != nil {
		if other.hello.Connection >= hello.Connection {
			return false
		}
		h.close(other)
	}
	from.hello = hello
	h.couriers[hello.Courier] = from
	return true
}

func (h *host) close(gone *client) {
	if gone.closed {
		return
	}
	gone.conn.Close()
	gone.closed = true
	gone.gates, gone.frame, gone.backlog = nil, nil, nil
	h.clients = slices.DeleteFunc(h.clients, func(other *client) bool { return other == gone })
	if courier := gone.hello.GetCourier(); h.couriers[courier] == gone {
		h.c.After(rememberCourier, func() {
			if h.couriers[courier] == gone {
				delete(h.couriers, courier)
			}
		})
	}
}

// take passes a call on to its entity, or bounces it.
func (h *host) take(w waiter) {
	if w.call.Resumes {
		delete(w.client.gates, w.call.Task)
	}
	s := h.shardOf(w.call)
	reason, gated := w.client.gates[w.call.Task]
	if !gated {
		reason = h.whyClosed(s)
	}
	if reason != "" {
		h.bounce(w, reason, false)
	} else if failure := s.check(w.call); failure != nil {
		h.answer(s, w, outcome{failure: failure})
	} else {
		h.admit(h.entityOf(s, w.call.Identity), w)
	}
}

func (h *host) bounce(w waiter, reason string, inDoubt bool) {
	if !w.client.closed {
		w.client.gates[w.call.Task] = reason
	}
	h.addToFrame(w, &plumbing.Answer{Kind: &plumbing.Answer_Bounce{Bounce: reason}, InDoubt: inDoubt})
}

func (h *host) tellDelay(w waiter, reason string) {
	h.addToFrame(w, &plumbing.Answer{Kind: &plumbing.Answer_Delay{Delay: reason}})
}

func (h *host) answer(s *shard, w waiter, result outcome) {
	answer := plumbing.Answer{Certain: result.certain}
	if result.failure != nil {
		answer.Kind = &plumbing.Answer_Failure{Failure: result.failure}
	} else if result.reply != nil && w.call.WantsReply {
		answer.Kind = &plumbing.Answer_Reply{Reply: result.reply}
	}
	h.countAnswer(s.usage, w, result.failure != nil)
	h.addToFrame(w, &answer)
}

func (h *host) addToFrame(w waiter, answer *plumbing.Answer) {
	to := w.client
	if to.closed {
		return
	}
	answer.Number, answer.Task = w.call.Number, w.call.Task
	to.frame = callwire.AppendAnswer(to.frame, answer)
	if len(to.frame) >= frameBytes {
		to.sendFrame()
	} else {
		h.flushLater(to)
	}
}

func (h *host) flushLater(to *client) {
	if !to.due {
		to.due = true
		h.unflushed = append(h.unflushed, to)
	}
}

func (h *host) flush() {
	for _, to := range h.unflushed {
		to.due = false
		if !to.closed {
			to.sendFrame()
		}
	}
	clear(h.unflushed)
	h.unflushed = h.unflushed[:0]
}

func (c *client) sendFrame() {
	c.backlog = append(c.backlog, callwire.Take(&c.frame))
	c.sendBacklog()
}

func (c *client) sendBacklog() {
	sent := 0
	for ; sent < len(c.backlog) && c.unread < named.WindowBytes; sent++ {
		c.unread += int64(len(c.backlog[sent]))
		c.conn.Send(c.backlog[sent])
	}
	c.backlog = slices.Delete(c.backlog, 0, sent)
}
