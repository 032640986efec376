package actordriver

import (
	"cmp"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

// parent is the supervisor of one task's actor. It is a Proto.Actor process without a mailbox, so a report takes
// effect as it is sent, and needs no sender to say whose it is.
type parent struct {
	actor.SpawnerContext
	task *task
	self *actor.PID
}

func (t *task) spawn(start *messages.ActorStart) {
	system, id := t.driver.system, messages.ActorID(t.driver.instance, t.ref.Id)
	t.start = start
	p := &parent{SpawnerContext: system.Root, task: t}
	p.self, _ = system.ProcessRegistry.Add(p, id+"-parent")
	// The producer is the host's code, and runs here.
	t.progress.begin()
	defer func() {
		if reason := recover(); reason != nil {
			t.panicked(reason)
			p.unregister()
		}
	}()

	// Configure appends to the kind's list of middleware, whose spare capacity all copies share. Hence the lock.
	t.driver.mu.Lock()
	props := new(*t.kind.Props).Configure(actor.WithReceiverMiddleware(t.guard))
	t.driver.mu.Unlock()
	if _, err := actor.DefaultSpawner(system, id, props, p); err != nil {
		t.fail("its actor cannot be spawned: "+err.Error(), 1)
		p.unregister()
	}
}

func (t *task) guard(next actor.ReceiverFunc) actor.ReceiverFunc {
	if host := t.driver.host; host != nil && t.kind.Named == nil {
		next = host.Unwrap(next)
	}
	return func(c actor.ReceiverContext, envelope *actor.MessageEnvelope) { t.handle(c, next, envelope) }
}

// handle is also the frame by which the stack of a hung actor is found.
func (t *task) handle(c actor.ReceiverContext, next actor.ReceiverFunc, envelope *actor.MessageEnvelope) {
	t.progress.begin()
	// Proto.Actor would drop the stack, and never finish stopping an actor that panics in Stopping.
	defer func() {
		t.progress.end()
		if reason := recover(); reason != nil {
			t.panicked(reason)
		}
	}()
	switch message := envelope.Message.(type) {
	case *actor.Started:
		t.begin(c, next, envelope)
	case *actor.Terminated:
		t.forgetChild(message.Who)
		next(c, envelope)
	case *actor.Stopping, *actor.Stopped:
		next(c, envelope)
	default:
		t.deliver(c, next, envelope)
	}
	runtime.KeepAlive(t)
}

func (t *task) begin(c actor.ReceiverContext, next actor.ReceiverFunc, started *actor.MessageEnvelope) {
	start, wanted := t.start, t.started(c.Self())
	t.start = nil
	next(c, started)
	if wanted && t.mayWork() {
		next(c, &actor.MessageEnvelope{Message: start, Sender: c.Parent()})
	} else {
		t.finish(outcome{})
	}
}

func (t *task) deliver(c actor.ReceiverContext, next actor.ReceiverFunc, envelope *actor.MessageEnvelope) {
	_, last := envelope.Message.(*messages.ActorStop)
	if !t.mayWork() {
		t.drop(c.Self(), envelope)
		return
	}
	next(c, envelope)
	if last && !t.kind.StopsItself {
		t.finish(outcome{state: failed, reason: "another actor told it to stop"})
	}
}

// drop makes a dead letter of a message, unless it is Troupe's own.
func (t *task) drop(self *actor.PID, envelope *actor.MessageEnvelope) {
	_, isCall := envelope.Message.(actor.IgnoreDeadLetterLogging)
	if !isCall && t.kind.Named == nil {
		t.driver.system.DeadLetter.SendUserMessage(self, envelope)
	}
}

// panicked is called while the panic's frames are still on the stack.
func (t *task) panicked(reason any) {
	stack := string(debug.Stack())
	t.driver.log.Error("a task's actor panicked", "task", t.ref.Id, "reason", fmt.Sprint(reason), "stack", stack)
	t.print(stderr, fmt.Sprintf("panic: %v\n\n%s", reason, stack))
	const goPanicExitCode = 2
	t.fail(fmt.Sprint("panic: ", reason), goPanicExitCode)
}

func (p *parent) Self() *actor.PID { return p.self }

func (p *parent) SendUserMessage(_ *actor.PID, message any) {
	if p.task.fenced.Load() {
		return
	}
	switch report := actor.UnwrapEnvelopeMessage(message).(type) {
	case *messages.ActorOutput:
		stream := stdout
		if report.GetError() {
			stream = stderr
		}
		p.task.print(stream, report.GetText())
	case *messages.ActorDone:
		p.task.finish(outcome{state: messages.TaskState_TASK_STATE_SUCCEEDED, exitCode: proto.Int32(0)})
	case *messages.ActorFailed:
		reason := cmp.Or(report.GetReason(), "its actor reported that it had failed")
		p.task.fail(reason, cmp.Or(report.GetExitCode(), 1))
	case *messages.ActorHealthy:
		p.task.health.Store(new(error))
	case *messages.ActorUnhealthy:
		reason := cmp.Or(truncateReason(report.GetReason()), "its actor reported that it was unhealthy")
		p.task.health.Store(new(errors.New(reason)))
	}
}

func (p *parent) SendSystemMessage(_ *actor.PID, message any) {
	switch message := message.(type) {
	case *actor.Terminated:
		p.unregister()
	case *actor.Failure:
		// It got past the guard: from the host's middleware, a continuation, or a child that was escalated.
		p.task.panicked(message.Reason)
		system := p.task.driver.system
		system.Root.Stop(message.Who)
		switch message.Message.(type) {
		case *actor.Stop, *actor.Terminated:
			// It may never finish stopping, but its mailbox is suspended for good.
			system.ProcessRegistry.Remove(message.Who)
			p.unregister()
		}
	}
}

func (*parent) Stop(*actor.PID) {}

func (p *parent) unregister() {
	p.task.driver.system.ProcessRegistry.Remove(p.self)
	p.task.ended()
}
