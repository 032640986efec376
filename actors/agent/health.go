package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	// A task that has yet to pass is checked sooner than its interval says, so that an update waits no longer than it must.
	firstCheck, slowestEagerCheck = 20 * time.Millisecond, time.Second
	// doubtAfter is the failures in a row that cost a task its traffic. One alone may be a hiccup.
	doubtAfter = 2
)

// checkup is what a runner knows of its task's health. One that has adopted a task says nothing until it
// has a verdict, and what the servers have stored stands until then.
type checkup struct {
	// probe lasts as long as the task, since another replaces it.
	probe    func(context.Context) error
	verdict  messages.Health
	reason   string
	passed   bool
	failures uint32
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
	c.Do("check", timeout, r.checkup.probe, func(err error) {
		if errors.Is(err, kit.ErrTimeout) {
			err = fmt.Errorf("no answer within %s", units.Duration(timeout))
		}
		if !r.stopping {
			c.After(r.judge(c, check, err), func() { r.checkHealth(c) })
		}
	})
}

// judge takes in the result of a check, and returns the time until the next.
func (r *runner) judge(c *kit.Context, check *messages.HealthCheck, err error) time.Duration {
	h, interval, task := r.checkup, check.Interval.AsDuration(), r.assign.Task
	age := c.Now().Sub(time.Unix(0, r.running.StartedAt))
	h.passed = h.passed || err == nil || task.Health == messages.Health_HEALTH_HEALTHY && task.Restarts == r.restarts
	switch {
	case err == nil:
		h.failures = 0
		r.pronounce(c, messages.Health_HEALTH_HEALTHY, "")
		return interval
	case !h.passed && age < check.StartPeriod.AsDuration():
		r.pronounce(c, messages.Health_HEALTH_STARTING, fmt.Sprint("its health check has yet to pass: ", err))
		return min(max(age/4, firstCheck), slowestEagerCheck, interval)
	}
	if h.failures++; h.failures >= min(doubtAfter, check.Retries) {
		r.pronounce(c, messages.Health_HEALTH_UNHEALTHY, fmt.Sprint("its health check fails: ", err))
	}
	if h.failures >= check.Retries {
		r.stop(c, messages.TaskState_TASK_STATE_FAILED, fmt.Sprintf("it failed %s in a row: %v", units.Count(uint64(h.failures), "health check"), err))
	}
	return interval
}

func (r *runner) pronounce(c *kit.Context, verdict messages.Health, reason string) {
	if h := r.checkup; verdict != h.verdict || reason != h.reason {
		h.verdict, h.reason = verdict, reason
		status := r.amend(r.running)
		status.Health, status.Reason = verdict, reason
		c.Send(c.Parent(), status)
	}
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
