package actordriver

import (
	"cmp"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/messages"
)

// parent is a task as its actor's supervisor. It has no mailbox: a report takes effect as it is sent,
// and needs no sender to say whose it is.
type parent struct {
	actor.SpawnerContext
	task *task
	self *actor.PID
}

func (t *task) spawn(kind *hosted.Kind, start *messages.ActorStart) {
	system, id := t.driver.system, messages.ActorID(t.driver.instance, t.ref.Id)
	t.start, t.stopsItself = start, kind.StopsItself
	p := &parent{SpawnerContext: system.Root, task: t}
	p.self, _ = system.ProcessRegistry.Add(p, id+"-parent")
	// The producer is the host's code, and runs here.
	defer func() {
		if reason := recover(); reason != nil {
			t.panicked(reason)
			p.leave()
		}
	}()

	// The copies share the spare room of the host's list of middleware.
	t.driver.mu.Lock()
	props := new(*kind.Props).Configure(actor.WithReceiverMiddleware(t.guard))
	t.driver.mu.Unlock()
	if _, err := actor.DefaultSpawner(system, id, props, p); err != nil {
		t.fail("its actor cannot be spawned: "+err.Error(), 1)
		p.leave()
	}
}

func (t *task) guard(next actor.ReceiverFunc) actor.ReceiverFunc {
	return func(c actor.ReceiverContext, envelope *actor.MessageEnvelope) {
		// Proto.Actor would drop the stack, and never finish stopping an actor that panics in Stopping.
		defer func() {
			if reason := recover(); reason != nil {
				t.panicked(reason)
			}
		}()
		switch envelope.Message.(type) {
		case *actor.Started:
			t.begin(c, next, envelope)
		case *actor.Stopping, *actor.Stopped, *actor.Terminated:
			next(c, envelope)
		default:
			t.deliver(c, next, envelope)
		}
	}
}

func (t *task) begin(c actor.ReceiverContext, next actor.ReceiverFunc, started *actor.MessageEnvelope) {
	start, wanted := t.start, t.started(c.Self())
	t.start = nil
	next(c, started)
	if wanted && t.mayWork() {
		next(c, &actor.MessageEnvelope{Message: start, Sender: c.Parent()})
	} else {
		t.finish(ending{})
	}
}

func (t *task) deliver(c actor.ReceiverContext, next actor.ReceiverFunc, envelope *actor.MessageEnvelope) {
	_, last := envelope.Message.(*messages.ActorStop)
	if !t.mayWork() {
		t.driver.system.DeadLetter.SendUserMessage(c.Self(), envelope)
		return
	}
	next(c, envelope)
	if last && !t.stopsItself {
		t.finish(ending{state: messages.TaskState_TASK_STATE_FAILED, reason: "another actor told it to stop"})
	}
}

// panicked is called while the panic's frames are still on the stack.
func (t *task) panicked(reason any) {
	t.driver.log.Error("a task's actor panicked", "task", t.ref.Id, "reason", fmt.Sprint(reason), "stack", string(debug.Stack()))
	const goPanicExitCode = 2
	t.fail(fmt.Sprint("panic: ", reason), goPanicExitCode)
}

func (p *parent) Self() *actor.PID { return p.self }

func (p *parent) SendUserMessage(_ *actor.PID, message any) {
	switch report := actor.UnwrapEnvelopeMessage(message).(type) {
	case *messages.ActorDone:
		p.task.finish(ending{state: messages.TaskState_TASK_STATE_SUCCEEDED, exitCode: proto.Int32(0)})
	case *messages.ActorFailed:
		p.task.fail(cmp.Or(report.GetReason(), "its actor reported that it had failed"), cmp.Or(report.GetExitCode(), 1))
	case *messages.ActorHealthy:
		p.task.feel(nil)
	case *messages.ActorUnhealthy:
		p.task.feel(errors.New(cmp.Or(asText(report.GetReason()), "its actor reported that it was unhealthy")))
	}
}

func (p *parent) SendSystemMessage(_ *actor.PID, message any) {
	switch message := message.(type) {
	case *actor.Terminated:
		p.leave()
	case *actor.Failure:
		// It got past the guard: from the host's middleware, a continuation, or a child that was escalated.
		p.task.panicked(message.Reason)
		system := p.task.driver.system
		switch message.Message.(type) {
		case *actor.Stop, *actor.Terminated:
			// It may never finish stopping, but its mailbox is suspended for good.
			system.Root.Stop(message.Who)
			system.ProcessRegistry.Remove(message.Who)
			p.leave()
		default:
			system.Root.Stop(message.Who)
		}
	}
}

func (*parent) Stop(*actor.PID) {}

func (p *parent) leave() {
	p.task.driver.system.ProcessRegistry.Remove(p.self)
	p.task.ended()
}
