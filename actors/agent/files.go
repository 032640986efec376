package agent

import (
	"cmp"
	"context"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/staging"
	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

// A runner puts a task's inputs in place before it first calls the driver. It holds the task's end back until the
// directory is tidied and the outputs are stored. Nothing of this is journaled. The driver holds the end until a server
// has stored it, so an agent that was killed is told it again, and repeats the rest.

const (
	// transferTimeout is far above any real transfer. The store's client notices a connection that stalls.
	transferTimeout = 7 * 24 * time.Hour
	// transferNoticeDelay is how long a transfer takes before it is reported. Each report is a write to the registry.
	transferNoticeDelay = 250 * time.Millisecond
)

var transferBackoff = backoff.Policy{First: 100 * time.Millisecond, Cap: 5 * time.Second}

type (
	// StagerConfig describes the stager of a node.
	StagerConfig = staging.Config
	// DiskStager is the [driver.Stager] for the directories of Troupe's own drivers.
	DiskStager = staging.Stager
)

// NewStager returns the stager of a node. It touches no file until a task needs it, except to clear up after an
// earlier one.
func NewStager(config StagerConfig) *DiskStager { return staging.New(config) }

// usesStager reports whether a task's directory is given anything that must be taken out at its end. Only a job's
// directory is kept for long.
func usesStager(spec *messages.ServiceSpec) bool {
	t := spec.GetTemplate()
	furnished := t.GetContainer() == nil && len(t.GetFiles())+len(t.GetProcessMounts()) > 0
	return t.HasFiles() || furnished && spec.IsJob()
}

// transfer is where a runner is with its task's files.
type transfer struct {
	// staged is set once the driver may have started the task. It outlives a restart of the runner, after which the
	// inputs must not be put over what the task has made of them.
	staged *bool
	// refusal, if set, is the end of a task that is not to start for want of its inputs.
	refusal *messages.TaskStatus
	// end is the driver's, while that is held back.
	end *messages.TaskStatus

	// work is the call to Stage or Collect, or the pause before the next. grace runs once the task is to stop.
	work, notice, grace *kit.Pending
	// reason is the last that was reported.
	reason string
}

func (t *transfer) cancel() {
	t.work.Cancel()
	t.notice.Cancel()
	t.grace.Cancel()
}

func (r *runner) hasStager() bool { return r.Stager != nil && r.Stager.Serves(r.template().Driver()) }

// awaitsInputs reports whether the driver could start the task, and must not do so yet.
func (r *runner) awaitsInputs() bool {
	pending := r.template().HasFiles() && !*r.files.staged && r.files.refusal == nil && !r.launched
	return pending && isPresentInstance(r.Driver, r.assign.Instance, r.template())
}

// stageInputs launches the task once they are in place.
func (r *runner) stageInputs(c *kit.Context) {
	if !r.hasStager() {
		r.refuse(c, stateFailed, "cannot start: its node cannot give it inputs or store its outputs")
		return
	}
	stager, task, spec := r.Stager, r.assign.Task, r.assign.Revision.GetSpec()
	r.transfer(c, transferStep{
		status: &messages.TaskStatus{Task: r.ref, State: stateStarting},
		doing:  "fetching its inputs", verb: "fetch its inputs",
		call: func(ctx context.Context) ([]byte, error) { return nil, stager.Stage(ctx, task, spec) },
		succeed: func([]byte) {
			*r.files.staged = true
			r.launch(c)
		},
		fail: func(state messages.TaskState, reason string) { r.refuse(c, state, reason) },
	})
}

// refuse ends a task that has not been started. It still goes to the driver, with a launch that cannot start it, since
// only the driver knows for sure that it has not.
func (r *runner) refuse(c *kit.Context, state messages.TaskState, reason string) {
	r.files.cancel()
	r.files.refusal = &messages.TaskStatus{Task: r.ref, State: state, Reason: reason, Restarts: r.restarts}
	if state == stateFailed {
		r.files.refusal.StartedAt = c.Now().UnixNano()
		r.files.refusal.EndedAt = r.files.refusal.StartedAt
	}
	r.launch(c)
}

// finish reports an end, once the task's directory is tidied and any outputs are stored.
func (r *runner) finish(c *kit.Context, end *messages.TaskStatus) {
	if refusal := r.files.refusal; refusal != nil && end.State == stateLost && end.StartedAt == 0 {
		end = refusal
	}
	if !usesStager(r.assign.Revision.GetSpec()) {
		c.Send(c.Parent(), end)
		return
	}
	if r.files.end != nil {
		return
	}
	r.files.end = end
	r.stopping = true
	r.deadline.Cancel()
	if !r.hasStager() {
		r.collectOutputs(c)
		return
	}
	stager, template := r.Stager, r.template()
	tidy := func(ctx context.Context) error { return stager.Tidy(ctx, end, template) }
	c.Do("tidy", transferTimeout, tidy, func(err error) {
		if failure := driver.AsStagingFailure(err); failure != nil && end.State == stateSucceeded {
			r.endWithoutOutputs(c, stateFailed, failure.Error())
			return
		} else if failure == nil && err != nil {
			c.Log().Warn("cannot remove all the inputs of an ended task", "error", err)
		}
		r.collectOutputs(c)
	})
}

// collectOutputs reports the end that is held back, once the outputs of a success are stored.
func (r *runner) collectOutputs(c *kit.Context) {
	stager, end, template := r.Stager, r.files.end, r.template()
	switch {
	case end.State != stateSucceeded || len(template.Outputs) == 0:
		c.Send(c.Parent(), end)
		return
	case !r.hasStager():
		r.endWithoutOutputs(c, stateLost, "its node cannot store its outputs")
		return
	}
	r.transfer(c, transferStep{
		status: &messages.TaskStatus{Task: r.ref, State: stateRunning, StartedAt: end.StartedAt},
		doing:  "storing its outputs", verb: "store its outputs",
		call: func(ctx context.Context) ([]byte, error) { return stager.Collect(ctx, end, template) },
		succeed: func(tree []byte) {
			stored := proto.CloneOf(end)
			stored.Result = cmp.Or(stored.Result, &messages.TaskResult{})
			stored.Result.Files = tree
			c.Send(c.Parent(), stored)
		},
		fail: func(state messages.TaskState, reason string) { r.endWithoutOutputs(c, state, reason) },
	})
	r.stopTransfer(c)
}

func (r *runner) endWithoutOutputs(c *kit.Context, state messages.TaskState, reason string) {
	r.files.cancel()
	end := proto.CloneOf(r.files.end)
	end.State, end.Reason = state, reason
	c.Send(c.Parent(), end)
}

// stopTransfer ends a transfer if the task is to stop. Outputs get the task's grace, since its work is done.
func (r *runner) stopTransfer(c *kit.Context) {
	switch {
	case r.assign.Task.Desired != desiredStop || !r.files.work.Waiting() || r.files.grace.Waiting():
	case r.files.end == nil:
		r.refuse(c, stateStopped, neverStarted)
	default:
		r.files.grace = c.After(stopOf(r.template(), stateStopped, "").Grace, func() {
			r.endWithoutOutputs(c, stateStopped, "it was stopped before its outputs were stored")
		})
	}
}

// transferStep is a call to the stager, with the words for it.
type transferStep struct {
	// status is reported with a reason while the call is slow or fails.
	status      *messages.TaskStatus
	doing, verb string
	call        func(context.Context) ([]byte, error)
	succeed     func(result []byte)
	fail        func(state messages.TaskState, reason string)
}

// transfer repeats a call until it succeeds or fails for good.
func (r *runner) transfer(c *kit.Context, step transferStep) { r.tryTransfer(c, step, 0) }

func (r *runner) tryTransfer(c *kit.Context, step transferStep, failures int) {
	if failures == 0 {
		r.files.notice = c.After(transferNoticeDelay, func() { r.reportTransfer(c, step.status, step.doing) })
	}
	r.files.work = kit.Go(c, step.verb, transferTimeout, step.call, func(result []byte, err error) {
		r.files.notice.Cancel()
		switch failure := driver.AsStagingFailure(err); {
		case err == nil:
			r.files.cancel()
			step.succeed(result)
		case failure == nil:
			r.reportTransfer(c, step.status, "waits to "+step.verb+": "+err.Error())
			delay := transferBackoff.Delay(failures, c.Random())
			r.files.work = c.After(delay, func() { r.tryTransfer(c, step, failures+1) })
		case failure.Lost:
			step.fail(stateLost, "cannot "+step.verb+": "+err.Error())
		default:
			step.fail(stateFailed, "cannot "+step.verb+": "+err.Error())
		}
	})
}

func (r *runner) reportTransfer(c *kit.Context, status *messages.TaskStatus, reason string) {
	if reason == r.files.reason {
		return
	}
	r.files.reason = reason
	status = r.annotate(status)
	status.Reason = reason
	c.Send(c.Parent(), status)
}
