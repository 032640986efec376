package audit

import (
	"time"

	"github.com/troupe/troupe/messages"
)

// healthResults is what a run's health checks really returned.
type healthResults struct {
	passed bool
	// failing counts the failures since the last pass that the agent must have heard of. worst is the highest that
	// count has been.
	failing, worst uint32
	// passedAt is when the last check was made, if it passed.
	passedAt time.Duration
}

// Probed is shown the result of each health check that ran.
func (a *Audit) Probed(task uint64, passed bool) {
	r := find(a.running, func(r *run) bool { return r.task.record.Id == task })
	if r == nil {
		return
	}
	// An agent that was frozen for the check's whole timeout has given up on the answer.
	timeout := r.task.spec.Template.Health.GetTimeout().AsDuration()
	if r.passedAt != 0 && a.machine(r.machine).troubledFor(r.passedAt, a.Now()) < timeout {
		r.failing = 0
	}
	if passed {
		r.passed, r.passedAt = true, a.Now()
		return
	}
	r.failing, r.passedAt = r.failing+1, 0
	r.worst = max(r.worst, r.failing)
	if check := r.task.spec.Template.Health; check.GetKeepUnhealthy() && r.failing > check.Retries {
		a.Seen["sick runs kept"]++
	}
}

// sick reports whether an agent had cause to give up on a run's health: enough checks in a row ran, and failed.
// Whatever kept a check from running is no cause.
func (a *Audit) sick(r *run) bool {
	check := r.task.spec.Template.Health
	return check != nil && !check.KeepUnhealthy && r.worst >= check.Retries
}

// checkHealth checks that a task with a health check serves only after its reported run has passed that check.
func (a *Audit) checkHealth(t *task) {
	if t.spec.Template.Health == nil || !serves(t.record) {
		return
	}
	a.Seen["tasks healthy"]++
	if r := t.reported(); r == nil || !r.passed || t.record.Health != messages.Health_HEALTH_HEALTHY {
		a.Fail(Availability, "%s is stored as fit to serve, and has passed no check: %v", t, r)
	}
}
