package kit

import (
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/backoff"
)

var restartBackoff = backoff.Policy{First: 10 * time.Millisecond, Cap: 10 * time.Second}

// quietPeriod is how long a child must go without failing for its delay to start again.
const quietPeriod = time.Minute

type child struct {
	critical bool
	stopping bool
	failures int
	failedAt time.Time
	restart  *Pending
}

// Spawn starts a child. One that fails is restarted alone, after a delay that grows, for as long as
// it takes.
func (c *Context) Spawn(name string, produce func() Actor) *actor.PID {
	box := newMailbox(name)
	c.mailbox.addChild(box)
	pid, err := c.raw.SpawnNamed(c.tree.props(box, produce), name)
	if err != nil {
		box.removeFromParent()
		c.Fail(fmt.Errorf("start %s: %w", name, err))
	}
	if c.children == nil {
		c.children = make(map[string]*child)
	}
	c.children[pid.Id] = &child{}
	return pid
}

// SpawnCritical starts a child whose failure is its parent's, so that the whole subtree restarts.
func (c *Context) SpawnCritical(name string, produce func() Actor) *actor.PID {
	pid := c.Spawn(name, produce)
	c.children[pid.Id].critical = true
	return pid
}

// StopChild stops a child. Its name is free once *actor.Terminated has arrived.
func (c *Context) StopChild(pid *actor.PID) {
	// A restart that reached a stopping actor would bring it back to life.
	if record := c.children[pid.Id]; record != nil {
		record.stopping = true
		record.restart.Cancel()
	}
	c.raw.Stop(pid)
}

func (c *Context) forgetChild(pid *actor.PID) {
	if record := c.children[pid.Id]; record != nil {
		record.restart.Cancel()
		delete(c.children, pid.Id)
	}
}

// HandleFailure implements actor.SupervisorStrategy.
func (a *adapter) HandleFailure(
	_ *actor.ActorSystem, supervisor actor.Supervisor, pid *actor.PID, _ *actor.RestartStatistics, reason, _ any,
) {
	record := a.children[pid.Id]
	if record == nil {
		// The Terminated of an earlier child of the same name can come twice, if that one was watched.
		record = &child{}
		a.children[pid.Id] = record
	}
	if a.ended || a.crashed || record.stopping || record.restart.Waiting() {
		return
	}
	if record.critical {
		a.crash(reason)
	}
	now := a.Now()
	if now.Sub(record.failedAt) > quietPeriod {
		record.failures = 0
	}
	delay := restartBackoff.Delay(record.failures, a.Random())
	record.failures++
	record.failedAt = now
	record.restart = a.After(delay, func() { supervisor.RestartChildren(pid) })
}
