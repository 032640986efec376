package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	noVerdict = messages.Health_HEALTH_UNSPECIFIED
	healthy   = messages.Health_HEALTH_HEALTHY
	unhealthy = messages.Health_HEALTH_UNHEALTHY

	// A task that has yet to pass is checked at intervals between these, so that an update need not wait long.
	minStartInterval, maxStartInterval = 20 * time.Millisecond, time.Second
	// unhealthyAfter is how many failures in a row cost a task its traffic. One alone may be a hiccup.
	unhealthyAfter = 2
	// driverSlack is how long after a command's timeout a driver that enforces it gets to answer.
	driverSlack = 6 * time.Second
	// minStall is the shortest delay of a timer that shows the agent itself to have been held up.
	minStall = 100 * time.Millisecond
)

// outputBackoff spaces the reports of a check whose verdict stays the same while its output varies, as by a time in it.
// Each report is a write to the registry.
var outputBackoff = backoff.Policy{First: 2 * time.Second, Cap: 10 * time.Minute}

// health is what a runner knows of its task's health. One that has adopted a task reports nothing until it has a
// verdict, and what the servers have stored stands until then.
type health struct {
	// probe is made once, since a change to it replaces the task.
	probe    probe
	passed   bool
	failures uint32
	// notRun is set while checks cannot be made.
	notRun bool
	// secrets are the task's, once they are known.
	secrets map[string][]byte

	// These are what was last reported. outputReports counts the reports since the verdict or its cause changed.
	verdict       messages.Health
	cause, output string
	reportedAt    time.Time
	outputReports int
}

// checkResult is how one check went. Its error is nil if it passed.
type checkResult struct {
	err error
	// notRun is set if it says nothing of the task.
	notRun bool
	output *outputTail
}

// beginHealthChecks does so once the task is running, if it has a check.
func (r *runner) beginHealthChecks(c *kit.Context) {
	if r.health == nil && r.running != nil && r.template().GetHealth() != nil {
		r.health = &health{probe: probeOf(r.Config, r.assign)}
		r.checkHealth(c)
	}
}

func (r *runner) checkHealth(c *kit.Context) {
	check := r.template().GetHealth()
	if r.stopping || check == nil {
		return
	}
	timeout := check.Timeout.AsDuration()
	timer, able := r.Driver.(builtin.ExecTimer)
	driverTimesIt := able && check.GetCommand() != nil && timer.EnforcesExecTimeout(r.ref)
	deadline := timeout
	if driverTimesIt {
		deadline += driverSlack
	}

	probe, output := r.health.probe, &outputTail{}
	stalls := &stallDetector{step: max(timeout/4, minStall)}
	stalls.start(c)
	c.Do("check", deadline, func(ctx context.Context) error { return probe(ctx, timeout, output) }, func(err error) {
		stalls.stop(c)
		result := checkResult{err: r.takenPort.override(err), output: output}
		silent := errors.Is(err, kit.ErrTimeout)
		timedOut := silent || errors.Is(err, driver.ErrTimedOut)
		switch {
		case silent && driverTimesIt:
			result = checkResult{err: errors.New("its driver does not answer"), notRun: true}
		case timedOut && stalls.stalled:
			result = checkResult{err: errors.New("its agent was held up"), notRun: true}
		case timedOut:
			result.err = fmt.Errorf("no answer within %s", units.Duration(timeout))
		default:
			result.notRun = errors.Is(err, driver.ErrUnavailable) || errors.Is(err, errNotRun)
		}
		if !r.stopping {
			interval := r.applyResult(c, check, result)
			c.After(interval, func() { r.checkHealth(c) })
		}
	})
}

// stallDetector notices if the agent is frozen or starved while a check is out, by timers that fire late. The task may
// then have answered in time, or never been asked.
type stallDetector struct {
	step    time.Duration
	due     time.Time
	timer   *kit.Pending
	stalled bool
}

func (s *stallDetector) start(c *kit.Context) {
	s.due = c.Now().Add(s.step)
	s.timer = c.After(s.step, func() {
		s.stop(c)
		if !s.stalled {
			s.start(c)
		}
	})
}

func (s *stallDetector) stop(c *kit.Context) {
	s.timer.Cancel()
	s.stalled = s.stalled || c.Now().Sub(s.due) > s.step
}

// applyResult reports the verdict that a check leads to, stops a task that has failed too many, and returns the time
// until the next check.
func (r *runner) applyResult(c *kit.Context, check *messages.HealthCheck, result checkResult) time.Duration {
	const starting = messages.Health_HEALTH_STARTING
	h, interval, task := r.health, check.Interval.AsDuration(), r.assign.Task
	age := c.Now().Sub(time.Unix(0, r.running.StartedAt))
	h.passed = h.passed || result.err == nil || task.Health == healthy && task.Restarts == r.restarts
	if result.notRun && !h.notRun {
		c.Log().Warn("cannot run a health check, so the last verdict stands", "error", result.err)
	}
	h.notRun = result.notRun
	switch {
	case result.err == nil:
		h.failures = 0
		r.reportHealth(c, healthy, "", "")
		return interval
	case result.notRun && !h.passed && h.failures == 0 && task.Health != unhealthy:
		r.reportHealth(c, starting, fmt.Sprint("its health check cannot be run: ", result.err), "")
		return min(maxStartInterval, interval)
	case result.notRun:
		return interval
	}

	output := r.shownOutput(result.output)
	if !h.passed && age < check.StartPeriod.AsDuration() {
		r.reportHealth(c, starting, fmt.Sprint("its health check has yet to pass: ", result.err), output)
		return min(max(age/4, minStartInterval), maxStartInterval, interval)
	}
	h.failures++
	if h.failures >= min(unhealthyAfter, check.Retries) {
		r.reportHealth(c, unhealthy, fmt.Sprint("its health check fails: ", result.err), output)
	}
	if h.failures >= check.Retries && !r.template().Health.GetKeepUnhealthy() {
		cause := fmt.Sprintf("it failed %s in a row: %v", units.Count(h.failures, "health check"), result.err)
		r.stop(c, stateFailed, withOutput(cause, output))
	}
	return interval
}

// shownOutput returns what a reason may have of a check's output. That is nothing while the task has secrets that the
// agent does not know, as after its restart.
func (r *runner) shownOutput(output *outputTail) string {
	if len(r.assign.Secrets) > 0 {
		r.health.secrets = r.assign.Secrets
	}
	if len(r.health.secrets) < len(r.template().SecretNames()) {
		return ""
	}
	return output.text(r.health.secrets)
}

func withOutput(cause, output string) string {
	if output == "" {
		return cause
	}
	return cause + ": " + output
}

// reportHealth sends a verdict to the parent, if it differs from the last.
func (r *runner) reportHealth(c *kit.Context, verdict messages.Health, cause, output string) {
	h := r.health
	switch {
	case verdict != h.verdict || cause != h.cause:
		h.outputReports = 0
	case output == h.output || c.Now().Sub(h.reportedAt) < outputBackoff.Exact(h.outputReports):
		return
	default:
		h.outputReports++
	}
	h.verdict, h.cause, h.output = verdict, cause, output
	h.reportedAt = c.Now()
	status := r.annotate(r.running)
	status.Health = verdict
	status.Reason = withOutput(cause, output)
	c.Send(c.Parent(), status)
}

// healthy reports whether a task is fit for traffic, by this agent's verdict or else by the stored one.
func (r *record) healthy() bool {
	switch {
	case r.status.GetState() != stateRunning:
		return false
	case r.status.Health != noVerdict:
		return r.status.Health == healthy
	}
	return r.template().GetHealth() == nil || r.task.Health == healthy && r.task.Restarts == r.restarts
}

// healthDiffers reports whether a server has another verdict on a running task than this agent.
func (r *record) healthDiffers() bool {
	return r.status.GetHealth() != noVerdict && r.status.Health != r.task.Health
}
