package client

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
)

// errSessionEnded means that the session ended before the reply came. The request may have taken effect.
var errSessionEnded = errors.New("the connection to the keeper was lost")

// session is a connection that the keeper has welcomed. Its owner runs receive, and calls close after it.
type session struct {
	conn    *wire.Conn
	welcome *wire.Welcome
	// reaped is closed when a keeper that this session started has exited. For another keeper it is nil.
	reaped <-chan struct{}
	outbox chan *wire.Request
	// close ends the session, and closes closed.
	close  func()
	closed chan struct{}

	mu      sync.Mutex
	lastID  uint64
	waiting map[uint64]chan *wire.Reply
}

// newSession checks the keeper's welcome, and closes the connection if that is a refusal.
func newSession(conn *wire.Conn, welcome *wire.Welcome, reaped <-chan struct{}) (*session, error) {
	switch {
	case welcome.Busy:
		conn.Close()
		return nil, errBusy
	case welcome.Version != wire.Version:
		conn.Close()
		return nil, fmt.Errorf("it speaks protocol %d and this program %d; run the release that started it, "+
			"or stop its tasks with kill %d", welcome.Version, wire.Version, welcome.Keeper.GetPid())
	}
	s := &session{
		conn: conn, welcome: welcome, reaped: reaped,
		outbox: make(chan *wire.Request, 256), closed: make(chan struct{}), waiting: map[uint64]chan *wire.Reply{},
	}
	s.close = sync.OnceFunc(func() {
		conn.Close()
		close(s.closed)
	})
	go s.writeLoop()
	return s, nil
}

// writeLoop writes for every caller, so that one who gives up cannot leave half a request. A failed write does not end
// the session, since receive has the keeper's last update to read first.
func (s *session) writeLoop() {
	for {
		select {
		case request := <-s.outbox:
			if len(s.outbox) > 0 {
				_ = s.conn.Queue(request)
			} else {
				_ = s.conn.Send(request)
			}
		case <-s.closed:
			return
		}
	}
}

// receive passes each update to deliver, and then its replies to their callers, until the connection ends.
// It reports whether that was because another client took the keeper.
func (s *session) receive(deliver func(*wire.Update)) (replaced bool) {
	for !replaced {
		update := &wire.Update{}
		if err := s.conn.Receive(update); err != nil {
			return false
		}
		deliver(update)
		s.mu.Lock()
		for _, reply := range update.Replies {
			if caller := s.waiting[reply.Id]; caller != nil {
				delete(s.waiting, reply.Id)
				caller <- reply
			}
		}
		s.mu.Unlock()
		replaced = update.Replaced
	}
	return true
}

// send sends a request, and ignores the reply.
func (s *session) send(request *wire.Request) {
	select {
	case s.outbox <- request:
	case <-s.closed:
	}
}

// call sends a request, and waits for the reply.
func (s *session) call(ctx context.Context, request *wire.Request) (*wire.Reply, error) {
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
			return nil, errSessionEnded
		case <-ctx.Done():
			s.mu.Lock()
			delete(s.waiting, request.Id)
			s.mu.Unlock()
			return nil, fmt.Errorf("no answer from the keeper: %w", ctx.Err())
		}
	}
}

// awaitKeeperExit waits until the keeper's last update has been delivered, and its process is gone.
func (s *session) awaitKeeperExit(ctx context.Context) error {
	await := func(event <-chan struct{}) bool {
		select {
		case <-event:
			return true
		case <-ctx.Done():
			return false
		}
	}
	gone := await(s.closed) && (s.reaped == nil || await(s.reaped))
	// Nothing announces the exit of another process's child, but it is moments away.
	for gone && s.welcome.Keeper.Alive() {
		time.Sleep(time.Millisecond)
		gone = ctx.Err() == nil
	}
	if !gone {
		return fmt.Errorf("the keeper (process %d) has not exited: %w", s.welcome.Keeper.GetPid(), ctx.Err())
	}
	return nil
}
