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

// readerTimeout is how long a part of a stream may wait in a mailbox.
const readerTimeout = 10 * time.Minute

// stream answers a LogsRequest or a BackupRequest with its responses, one at a time.
func (p *gatewayProxy) stream(ctx context.Context, reader *actor.PID, request proto.Message) error {
	s := &stream{proxy: p, reader: reader}
	s.ctx, s.cancel = context.WithCancel(ctx)
	defer s.close()
	if logs, ok := request.(*messages.LogsRequest); ok {
		return api.StreamLogs(s.ctx, p.server, logs, func(part *messages.LogsResponse) error { return s.send(part) })
	}
	return api.StreamBackup(s.ctx, p.server.operator, func(part *messages.BackupResponse) error {
		return s.send(proto.Clone(part))
	})
}

// stream sends an actor one part at a time. It is a Proto.Actor process, so that it can watch that actor.
type stream struct {
	proxy  *gatewayProxy
	reader *actor.PID
	ctx    context.Context
	cancel context.CancelFunc
	// self is set once the reader is watched, and gone once it has ended.
	self *actor.PID
	gone atomic.Bool
}

// send returns once the reader has handled a part.
func (s *stream) send(part proto.Message) error {
	ctx, cancel := context.WithTimeout(s.ctx, readerTimeout)
	defer cancel()
	system := s.proxy.system
	system.Root.Send(s.reader, part)
	// The watch follows the first part, since a future would take it for its answer.
	if s.self == nil {
		s.self, _ = system.ProcessRegistry.Add(s, "troupe-stream"+system.ProcessRegistry.NextId())
		s.signal(&actor.Watch{Watcher: s.self})
	}
	_, err := s.proxy.server.tree.Call(ctx, s.reader, &actor.Touch{})
	return err
}

func (s *stream) signal(message actor.SystemMessage) {
	reader, _ := s.proxy.system.ProcessRegistry.Get(s.reader)
	reader.SendSystemMessage(s.reader, message)
}

func (s *stream) close() {
	s.cancel()
	if s.self == nil {
		return
	}
	if !s.gone.Load() {
		s.signal(&actor.Unwatch{Watcher: s.self})
	}
	s.proxy.system.ProcessRegistry.Remove(s.self)
}

func (s *stream) SendSystemMessage(_ *actor.PID, message any) {
	if _, ended := message.(*actor.Terminated); ended {
		s.gone.Store(true)
		s.cancel()
	}
}

func (*stream) SendUserMessage(*actor.PID, any) {}
func (*stream) Stop(*actor.PID)                 {}
