package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	// A task that has yet to pass is checked sooner than its interval says, so that an update waits no longer than it must.
	firstCheck, slowestEagerCheck = 20 * time.Millisecond, time.Second
	// doubtAfter is the failures in a row that cost a task its traffic. One alone may be a hiccup.
	doubtAfter = 2
	// driverSlack is how long after a command's timeout a driver that times it gets to answer.
	driverSlack = 6 * time.Second
	// leastStall is the shortest delay of a timer that shows the agent itself to have been held up.
	leastStall = 100 * time.Millisecond
	// Output that differs from one check to the next is reported again after these times, doubling from one to the other.
	firstRetell, slowestRetell = 2 * time.Second, 10 * time.Minute
)

// checkup is what a runner knows of its task's health. One that has adopted a task says nothing until it
// has a verdict, and what the servers have stored stands until then.
type checkup struct {
	// probe lasts as long as the task, since another replaces it.
	probe    probe
	passed   bool
	failures uint32
	// unrun is set while checks cannot be made.
	unrun bool
	// secrets are the task's, once they are known.
	secrets map[string][]byte

	// These are what was last reported. Other output alone is no news until retellAt.
	verdict       messages.Health
	cause, output string
	retellAt      time.Time
	retellPause   time.Duration
}

// checkResult is how one check went. Its error is nil if it passed.
type checkResult struct {
	err error
	// unrun is set if it says nothing of the task.
	unrun  bool
	output *outputTail
}

// watchHealth begins the checks of a task that is running, if it has any.
func (r *runner) watchHealth(c *kit.Context) {
	if r.checkup == nil && r.running != nil && r.assign.Revision.GetSpec().GetTemplate().GetHealth() != nil {
		r.checkup = &checkup{probe: probeOf(r.Config, r.assign)}
		r.checkHealth(c)
	}
}

func (r *runner) checkHealth(c *kit.Context) {
	template := r.assign.Revision.GetSpec().GetTemplate()
	if r.stopping || template.GetHealth() == nil {
		return
	}
	check, timeout := template.Health, template.Health.Timeout.AsDuration()
	timer, able := r.Driver.(commandTimer)
	driverTimes := able && check.GetCommand() != nil && timer.EnforcesExecTimeout(r.ref)
	patience := timeout
	if driverTimes {
		patience += driverSlack
	}

	probe, output, stalls := r.checkup.probe, &outputTail{}, watchForStalls(c, timeout)
	c.Do("check", patience, func(ctx context.Context) error { return probe(ctx, timeout, output) }, func(err error) {
		result, stalled := checkResult{err: r.rival.discount(err), output: output}, stalls.end(c)
		silent := errors.Is(err, kit.ErrTimeout)
		switch {
		case silent && driverTimes:
			result.err, result.unrun = errors.New("its driver does not answer"), true
		case (silent || errors.Is(err, driver.ErrTimedOut)) && stalled:
			result.err, result.unrun = errors.New("its agent was held up"), true
		case silent || errors.Is(err, driver.ErrTimedOut):
			result.err = fmt.Errorf("no answer within %s", units.Duration(timeout))
		default:
			result.unrun = errors.Is(err, driver.ErrUnavailable) || errors.Is(err, errNotRun)
		}
		if !r.stopping {
			c.After(r.judge(c, check, result), func() { r.checkHealth(c) })
		}
	})
}

// stallWatch notices if the agent is frozen or starved while a check is out, by timers that fire late. The task may
// then have answered in time, or never been asked.
type stallWatch struct {
	step    time.Duration
	due     time.Time
	timer   *kit.Pending
	stalled bool
}

func watchForStalls(c *kit.Context, timeout time.Duration) *stallWatch {
	const steps = 4
	w := &stallWatch{step: max(timeout/steps, leastStall)}
	w.wait(c)
	return w
}

func (w *stallWatch) wait(c *kit.Context) {
	w.due = c.Now().Add(w.step)
	w.timer = c.After(w.step, func() {
		if !w.end(c) {
			w.wait(c)
		}
	})
}

// end reports whether there has been a stall.
func (w *stallWatch) end(c *kit.Context) bool {
	w.timer.Cancel()
	w.stalled = w.stalled || c.Now().Sub(w.due) > w.step
	return w.stalled
}

// judge takes in the result of a check, and returns the time until the next.
func (r *runner) judge(c *kit.Context, check *messages.HealthCheck, result checkResult) time.Duration {
	h, interval, task := r.checkup, check.Interval.AsDuration(), r.assign.Task
	age := c.Now().Sub(time.Unix(0, r.running.StartedAt))
	h.passed = h.passed || result.err == nil || task.Health == messages.Health_HEALTH_HEALTHY && task.Restarts == r.restarts
	if result.unrun && !h.unrun {
		c.Log().Warn("cannot run a health check, so the last verdict stands", "error", result.err)
	}
	h.unrun = result.unrun
	switch {
	case result.err == nil:
		h.failures = 0
		r.pronounce(c, messages.Health_HEALTH_HEALTHY, "", "")
		return interval
	case result.unrun && !h.passed && h.failures == 0 && task.Health != messages.Health_HEALTH_UNHEALTHY:
		r.pronounce(c, messages.Health_HEALTH_STARTING, fmt.Sprint("its health check cannot be run: ", result.err), "")
		return min(slowestEagerCheck, interval)
	case result.unrun:
		return interval
	}

	output := r.shownOutput(result.output)
	if !h.passed && age < check.StartPeriod.AsDuration() {
		r.pronounce(c, messages.Health_HEALTH_STARTING, fmt.Sprint("its health check has yet to pass: ", result.err), output)
		return min(max(age/4, firstCheck), slowestEagerCheck, interval)
	}
	h.failures++
	if h.failures >= min(doubtAfter, check.Retries) {
		r.pronounce(c, messages.Health_HEALTH_UNHEALTHY, fmt.Sprint("its health check fails: ", result.err), output)
	}
	if h.failures >= check.Retries && !r.assign.Revision.Spec.Template.Health.GetKeepUnhealthy() {
		cause := fmt.Sprintf("it failed %s in a row: %v", units.Count(h.failures, "health check"), result.err)
		r.stop(c, messages.TaskState_TASK_STATE_FAILED, withOutput(cause, output))
	}
	return interval
}

// shownOutput returns what a reason may have of a check's output. That is nothing while the task has secrets that the
// agent does not know, as after its restart.
func (r *runner) shownOutput(output *outputTail) string {
	h := r.checkup
	if len(r.assign.Secrets) > 0 {
		h.secrets = r.assign.Secrets
	}
	if len(h.secrets) < len(r.assign.Revision.GetSpec().GetTemplate().SecretNames()) {
		return ""
	}
	return output.text(h.secrets)
}

func withOutput(cause, output string) string {
	if output == "" {
		return cause
	}
	return cause + ": " + output
}

// pronounce reports a verdict if it is news. Each report is a write to the registry, so output that varies, as by a
// time in it, is news ever more seldom.
func (r *runner) pronounce(c *kit.Context, verdict messages.Health, cause, output string) {
	h := r.checkup
	switch {
	case verdict != h.verdict || cause != h.cause:
		h.retellPause = firstRetell
	case output == h.output || c.Now().Before(h.retellAt):
		return
	default:
		h.retellPause = min(2*h.retellPause, slowestRetell)
	}
	h.verdict, h.cause, h.output, h.retellAt = verdict, cause, output, c.Now().Add(h.retellPause)
	status := r.amend(r.running)
	status.Health, status.Reason = verdict, withOutput(cause, output)
	c.Send(c.Parent(), status)
}

// healthy reports whether a task is fit for traffic, by this agent's verdict or else by the stored one.
func (r *record) healthy() bool {
	switch {
	case r.status.GetState() != messages.TaskState_TASK_STATE_RUNNING:
		return false
	case r.status.Health != messages.Health_HEALTH_UNSPECIFIED:
		return r.status.Health == messages.Health_HEALTH_HEALTHY
	}
	return r.revision.GetSpec().GetTemplate().GetHealth() == nil || r.task.Health == messages.Health_HEALTH_HEALTHY && r.task.Restarts == r.restarts
}

// misjudged reports whether a server has another verdict on a running task than this agent.
func (r *record) misjudged() bool {
	return r.status.GetHealth() != messages.Health_HEALTH_UNSPECIFIED && r.status.Health != r.task.Health
}
