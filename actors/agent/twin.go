package agent

import (
	"cmp"
	"slices"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/router"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// An agent cannot be sure that it is the only one with its identity, since its data directory may be a copy. The
// leader refuses a twin while the first agent is heard from. This file covers the time in which it is not:
//
//   - An agent that finds none of its node's tasks, and cannot vouch for their end, leaves for one node timeout.
//     The original can come back meanwhile, and keeps the node.
//   - A task with a lease is not started, or reported as ended, while a twin could run it under an earlier lease.

const (
	// assumedTimeout is the default node timeout, and stands in for that of a server which does not say.
	assumedTimeout = 15 * time.Second
	// twinCheckTime bounds the wait for the driver's word on the node's tasks.
	twinCheckTime = time.Second
)

// twinCheck is made with the first assignments, and again if a later link brings a task that another agent has
// started. Nothing starts until it is over.
type twinCheck struct {
	begun bool
	// unanswered has the tasks of which the driver has yet to say anything.
	unanswered map[uint64]bool
	deadline   *kit.Pending
	// awayUntil is set if the check found that the agent may be a copy.
	awayUntil time.Time

	// These are from the last Welcome.
	timeout         time.Duration
	earlierLeaseEnd time.Time
	restoring       bool
}

func (w *twinCheck) checking() bool { return w.deadline.Waiting() }

// welcomed takes in what a server has said, which is nothing if welcome is nil.
func (w *twinCheck) welcomed(now time.Time, welcome *plumbing.Welcome) {
	w.timeout = cmp.Or(time.Duration(welcome.GetTimeoutNanos()), assumedTimeout)
	w.restoring = welcome.GetRestoring()
	switch {
	case welcome.GetTimeoutNanos() == 0:
		w.earlierLeaseEnd = now.Add(assumedTimeout)
	case welcome.EarlierLeaseNanos != nil && !w.restoring:
		// After a restore the servers wait out the earlier leases themselves.
		w.earlierLeaseEnd = now.Add(time.Duration(*welcome.EarlierLeaseNanos))
	default:
		w.earlierLeaseEnd = time.Time{}
	}
}

func (r *record) running() bool { return r.status != nil && !r.ended() }

// outlivesAgent is false for an actor, which ends with the program that its agent is part of.
func (r *record) outlivesAgent() bool { return r.revision.GetSpec().GetTemplate().GetActor() == nil }

func (t *tasks) beginTwinCheck(c *kit.Context) {
	w := &t.twin
	if w.begun {
		return
	}
	w.deadline.Cancel()
	w.begun, w.unanswered = true, make(map[uint64]bool)
	records := t.records.Values()
	for _, r := range records {
		switch {
		case r.phase == unwritten && r.outlivesAgent() && r.task.Desired != messages.DesiredState_DESIRED_STATE_HOLD:
			// A twin may have been sent the task too, and have started it.
			r.leaseEnd = w.earlierLeaseEnd
		case r.phase == journaled && !r.dismissed && r.status == nil && r.unsure == nil:
			w.unanswered[r.task.Id] = true
		}
	}
	// After a restore it is usual that the servers know of tasks which the node has forgotten.
	if w.restoring || slices.ContainsFunc(records, (*record).running) {
		return
	}
	if len(w.unanswered) == 0 {
		t.endTwinCheck(c)
		return
	}
	w.deadline = c.After(twinCheckTime, func() { t.endTwinCheck(c) })
}

// continueTwinCheck takes in that the driver has spoken of a task. One that runs here shows that this is the original.
func (t *tasks) continueTwinCheck(c *kit.Context, r *record) {
	if !t.twin.checking() {
		return
	}
	delete(t.twin.unanswered, r.task.Id)
	if len(t.twin.unanswered) == 0 || r.running() {
		t.endTwinCheck(c)
	}
}

func (t *tasks) endTwinCheck(c *kit.Context) {
	t.twin.deadline.Cancel()
	t.twin.unanswered = nil
	records := t.records.Values()
	if slices.ContainsFunc(records, t.seemsElsewhere) && !slices.ContainsFunc(records, (*record).running) {
		c.Log().Warn("the node's tasks are not here, so this data directory may be a copy: "+
			"waiting for the agent that has them to return", "for", t.twin.timeout.String())
		for _, r := range records {
			r.confirmed = false
		}
		t.twin.awayUntil = c.Now().Add(t.twin.timeout)
		t.staysAway(c)
	}
	t.recheck = true
	t.flush(c)
}

// seemsElsewhere reports whether a task seems to have been started under another keeper.
func (t *tasks) seemsElsewhere(r *record) bool {
	return r.unsure.GetMayStillRun() && !r.dismissed && !t.ofPresentInstance(r)
}

// ofPresentInstance reports whether the journal names the driver's present instance for a task.
func (t *tasks) ofPresentInstance(r *record) bool {
	if several, ok := t.Driver.(*router.Router); ok {
		return several.IsPresent(r.instance, r.revision.GetSpec().GetTemplate().Driver())
	}
	return r.instance == t.Driver.Instance()
}

// staysAway reports whether the agent still leaves its node to a twin, and if so drops the link.
func (t *tasks) staysAway(c *kit.Context) bool {
	if !c.Now().Before(t.twin.awayUntil) {
		return false
	}
	t.synced = false
	c.Send(t.Link, &plumbing.Disconnect{Reason: "it may be a copy", PauseNanos: int64(t.twin.awayUntil.Sub(c.Now()))})
	return true
}

// isUnsure reports whether a status calls a task lost that may be running under another keeper. To a driver, a
// copy on another machine can look like a reboot, so for a lease it is enough that this agent never saw the task.
func (r *record) isUnsure(status *messages.TaskStatus) bool {
	if status.State != messages.TaskState_TASK_STATE_LOST {
		return false
	}
	return status.MayStillRun || r.leased() && r.outlivesAgent() && !r.sawRunning && !r.entered
}

// reportUnsure reports a task as lost once its replacement can do no harm.
func (t *tasks) reportUnsure(c *kit.Context, r *record) {
	r.pause.Cancel()
	if !r.dismissed {
		if !t.synced || t.twin.checking() {
			return
		}
		if t.twin.earlierLeaseEnd.After(r.leaseEnd) {
			r.leaseEnd = t.twin.earlierLeaseEnd
		}
		if t.leaseInTheWay(c, r) != "" {
			return
		}
	}
	status := r.unsure
	r.unsure = nil
	t.accept(c, r, status)
}

// leaseInTheWay gives a reason while a twin could be running a task, and has the task advanced once that is over.
func (t *tasks) leaseInTheWay(c *kit.Context, r *record) string {
	if r.leaseEnd.IsZero() || !r.leased() {
		return ""
	}
	grace := r.revision.Spec.Template.GetStop().GetGrace().AsDuration()
	left := r.leaseEnd.Add(grace + registry.LeaseMargin).Sub(c.Now())
	if left <= 0 {
		return ""
	}
	r.pause.Cancel()
	r.pause = c.After(left, func() { t.resume(c, r) })
	return "waits until the lease that its node held before its agent started has run out"
}

// resume advances a task after a wait, unless it has been forgotten meanwhile.
func (t *tasks) resume(c *kit.Context, r *record) {
	if current, _ := t.records.Get(r.task.Id); current == r {
		t.advance(c, r)
		t.flush(c)
	}
}
