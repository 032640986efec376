package supervisor

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/messages"
)

const (
	// readerPatience is how long a part of a stream may lie in a mailbox.
	readerPatience = 10 * time.Minute
)

func (f *front) sendLogs(ctx context.Context, reader *actor.PID, request *messages.LogsRequest) error {
	s := f.streamTo(ctx, reader)
	defer s.close()
	return api.StreamLogs(s.life, f.server, request, func(part *messages.LogsResponse) error { return s.hand(part) })
}

func (f *front) sendBackup(ctx context.Context, reader *actor.PID) error {
	s := f.streamTo(ctx, reader)
	defer s.close()
	return api.StreamBackup(s.life, f.server.operator, func(part *messages.BackupResponse) error {
		return s.hand(proto.Clone(part))
	})
}

// stream sends an actor one part at a time. It is a process too, so as to hear of that actor's end.
type stream struct {
	front  *front
	reader *actor.PID
	life   context.Context
	end    context.CancelFunc
	// self is set once the reader is watched, and gone once it has ended.
	self *actor.PID
	gone atomic.Bool
}

func (f *front) streamTo(ctx context.Context, reader *actor.PID) *stream {
	s := &stream{front: f, reader: reader}
	s.life, s.end = context.WithCancel(ctx)
	return s
}

// hand returns once the reader has had a part.
func (s *stream) hand(part proto.Message) error {
	ctx, cancel := context.WithTimeout(s.life, readerPatience)
	defer cancel()
	system := s.front.system
	system.Root.Send(s.reader, part)
	// The watch follows the first part, since a future would take it for its answer.
	if s.self == nil {
		s.self, _ = system.ProcessRegistry.Add(s, "troupe-stream"+system.ProcessRegistry.NextId())
		s.signal(&actor.Watch{Watcher: s.self})
	}
	_, err := s.front.server.tree.Call(ctx, s.reader, &actor.Touch{})
	return err
}

func (s *stream) signal(message actor.SystemMessage) {
	reader, _ := s.front.system.ProcessRegistry.Get(s.reader)
	reader.SendSystemMessage(s.reader, message)
}

func (s *stream) close() {
	s.end()
	if s.self == nil {
		return
	}
	if !s.gone.Load() {
		s.signal(&actor.Unwatch{Watcher: s.self})
	}
	s.front.system.ProcessRegistry.Remove(s.self)
}

func (s *stream) SendSystemMessage(_ *actor.PID, message any) {
	if _, ended := message.(*actor.Terminated); ended {
		s.gone.Store(true)
		s.end()
	}
}

func (*stream) SendUserMessage(*actor.PID, any) {}
func (*stream) Stop(*actor.PID)                 {}
