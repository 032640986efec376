package agent

import (
	"context"
	"fmt"
	"strconv"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/seats"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

var driverBackoff = backoff.Policy{First: 20 * time.Millisecond, Cap: 5 * time.Second}

// runner is the actor that takes one journaled task through the driver, and passes its statuses to its parent.
type runner struct {
	Config
	ref      *messages.TaskRef
	restarts uint32
	// assign is the latest instruction.
	assign *plumbing.Assign

	// launching is set while the driver is being given the task. launched is set once the driver holds it, and so can
	// be asked to stop it.
	launching, launched, stopping bool
	// returned is set once the driver has returned the task. Another runner takes it from there.
	returned bool
	// began is when the task started, on the monotonic clock, which setting the wall clock does not move.
	began    time.Time
	deadline *kit.Pending
	// running is the driver's report that the task runs.
	running   *messages.TaskStatus
	health    *health
	takenPort takenPort
	files     transfer
}

func spawnRunner(c *kit.Context, config Config, r *record) *actor.PID {
	ref, restarts, port := r.task.Ref(), r.restarts, r.takenCheckPort()
	name := "runner-" + strconv.FormatUint(ref.Id, 10)
	if earlier := restarts + r.returns; earlier > 0 {
		// The last runner of this task may not have stopped yet.
		name += fmt.Sprint("-", earlier)
	}
	files := transfer{staged: new(r.adopted)}
	return c.Spawn(name, func() kit.Actor {
		return &runner{Config: config, ref: ref, restarts: restarts, takenPort: takenPort{number: port}, files: files}
	})
}

func (r *runner) template() *messages.TaskTemplate { return r.assign.Revision.GetSpec().GetTemplate() }

func (r *runner) Start(c *kit.Context) { c.Send(c.Parent(), &plumbing.RunnerStarted{Task: r.ref.Id}) }

func (r *runner) Receive(c *kit.Context, message proto.Message) {
	assign, ok := message.(*plumbing.Assign)
	if !ok {
		return
	}
	earlier := r.assign
	r.assign = assign
	if earlier == nil || !r.launching && r.needsRelaunch(earlier) {
		r.launch(c)
	}
	r.stopTransfer(c)
	r.stopOrSetDeadline(c)
	// A task that was adopted without a journal runs before its spec is known.
	r.beginHealthChecks(c)
}

// needsRelaunch reports whether the driver's Run is to be called again. For a task that the driver holds, that only
// updates its limits and how it is stopped when its lease runs out, or gives it the volumes that it waits for.
func (r *runner) needsRelaunch(earlier *plumbing.Assign) bool {
	if len(earlier.Task.Volumes) < len(r.assign.Task.Volumes) {
		return true
	}
	was, now := earlier.Revision.GetSpec().GetTemplate(), r.template()
	return r.assign.Task.Revision != earlier.Task.Revision && (now.GetLeased() || now.Limits() != was.Limits())
}

// launch gives the driver the task. One call is out at a time, so that the last to reach the driver is the latest.
func (r *runner) launch(c *kit.Context) {
	r.launching = true
	if r.takenPort.number != 0 && !r.takenPort.probed {
		r.takenPort.probe(c, func() { r.launch(c) })
		return
	}
	if r.awaitsInputs() {
		r.stageInputs(c)
		return
	}
	given, launch, d := r.assign, launchOf(r.assign, r.restarts, r.Config), r.Driver
	if r.files.refusal != nil {
		launch.Instance = noInstance
	}
	report := func(status *messages.TaskStatus) { c.Post("status", func() { r.observe(c, status) }) }
	callDriver(c, "run", 0, func(ctx context.Context) error { return d.Run(ctx, launch, report) }, func() {
		r.launching = false
		r.launched = true
		if r.needsRelaunch(given) {
			r.launch(c)
		}
		r.stopOrSetDeadline(c)
	})
}

func (r *runner) observe(c *kit.Context, observed *messages.TaskStatus) {
	if r.returned {
		return
	}
	r.returned = seats.IsReturned(observed)
	status := r.annotate(observed)
	r.failIfOverdue(c, status)
	if status.State.Ended() {
		r.finish(c, status)
		return
	}
	c.Send(c.Parent(), status)
	// Hooks count towards the timeout.
	if observed.State == stateRunning || observed.State == stateStarting && observed.StartedAt != 0 {
		if r.began.IsZero() {
			now := c.Now()
			r.began = now.Add(time.Unix(0, observed.StartedAt).Sub(now))
		}
		r.stopOrSetDeadline(c)
	}
	if observed.State == stateRunning {
		r.running = observed
		r.beginHealthChecks(c)
	}
}

// annotate returns a copy of a status, with what the driver cannot know.
func (r *runner) annotate(observed *messages.TaskStatus) *messages.TaskStatus {
	status := proto.CloneOf(observed)
	status.Restarts = r.restarts
	if status.State == stateLost && status.StartedAt == 0 && r.assign.Instance == "" {
		status.Reason = "its node has no record of it running"
	}
	return status
}

// failIfOverdue fails a task that succeeded after its timeout. The deadline is this actor's timer, so a task may have
// run past it while the agent was down.
func (r *runner) failIfOverdue(c *kit.Context, status *messages.TaskStatus) {
	timeout := r.template().GetTimeout().AsDuration()
	if status.State != stateSucceeded || timeout == 0 || status.StartedAt == 0 {
		return
	}
	ran := time.Duration(status.EndedAt - status.StartedAt)
	if !r.began.IsZero() {
		// The driver's times are of the wall clock, which may have been set forward.
		ran = min(ran, c.Now().Sub(r.began))
	}
	if ran > timeout {
		status.State = stateFailed
		status.Reason = fmt.Sprintf("timed out after %s, and ran for %s", units.Duration(timeout), units.Duration(ran))
	}
}

func (r *runner) stopOrSetDeadline(c *kit.Context) {
	r.deadline.Cancel()
	timeout := r.template().GetTimeout().AsDuration()
	switch {
	case !r.launched || r.stopping:
	case r.assign.Task.Desired == desiredStop:
		r.stop(c, stateStopped, r.assign.Task.Reason)
	case timeout > 0 && !r.began.IsZero():
		r.deadline = c.After(r.began.Add(timeout).Sub(c.Now()), func() {
			r.stop(c, stateFailed, "timed out after "+units.Duration(timeout))
		})
	}
}

// stop takes the task out of every node's routes, lets its connections finish, and then has the driver stop it.
func (r *runner) stop(c *kit.Context, state messages.TaskState, reason string) {
	r.stopping = true
	task, stop, d, ref := r.assign.Task, stopOf(r.template(), state, reason), r.Driver, r.ref
	signal := func() {
		callDriver(c, "stop", 0, func(ctx context.Context) error { return d.Stop(ctx, ref, stop) }, func() {})
	}
	if !r.assign.Revision.GetSpec().Routed() || r.Routes == nil {
		signal()
		return
	}
	drain := r.template().Stop.DrainTime()
	request := &plumbing.Deregistration{
		Service: task.Service, Slot: task.Slot, Task: task.Id, DrainNanos: int64(drain),
		AgentInitiated: task.Desired != desiredStop || r.assign.Interrupted,
	}
	timeout := deregisterTimeout + drain + time.Second
	kit.Ask(c, r.Routes, request, timeout, func(*plumbing.Deregistration, error) { signal() })
}

// callDriver repeats a call until the driver is reached.
func callDriver(c *kit.Context, label string, failures int, call func(context.Context) error, done func()) {
	c.Do(label, driverTimeout, call, func(err error) {
		if err == nil {
			done()
			return
		}
		c.Log().Warn("cannot "+label+" the task, and will try again", "error", err)
		c.After(driverBackoff.Delay(failures, c.Random()), func() { callDriver(c, label, failures+1, call, done) })
	})
}
