package actordriver

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/stacks"
	"github.com/troupe/troupe/messages"
)

const (
	defaultHungAfter = time.Minute
	// The driver looks at its actors checksPerLimit times within the shortest HungAfter of its kinds.
	checksPerLimit, minCheckInterval = 8, 10 * time.Millisecond
	// minStopTime is what an actor has for Stopping and Stopped, even if its grace is already over.
	minStopTime = time.Second
)

// progress shows whether an actor is stuck in one message, and spares the actor a look at the clock for each.
type progress struct {
	// current is the number of the message in hand, or zero between two. The actor's producer counts as the first.
	current atomic.Uint64
	// begun belongs to the actor.
	begun uint64
	// seen is what the last check found, and stuckFor for how long checks have found that. They belong to the checks.
	seen     uint64
	stuckFor time.Duration
}

func (p *progress) begin() {
	p.begun++
	p.current.Store(p.begun)
}

func (p *progress) end() { p.current.Store(0) }

// check returns how long the actor has been in one message, at least. It counts checks and not time, so that a
// process that was frozen does not take its actors for hung.
func (p *progress) check(interval time.Duration) time.Duration {
	current := p.current.Load()
	if current == 0 || current != p.seen {
		p.seen, p.stuckFor = current, 0
	} else {
		p.stuckFor += interval
	}
	return p.stuckFor
}

// watch has a task checked from now on, if it is one that can hang. The caller holds the driver's lock.
func (d *Driver) watch(t *task) {
	if t.hungAfter > 0 && d.stopChecks == nil {
		d.stopChecks = d.runtime.AfterFunc(d.checkInterval, d.findHung)
	}
}

func (d *Driver) findHung() {
	began := d.now()
	for _, t := range d.all() {
		if t.hungAfter > 0 && t.progress.check(d.checkInterval) >= t.hungAfter {
			t.hung(began)
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopChecks = nil
	if !d.closed {
		for _, t := range d.tasks {
			d.watch(t)
		}
	}
}

// hung fences an actor that is stuck in a message. Its task ends when it returns, or else when it is abandoned.
func (t *task) hung(noticed time.Duration) {
	reason := fmt.Sprintf("its actor is hung: it has been in one message for more than %v", t.hungAfter)
	t.fail(reason, 1)
	t.fence(reason, noticed)
	t.health.Store(new(errors.New(reason)))
}

// fence ignores all that an actor reports from now on. It logs why, with a stack from no earlier than the given time.
func (t *task) fence(reason string, since time.Duration) {
	if t.fenced.Load() {
		return
	}
	stack := t.driver.stackOf(t, since)
	t.driver.log.Error("a task's actor is stuck", "task", t.ref.Id, "reason", reason, "stack", stack)
	t.print(stderr, strings.TrimSpace(reason+"\n\n"+stack))
	t.fenced.Store(true)
}

// abandon ends a task whose actor was stopped at the given time, and has not stopped.
func (t *task) abandon(stoppedAt time.Duration) {
	const reason = "did not stop within its grace, and was abandoned"
	t.fence("its actor "+reason, stoppedAt)
	t.mu.Lock()
	if t.status.GetState().Ended() {
		t.mu.Unlock()
		return
	}
	t.outcome.abandoned = true
	t.outcome.reason = cmp.Or(truncateReason(t.outcome.reason), "its actor is done") + "; it " + reason
	children := slices.SortedFunc(maps.Values(t.children), func(a, b *actor.PID) int { return cmp.Compare(a.Id, b.Id) })
	t.mu.Unlock()

	system := t.driver.system
	pid := system.NewLocalPID(messages.ActorID(t.driver.instance, t.ref.Id))
	if process, exists := system.ProcessRegistry.GetLocal(pid.Id); exists {
		system.ProcessRegistry.Remove(pid)
		system.ProcessRegistry.Add(abandonedProcess{Process: process, system: system}, pid.Id)
	}
	for _, child := range children {
		system.Root.Stop(child)
	}
	if t.driver.host != nil {
		t.driver.host.Abandoned(pid)
	}
	t.ended()
}

// abandonedProcess stands in for an abandoned actor, so that nothing piles up in its mailbox. The actor still hears of
// its children's ends, which lets it finish stopping if it ever returns.
type abandonedProcess struct {
	actor.Process
	system *actor.ActorSystem
}

func (p abandonedProcess) SendUserMessage(pid *actor.PID, message any) {
	p.system.DeadLetter.SendUserMessage(pid, message)
}

func (p abandonedProcess) SendSystemMessage(pid *actor.PID, message any) {
	if _, ended := message.(*actor.Terminated); ended {
		p.Process.SendSystemMessage(pid, message)
	} else {
		p.system.DeadLetter.SendSystemMessage(pid, message)
	}
}

func (abandonedProcess) Stop(*actor.PID) {}

// trackChildren is spawn middleware. An actor that is stuck cannot stop its children, so the driver must know them.
func trackChildren(next actor.SpawnFunc) actor.SpawnFunc {
	return func(system *actor.ActorSystem, id string, props *actor.Props, c actor.SpawnerContext) (*actor.PID, error) {
		child, err := next(system, id, props, c)
		process, _ := system.ProcessRegistry.Get(c.Parent())
		if p, ok := process.(*parent); ok && err == nil {
			p.task.addChild(child)
		}
		return child, err
	}
}

func (t *task) addChild(child *actor.PID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.children == nil {
		t.children = make(map[string]*actor.PID)
	}
	t.children[child.Id] = child
}

func (t *task) forgetChild(child *actor.PID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.children, child.GetId())
}

// recentDump lets actors that hang together share one dump of the stacks, which stops the whole process.
type recentDump struct {
	mu      sync.Mutex
	dump    stacks.Dump
	takenAt time.Duration
}

func (d *Driver) stackOf(t *task, since time.Duration) string {
	r := &d.recentDump
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.dump == nil || r.takenAt < since {
		r.dump, r.takenAt = stacks.Take(), d.now()
		d.runtime.AfterFunc(time.Second, func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.dump = nil
		})
	}
	return r.dump.Of(t)
}
