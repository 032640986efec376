package agent

import (
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// offer tells the forwarder whether a task is fit for connections. This agent knows that first, and
// knows it without a server, so its word stands whatever the routes of other nodes say.
func (t *tasks) offer(c *kit.Context, r *record) {
	if len(r.task.Ports) == 0 {
		return
	}
	live := r.status != nil && !r.ended()
	switch {
	case t.Forwarder == nil:
	case live:
		t.Forwarder.SetReady(r.task, r.healthy() && !r.dismissed)
	default:
		t.Forwarder.Forget(r.task.Id)
	}
	// It stays among those that are leaving until a server has its end, or it is started again.
	if !live && (r.dismissed || r.status == nil) {
		c.Send(t.Routes, r.task.Ref())
	}
}

// leave takes the task out of every node's routes and lets its connections finish, and then goes on.
func (r *runner) leave(c *kit.Context, then func()) {
	task, spec := r.assign.Task, r.assign.Revision.GetSpec()
	if !spec.Routed() || r.Routes == nil {
		then()
		return
	}
	drain := spec.Template.Stop.DrainTime()
	departure := &plumbing.Deregistration{Service: task.Service, Slot: task.Slot, Task: task.Id, DrainNanos: int64(drain)}
	departure.AgentInitiated = task.Desired != messages.DesiredState_DESIRED_STATE_STOP || r.assign.Interrupted
	kit.Ask(c, r.Routes, departure, departureTimeout+drain+time.Second, func(*plumbing.Deregistration, error) { then() })
}
