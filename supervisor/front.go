package supervisor

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

const maxErrands = 256

// front is the PID that a host is given. It has no mailbox. It passes requests to the gateway, but for
// the few that the API answers outside any actor, which it answers in the same way.
type front struct {
	server *Server
	system *actor.ActorSystem
	pid    *actor.PID
	life   context.Context
	end    context.CancelFunc
	// open is set once the server has its actors. A peer may know the name sooner.
	open atomic.Bool

	errands sync.WaitGroup
	mu      sync.Mutex
	running int
	// readers are the actors that are being sent a stream, each with what ends it.
	readers map[string]context.CancelFunc
}

func (f *front) register(server *Server, system *actor.ActorSystem, name string) error {
	f.server, f.system, f.readers = server, system, make(map[string]context.CancelFunc)
	f.life, f.end = context.WithCancel(context.Background())
	if name == "" {
		name = "troupe-gateway" + system.ProcessRegistry.NextId()
	}
	var free bool
	f.pid, free = system.ProcessRegistry.Add(f, name)
	if !free {
		return fmt.Errorf("the actor system already has an actor named %q: choose another GatewayName", name)
	}
	return nil
}

func (f *front) close() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open.Swap(false) {
		f.end()
		f.system.ProcessRegistry.Remove(f.pid)
	}
}

// successor returns whatever has the name now, since a PID goes on leading to the process that it first found.
func (f *front) successor(pid *actor.PID) actor.Process {
	process, _ := f.system.ProcessRegistry.GetLocal(pid.Id)
	if process == f {
		return f.system.DeadLetter
	}
	return process
}

func (f *front) SendUserMessage(pid *actor.PID, envelope any) {
	if !f.open.Load() {
		f.successor(pid).SendUserMessage(pid, envelope)
		return
	}
	_, message, sender := actor.UnwrapEnvelope(envelope)
	switch request := message.(type) {
	case *messages.CreateTokenRequest, *messages.RemoveServerRequest:
		f.run(sender, false, func(ctx context.Context) (proto.Message, error) {
			return f.server.operator.Call(ctx, request.(proto.Message))
		})
	case *messages.LogsRequest:
		f.run(sender, true, func(ctx context.Context) (proto.Message, error) {
			return &messages.EndOfStream{}, f.sendLogs(ctx, sender, request)
		})
	case *messages.BackupRequest:
		f.run(sender, true, func(ctx context.Context) (proto.Message, error) {
			return &messages.EndOfStream{}, f.sendBackup(ctx, sender)
		})
	case *messages.UnsubscribeRequest:
		f.endStream(sender)
		f.system.Root.RequestWithCustomSender(f.server.gateway, request, sender)
	case *actor.PoisonPill:
		// Only Server.Stop stops the gateway.
	default:
		f.system.Root.RequestWithCustomSender(f.server.gateway, request, sender)
	}
}

// SendSystemMessage lets the gateway be watched.
func (f *front) SendSystemMessage(pid *actor.PID, message any) {
	gateway := f.successor(pid)
	if f.open.Load() {
		gateway, _ = f.system.ProcessRegistry.GetLocal(f.server.gateway.Id)
	}
	switch message.(type) {
	case *actor.Watch, *actor.Unwatch:
		gateway.SendSystemMessage(pid, message)
	}
}

func (*front) Stop(*actor.PID) {}

// run answers a request from a goroutine.
func (f *front) run(sender *actor.PID, stream bool, work func(context.Context) (proto.Message, error)) {
	if sender == nil {
		return
	}
	ctx, done, refusal := f.admit(sender, stream)
	if refusal != nil {
		f.system.Root.Send(sender, refusal)
		return
	}
	go func() {
		defer f.errands.Done()
		reply, err := work(ctx)
		switch {
		case f.life.Err() != nil:
			reply = messages.Failf(messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN, "the server has stopped")
		case ctx.Err() != nil:
			reply = &messages.EndOfStream{}
		case err != nil:
			reply = messages.AsFailure(err)
		}
		done()
		f.system.Root.Send(sender, reply)
	}()
}

func (f *front) admit(sender *actor.PID, stream bool) (_ context.Context, done func(), _ *messages.Failure) {
	key := sender.Address + "/" + sender.Id
	f.mu.Lock()
	defer f.mu.Unlock()
	switch {
	case f.life.Err() != nil:
		return nil, nil, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "the server has stopped")
	case f.running >= maxErrands:
		return nil, nil, messages.Failf(messages.FailureCode_FAILURE_CODE_OVERLOADED, "the server has %d streams open to actors", maxErrands)
	case stream && f.readers[key] != nil:
		return nil, nil, messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT, "an actor reads one stream at a time: ask from another")
	}
	ctx, cancel := context.WithCancel(f.life)
	f.running++
	if stream {
		f.readers[key] = cancel
	}
	f.errands.Add(1)
	return ctx, func() {
		cancel()
		f.mu.Lock()
		defer f.mu.Unlock()
		f.running--
		if stream {
			delete(f.readers, key)
		}
	}, nil
}

func (f *front) endStream(reader *actor.PID) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if cancel := f.readers[reader.GetAddress()+"/"+reader.GetId()]; cancel != nil {
		cancel()
	}
}
