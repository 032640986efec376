package audit

import "github.com/troupe/troupe/messages"

// checkups is what a run's health checks really gave.
type checkups struct {
	passed bool
	// failing counts the failures since the last pass, and worst is the most that it has been.
	failing, worst uint32
}

// Probed is shown the result of each health check.
func (a *Audit) Probed(task uint64, passed bool) {
	r := find(a.running, func(r *run) bool { return r.task.record.Id == task })
	switch {
	case r == nil:
	case passed:
		r.passed, r.failing = true, 0
	default:
		r.failing++
		r.worst = max(r.worst, r.failing)
	}
}

// sick reports whether an agent had cause to give up on a run's health. A check times out under an agent that is frozen.
func (a *Audit) sick(r *run) bool {
	check := r.task.spec.Template.Health
	return check != nil && (r.worst >= check.Retries || a.machine(r.machine).troubledFor(r.began, a.Now()) >= check.Timeout.AsDuration())
}

// checkHealth lets a task with a check serve only once the run that its record is about has passed one.
func (a *Audit) checkHealth(t *task) {
	if t.spec.Template.Health == nil || !serves(t.record) {
		return
	}
	a.Seen["tasks healthy"]++
	if r := t.reported(); r == nil || !r.passed || t.record.Health != messages.Health_HEALTH_HEALTHY {
		a.Fail(Availability, "%s is stored as fit to serve, and has passed no check: %v", t, r)
	}
}
