// Package session is the driver's end of one connection to a keeper.
package session

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
)

// ErrEnded means that the session ended before the reply came. The request may have taken effect.
var ErrEnded = errors.New("the connection to the keeper was lost")

// Session is a connection that has been welcomed. Its owner runs Receive, and calls Close after it.
type Session struct {
	// Instance names the keeper.
	Instance string
	// Outdated is set for a keeper from before an upgrade, which ignores what wire.Revision lists.
	Outdated bool
	// Caveat says which limits the keeper cannot enforce.
	Caveat string

	conn   *wire.Conn
	keeper *wire.Process
	// reaped is closed when a keeper that this session started has exited. For another, it is nil.
	reaped <-chan struct{}
	outbox chan *wire.Request
	closed chan struct{}
	close  sync.Once

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan *wire.Reply
}

func newSession(conn *wire.Conn, welcome *wire.Welcome, reaped <-chan struct{}) *Session {
	s := &Session{
		Instance: welcome.Instance, conn: conn, keeper: welcome.Keeper, reaped: reaped,
		Outdated: welcome.Revision < wire.Revision, Caveat: welcome.Caveat,
		outbox: make(chan *wire.Request, 256), closed: make(chan struct{}), waiting: map[uint64]chan *wire.Reply{},
	}
	go s.send()
	return s
}

// KeeperPID returns the ID of the keeper's process.
func (s *Session) KeeperPID() int { return int(s.keeper.GetPid()) }

// send writes for every caller, so that one who gives up cannot leave half a request. A failed write
// ends nothing: Receive has the keeper's last news to read first.
func (s *Session) send() {
	for {
		select {
		case request := <-s.outbox:
			if s.conn.Queue(request) == nil && len(s.outbox) == 0 {
				_ = s.conn.Flush()
			}
		case <-s.closed:
			return
		}
	}
}

// Receive passes news to deliver, and then its replies to their callers, until the connection ends.
// It reports whether that was because another driver took the keeper.
func (s *Session) Receive(deliver func(*wire.Update)) (replaced bool) {
	for {
		news := &wire.Update{}
		if s.conn.Receive(news) != nil {
			return false
		}
		deliver(news)
		s.mu.Lock()
		for _, reply := range news.Replies {
			if caller := s.waiting[reply.Id]; caller != nil {
				delete(s.waiting, reply.Id)
				caller <- reply
			}
		}
		s.mu.Unlock()
		if news.Replaced {
			return true
		}
	}
}

// Tell sends a request, and ignores the reply.
func (s *Session) Tell(request *wire.Request) {
	select {
	case s.outbox <- request:
	case <-s.closed:
	}
}

// Call sends a request, and waits for the reply.
func (s *Session) Call(ctx context.Context, request *wire.Request) (*wire.Reply, error) {
	replies := make(chan *wire.Reply, 1)
	s.mu.Lock()
	s.lastID++
	request = &wire.Request{Id: s.lastID, Kind: request.Kind}
	s.waiting[request.Id] = replies
	s.mu.Unlock()

	for outbox := s.outbox; ; outbox = nil {
		select {
		case outbox <- request:
		case reply := <-replies:
			return reply, nil
		case <-s.closed:
			if len(replies) > 0 {
				return <-replies, nil
			}
			return nil, ErrEnded
		case <-ctx.Done():
			s.mu.Lock()
			delete(s.waiting, request.Id)
			s.mu.Unlock()
			return nil, fmt.Errorf("no answer from the keeper: %w", ctx.Err())
		}
	}
}

// Close ends the session.
func (s *Session) Close() {
	s.close.Do(func() {
		s.conn.Close()
		close(s.closed)
	})
}

// AwaitExit waits until the keeper's last news has been delivered, and its process is gone.
func (s *Session) AwaitExit(ctx context.Context) error {
	await := func(event <-chan struct{}) bool {
		select {
		case <-event:
			return true
		case <-ctx.Done():
			return false
		}
	}
	gone := await(s.closed) && (s.reaped == nil || await(s.reaped))
	// Nothing tells of the exit of another's child, but it is moments away.
	for gone && host.Alive(int(s.keeper.GetPid()), s.keeper.GetStart()) {
		time.Sleep(time.Millisecond)
		gone = ctx.Err() == nil
	}
	if !gone {
		return fmt.Errorf("the keeper (process %d) has not exited: %w", s.keeper.GetPid(), ctx.Err())
	}
	return nil
}
