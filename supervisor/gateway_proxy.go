package supervisor

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/gateway"
	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const maxWorkers = 256

// gatewayProxy is the Proto.Actor process behind the PID that Server.Gateway returns. It has no mailbox. It passes
// requests on to the gateway, except the few that need I/O or stream, which it answers from goroutines as the API does.
type gatewayProxy struct {
	server *Server
	system *actor.ActorSystem
	pid    *actor.PID
	ctx    context.Context
	cancel context.CancelFunc
	// open is set once the server has its actors. A remote peer may send to its name before that.
	open atomic.Bool

	workers sync.WaitGroup
	mu      sync.Mutex
	running int
	// readers are the actors that are being sent a stream, each with the function that cancels it.
	readers map[string]context.CancelFunc
}

func (p *gatewayProxy) register(server *Server, system *actor.ActorSystem, name string) error {
	p.server = server
	p.system = system
	p.readers = make(map[string]context.CancelFunc)
	p.ctx, p.cancel = context.WithCancel(context.Background())
	if name == "" {
		name = "troupe-gateway" + system.ProcessRegistry.NextId()
	}
	var free bool
	p.pid, free = system.ProcessRegistry.Add(p, name)
	if !free {
		return fmt.Errorf("the actor system already has an actor named %q: choose another GatewayName", name)
	}
	return nil
}

func (p *gatewayProxy) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	wasOpen := p.open.Swap(false)
	if wasOpen {
		p.cancel()
		p.system.ProcessRegistry.Remove(p.pid)
	}
}

// successor returns the process that has the name now. A PID caches the process that it first found, so one from
// before a restart of the server still leads here.
func (p *gatewayProxy) successor(pid *actor.PID) actor.Process {
	process, _ := p.system.ProcessRegistry.GetLocal(pid.Id)
	if process == p {
		return p.system.DeadLetter
	}
	return process
}

func (p *gatewayProxy) SendUserMessage(pid *actor.PID, envelope any) {
	if !p.open.Load() {
		p.successor(pid).SendUserMessage(pid, envelope)
		return
	}
	_, message, sender := actor.UnwrapEnvelope(envelope)
	switch request := message.(type) {
	case *plumbing.Envelope:
		p.serveNode(sender, request)
	case *messages.CreateTokenRequest, *messages.RemoveServerRequest:
		p.run(sender, false, func(ctx context.Context) (proto.Message, error) {
			return p.server.operator.Call(ctx, request.(proto.Message))
		})
	case *messages.CallActorRequest, *messages.ListActorStateRequest, *messages.RemoveActorStateRequest:
		p.run(sender, false, func(ctx context.Context) (proto.Message, error) {
			return p.server.Call(ctx, request.(proto.Message))
		})
	case *messages.ApplyRequest:
		p.apply(sender, request)
	case *messages.LogsRequest, *messages.BackupRequest:
		p.run(sender, true, func(ctx context.Context) (proto.Message, error) {
			return &messages.EndOfStream{}, p.stream(ctx, sender, request.(proto.Message))
		})
	case *messages.UnsubscribeRequest:
		p.endStream(sender)
		p.system.Root.RequestWithCustomSender(p.server.gateway, request, sender)
	case *actor.PoisonPill:
		// Only Server.Stop stops the gateway.
	default:
		p.system.Root.RequestWithCustomSender(p.server.gateway, request, sender)
	}
}

// serveNode takes a request that has come over an agent's actors link.
func (p *gatewayProxy) serveNode(sender *actor.PID, envelope *plumbing.Envelope) {
	request := envelope.Message
	outside := false
	switch request := request.(type) {
	case *messages.LogsRequest, *messages.BackupRequest:
		p.system.Root.Send(sender, messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID,
			"an agent's gateway serves no %s: send it to a server's", proto.MessageName(request).Name()))
		return
	case *messages.CreateTokenRequest, *messages.RemoveServerRequest,
		*messages.CallActorRequest, *messages.ListActorStateRequest, *messages.RemoveActorStateRequest:
		outside = true
	case *messages.ApplyRequest:
		outside = namesTrees(request)
	}
	if !outside {
		p.system.Root.RequestWithCustomSender(p.server.gateway, envelope, sender)
		return
	}
	// A node's own rights include none of these.
	method := gateway.MethodOf(request.ProtoReflect().Descriptor())
	if failure := method.Authorize(envelope.Caller, request); failure != nil {
		p.system.Root.Send(sender, failure)
		return
	}
	p.run(sender, false, func(ctx context.Context) (proto.Message, error) {
		return p.server.operator.Call(ctx, request)
	})
}

// apply passes an Apply on, after the store has been asked about any files that it names.
func (p *gatewayProxy) apply(sender *actor.PID, request *messages.ApplyRequest) {
	if !namesTrees(request) {
		p.system.Root.RequestWithCustomSender(p.server.gateway, request, sender)
		return
	}
	p.run(cmp.Or(sender, p.system.NewLocalPID("deadletter")), false, func(ctx context.Context) (proto.Message, error) {
		return p.server.Call(ctx, request)
	})
}

// SendSystemMessage lets the gateway be watched.
func (p *gatewayProxy) SendSystemMessage(pid *actor.PID, message any) {
	gateway := p.successor(pid)
	if p.open.Load() {
		gateway, _ = p.system.ProcessRegistry.GetLocal(p.server.gateway.Id)
	}
	switch message.(type) {
	case *actor.Watch, *actor.Unwatch:
		gateway.SendSystemMessage(pid, message)
	}
}

func (*gatewayProxy) Stop(*actor.PID) {}

// run answers a request from a goroutine.
func (p *gatewayProxy) run(sender *actor.PID, stream bool, work func(context.Context) (proto.Message, error)) {
	if sender == nil {
		return
	}
	ctx, done, refusal := p.admit(sender, stream)
	if refusal != nil {
		p.system.Root.Send(sender, refusal)
		return
	}
	go func() {
		defer p.workers.Done()
		reply, err := work(ctx)
		switch {
		case p.ctx.Err() != nil:
			reply = messages.Failf(messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN, "the server has stopped")
		case ctx.Err() != nil:
			reply = &messages.EndOfStream{}
		case err != nil:
			reply = messages.AsFailure(err)
		}
		done()
		p.system.Root.Send(sender, reply)
	}()
}

func (p *gatewayProxy) admit(sender *actor.PID, stream bool) (_ context.Context, done func(), _ *messages.Failure) {
	key := sender.Address + "/" + sender.Id
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.ctx.Err() != nil:
		return nil, nil, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "the server has stopped")
	case p.running >= maxWorkers:
		return nil, nil, messages.Failf(messages.FailureCode_FAILURE_CODE_OVERLOADED,
			"the server has %d streams open to actors", maxWorkers)
	case stream && p.readers[key] != nil:
		return nil, nil, messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT,
			"an actor reads one stream at a time: ask from another")
	}
	ctx, cancel := context.WithCancel(p.ctx)
	p.running++
	if stream {
		p.readers[key] = cancel
	}
	p.workers.Add(1)
	return ctx, func() {
		cancel()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.running--
		if stream {
			delete(p.readers, key)
		}
	}, nil
}

func (p *gatewayProxy) endStream(reader *actor.PID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if cancel := p.readers[reader.GetAddress()+"/"+reader.GetId()]; cancel != nil {
		cancel()
	}
}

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
