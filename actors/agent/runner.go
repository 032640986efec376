package agent

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

var driverBackoff = backoff.Policy{First: 20 * time.Millisecond, Cap: 5 * time.Second}

// runner takes one journaled task through the driver, and passes its statuses to the parent.
type runner struct {
	Config
	ref      *messages.TaskRef
	restarts uint32
	assign   *plumbing.Assign

	// calling is set while the driver is being given the task, and launched once it holds it, and so
	// can be asked to stop it.
	calling, launched, stopping bool
	// began is when the task started, as a reading of the monotonic clock, which setting the wall clock does not move.
	began    time.Time
	deadline *kit.Pending
	// running is the driver's word that the task runs.
	running *messages.TaskStatus
	checkup *checkup
	rival   portRival
}

func (r *runner) Start(c *kit.Context) { c.Send(c.Parent(), r.ref) }

func (r *runner) Receive(c *kit.Context, message proto.Message) {
	assign, ok := message.(*plumbing.Assign)
	if !ok {
		return
	}
	fresh := r.assign == nil || !r.calling && retunes(r.assign, assign)
	r.assign = assign
	if fresh {
		r.launch(c)
	}
	r.steer(c)
	// A task that was adopted without a journal runs before its spec is known.
	r.watchHealth(c)
}

// retunes reports whether a task that is held is to be run again, which only updates its limits and
// how it is stopped when its lease runs out, or gives it the volumes that it waits for.
func retunes(was, now *plumbing.Assign) bool {
	if len(was.Task.Volumes) < len(now.Task.Volumes) {
		return true
	}
	template := now.Revision.GetSpec().GetTemplate()
	return now.Task.Revision != was.Task.Revision && (template.GetLeased() || template.Limits() != was.Revision.GetSpec().GetTemplate().Limits())
}

func (r *runner) launch(c *kit.Context) {
	if r.rival.port != 0 && !r.rival.tried {
		r.calling = true
		r.rival.try(c, func() { r.launch(c) })
		return
	}
	given, launch, run := r.assign, launchOf(r.assign, r.restarts, r.Config), r.Driver.Run
	report := func(status *messages.TaskStatus) { c.Post("status", func() { r.observe(c, status) }) }
	r.calling = true
	r.call(c, "run", 0, func(ctx context.Context) error { return run(ctx, launch, report) }, func() {
		// One call is out at a time, so that the last to reach the driver is the latest.
		r.launched, r.calling = true, false
		if retunes(given, r.assign) {
			r.launch(c)
		}
		r.steer(c)
	})
}

func (r *runner) observe(c *kit.Context, status *messages.TaskStatus) {
	c.Send(c.Parent(), r.judgeTime(c, r.amend(status)))
	running := status.State == messages.TaskState_TASK_STATE_RUNNING
	// Hooks count towards the timeout.
	if running || status.State == messages.TaskState_TASK_STATE_STARTING && status.StartedAt != 0 {
		if r.began.IsZero() {
			now := c.Now()
			r.began = now.Add(time.Unix(0, status.StartedAt).Sub(now))
		}
		r.steer(c)
	}
	if running {
		r.running = status
		r.watchHealth(c)
	}
}

// amend adds what the driver cannot know.
func (r *runner) amend(observed *messages.TaskStatus) *messages.TaskStatus {
	status := proto.CloneOf(observed)
	status.Restarts = r.restarts
	if status.State == messages.TaskState_TASK_STATE_LOST && status.StartedAt == 0 && r.assign.Instance == "" {
		status.Reason = "its node has no record of it running"
	}
	return status
}

// judgeTime fails a task that succeeded after its timeout. The deadline is this actor's timer, so a
// task may have run past it while the agent was down. The status is the caller's own copy.
func (r *runner) judgeTime(c *kit.Context, status *messages.TaskStatus) *messages.TaskStatus {
	timeout := r.timeout()
	if status.State != messages.TaskState_TASK_STATE_SUCCEEDED || timeout == 0 || status.StartedAt == 0 {
		return status
	}
	ran := time.Duration(status.EndedAt - status.StartedAt)
	if !r.began.IsZero() {
		// The driver's times are of the wall clock, which may have been set forward.
		ran = min(ran, c.Now().Sub(r.began))
	}
	if ran > timeout {
		status.State = messages.TaskState_TASK_STATE_FAILED
		status.Reason = fmt.Sprintf("timed out after %s, and ran for %s", units.Duration(timeout), units.Duration(ran))
	}
	return status
}

func (r *runner) timeout() time.Duration {
	return r.assign.Revision.GetSpec().GetTemplate().GetTimeout().AsDuration()
}

// steer stops the task if that is wanted, or sets when it will time out.
func (r *runner) steer(c *kit.Context) {
	r.deadline.Cancel()
	if !r.launched || r.stopping {
		return
	}
	if task := r.assign.Task; task.Desired == messages.DesiredState_DESIRED_STATE_STOP {
		r.stop(c, messages.TaskState_TASK_STATE_STOPPED, task.Reason)
		return
	}
	if timeout := r.timeout(); timeout > 0 && !r.began.IsZero() {
		r.deadline = c.After(r.began.Add(timeout).Sub(c.Now()), func() {
			r.stop(c, messages.TaskState_TASK_STATE_FAILED, "timed out after "+units.Duration(timeout))
		})
	}
}

func (r *runner) stop(c *kit.Context, state messages.TaskState, reason string) {
	r.stopping = true
	stop := stopOf(r.assign.Revision.GetSpec().GetTemplate(), state, reason)
	ref, call := r.ref, r.Driver.Stop
	r.leave(c, func() {
		r.call(c, "stop", 0, func(ctx context.Context) error { return call(ctx, ref, stop) }, func() {})
	})
}

// call repeats a call until the driver is reached.
func (r *runner) call(c *kit.Context, label string, failures int, work func(context.Context) error, done func()) {
	c.Do(label, driverTimeout, work, func(err error) {
		if err == nil {
			done()
			return
		}
		c.Log().Warn("cannot "+label+" the task, and will try again", "error", err)
		c.After(driverBackoff.Delay(failures, c.Random()), func() { r.call(c, label, failures+1, work, done) })
	})
}
