package kit

import (
	"context"
	"fmt"
	"strings"
	"sync"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
)

// Tree is a supervision tree in somebody's actor system, seen from outside.
type Tree struct {
	system  *actor.ActorSystem
	runtime Runtime
	log     hclog.Logger
	root    *actor.PID
	top     *actor.PID
	stopped chan struct{}
	io      sync.WaitGroup
	// stopOnce keeps a second Stop from being a dead letter in the host's log.
	stopOnce sync.Once
	// rootMailbox takes no messages. It only lists the root's one child, which is the top.
	rootMailbox mailbox

	mu sync.Mutex
	// restarts counts by kind, and outlasts the actors.
	restarts map[string]uint64
}

// StartTree starts a tree with one actor at its top. A nil runtime means RealRuntime.
func StartTree(system *actor.ActorSystem, runtime Runtime, log hclog.Logger, name string, produce func() Actor) *Tree {
	if runtime == nil {
		runtime = RealRuntime()
	}
	if log == nil {
		log = hclog.NewNullLogger()
	}
	t := &Tree{system: system, runtime: runtime, log: log, stopped: make(chan struct{})}
	// Proto.Actor gives up on a root after ten restarts, so ours does nothing that could fail.
	t.root = system.Root.SpawnPrefix(actor.PropsFromProducer(func() actor.Actor {
		return &root{adapter: adapter{Context: Context{tree: t, mailbox: &t.rootMailbox}}, name: name, top: produce}
	}, actor.WithDispatcher(runtime)), "troupe")
	t.top = actor.NewPID(t.root.Address, t.root.Id+"/"+name)
	return t
}

type root struct {
	adapter
	name string
	top  func() Actor
}

func (r *root) Receive(raw actor.Context) {
	switch message := raw.Message().(type) {
	case *actor.Started:
		r.raw, r.self = raw, raw.Self()
		r.Spawn(r.name, r.top)
	case *callback:
		if !r.ended {
			message.run()
		}
	case *actor.Stopping:
		r.end()
	case *actor.Stopped:
		if runtime, ok := r.tree.runtime.(realRuntime); ok {
			runtime.workers.stopIdle()
		}
		close(r.tree.stopped)
	}
}

// PID returns the address of an actor by its path below the top, or of the top for an empty path.
// The actor may not have started yet.
func (t *Tree) PID(path string) *actor.PID {
	return actor.NewPID(t.top.Address, strings.TrimSuffix(t.top.Id+"/"+path, "/"))
}

// Call sends a request from outside any actor, and waits for the answer. An answer that is an error
// is returned as the error.
func (t *Tree) Call(ctx context.Context, to *actor.PID, request proto.Message) (proto.Message, error) {
	replies := make(chan proto.Message, 1)
	address, remove := t.address(func(reply proto.Message) {
		select {
		case replies <- reply:
		default:
		}
	})
	defer remove()
	t.system.Root.RequestWithCustomSender(to, request, address)
	select {
	case reply := <-replies:
		return answer[proto.Message](reply)
	case <-t.stopped:
		if len(replies) > 0 {
			return answer[proto.Message](<-replies)
		}
		return nil, ErrGone
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// Stop begins to stop the tree.
func (t *Tree) Stop() { t.stopOnce.Do(func() { t.system.Root.Stop(t.root) }) }

// Stopped is closed once every actor of the tree has stopped.
func (t *Tree) Stopped() <-chan struct{} { return t.stopped }

// Wait returns once the tree has stopped and its I/O has returned, so that what it used can be closed.
func (t *Tree) Wait(ctx context.Context) error {
	select {
	case <-t.stopped:
	case <-ctx.Done():
		return fmt.Errorf("waiting for actors to stop: %w", ctx.Err())
	}
	quiet := make(chan struct{})
	go func() {
		t.io.Wait()
		close(quiet)
	}()
	select {
	case <-quiet:
		return nil
	case <-ctx.Done():
		return fmt.Errorf("waiting for actors' I/O to return: %w", ctx.Err())
	}
}

// address registers a PID for one answer. Proto.Actor's futures would do, but they run on the wall
// clock, and an answer can race their timeout.
func (t *Tree) address(deliver func(proto.Message)) (pid *actor.PID, remove func()) {
	registry := t.system.ProcessRegistry
	pid, _ = registry.Add(replyProcess(deliver), "answer"+registry.NextId())
	return pid, func() { registry.Remove(pid) }
}

type replyProcess func(proto.Message)

func (deliver replyProcess) SendUserMessage(_ *actor.PID, message any) {
	if reply, ok := actor.UnwrapEnvelopeMessage(message).(proto.Message); ok {
		deliver(reply)
	}
}

func (replyProcess) SendSystemMessage(*actor.PID, any) {}
func (replyProcess) Stop(*actor.PID)                   {}
