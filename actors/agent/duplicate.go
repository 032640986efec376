package agent

import (
	"cmp"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/router"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// An agent cannot be sure that it is the only one with its identity, since its data directory may be a copy. The
// leader refuses a duplicate while the first agent is heard from. This file covers the time in which it is not:
//
//   - An agent that finds none of its node's tasks, and cannot be sure of their end, stays away for one node timeout.
//     The original can come back meanwhile, and keeps the node.
//   - A task with a lease is not started, or reported as ended, while a duplicate could run it under an earlier lease.

const (
	// assumedTimeout is the default node timeout, and stands in for that of a server which does not say.
	assumedTimeout = 15 * time.Second
	// duplicateCheckTime bounds the wait for the driver to report on the node's tasks.
	duplicateCheckTime = time.Second
)

// duplicateCheck is made with the first assignments, and again if a later link brings a task that another agent has
// started. Nothing starts until it is over.
type duplicateCheck struct {
	begun bool
	// unanswered has the tasks on which the driver has yet to report.
	unanswered map[uint64]bool
	deadline   *kit.Pending
	// awayUntil is set if the check found that the agent may be a copy.
	awayUntil time.Time
	// displaced says that another agent may have had the node since the last complete assignments.
	displaced bool

	// These are from the last Welcome.
	timeout         time.Duration
	earlierLeaseEnd time.Time
	restoring       bool
	processChanges  uint64
}

func (d *duplicateCheck) checking() bool { return d.deadline.Waiting() }

// noteWelcome keeps what a server has said. With nil it assumes the worst.
func (d *duplicateCheck) noteWelcome(now time.Time, welcome *plumbing.Welcome) {
	d.timeout = cmp.Or(time.Duration(welcome.GetTimeoutNanos()), assumedTimeout)
	d.restoring = welcome.GetRestoring()
	d.displaced = d.displaced || welcome.GetProcessChanges() != d.processChanges
	d.processChanges = welcome.GetProcessChanges()
	switch {
	case welcome.GetTimeoutNanos() == 0:
		d.earlierLeaseEnd = now.Add(assumedTimeout)
	case welcome.EarlierLeaseNanos != nil && !d.restoring:
		// After a restore the servers wait out the earlier leases themselves.
		d.earlierLeaseEnd = now.Add(time.Duration(*welcome.EarlierLeaseNanos))
	default:
		d.earlierLeaseEnd = time.Time{}
	}
}

// outlivesAgent is false for an actor, which ends with the program that its agent is part of.
func (r *record) outlivesAgent() bool { return r.template().GetActor() == nil }

func (t *tasks) beginDuplicateCheck(c *kit.Context) {
	d := &t.duplicate
	if d.displaced || !d.begun {
		d.displaced = false
		t.noteEarlierLease()
	}
	if d.begun {
		return
	}
	d.deadline.Cancel()
	d.begun = true
	d.unanswered = make(map[uint64]bool)
	for id, r := range t.records.Scan {
		if r.phase == journaled && !r.unassigned && r.status == nil && r.heldLoss == nil {
			d.unanswered[id] = true
		}
	}
	switch {
	case d.restoring:
		// After a restore it is usual that the servers know of tasks which the node has forgotten.
	case t.anyRecord((*record).live):
		// A task that runs here shows that this agent is the original.
	case len(d.unanswered) == 0:
		t.endDuplicateCheck(c)
	default:
		d.deadline = c.After(duplicateCheckTime, func() { t.endDuplicateCheck(c) })
	}
}

// noteEarlierLease marks the tasks that a duplicate may have been sent too, and have started.
func (t *tasks) noteEarlierLease() {
	for _, r := range t.records.Scan {
		if r.phase == unwritten && r.outlivesAgent() && r.task.Desired != messages.DesiredState_DESIRED_STATE_HOLD {
			r.leaseEnd = t.duplicate.earlierLeaseEnd
		}
	}
}

// continueDuplicateCheck notes that the driver has reported on a task.
func (t *tasks) continueDuplicateCheck(c *kit.Context, r *record) {
	delete(t.duplicate.unanswered, r.task.Id)
	if t.duplicate.checking() && (len(t.duplicate.unanswered) == 0 || r.live()) {
		t.endDuplicateCheck(c)
	}
}

func (t *tasks) endDuplicateCheck(c *kit.Context) {
	d := &t.duplicate
	d.deadline.Cancel()
	d.unanswered = nil
	startedElsewhere := func(r *record) bool {
		return r.heldLoss.GetMayStillRun() && !r.unassigned && !t.ofPresentInstance(r)
	}
	if t.anyRecord(startedElsewhere) && !t.anyRecord((*record).live) {
		c.Log().Warn("the node's tasks are not here, so this data directory may be a copy: "+
			"waiting for the agent that has them to return", "for", d.timeout.String())
		for _, r := range t.records.Scan {
			r.confirmed = false
		}
		d.awayUntil = c.Now().Add(d.timeout)
		t.stayAway(c)
	}
	t.recheck = true
	t.flush(c)
}

// stayAway drops the link until awayUntil, and so leaves the node to the original agent.
func (t *tasks) stayAway(c *kit.Context) {
	t.synced = false
	pause := t.duplicate.awayUntil.Sub(c.Now())
	c.Send(t.Link, &plumbing.Disconnect{Reason: "it may be a copy", PauseNanos: int64(pause)})
}

// ofPresentInstance reports whether the journal names the driver's present instance for a task.
func (t *tasks) ofPresentInstance(r *record) bool {
	return isPresentInstance(t.Driver, r.driverInstance, r.template())
}

// isPresentInstance reports whether a driver would start a task whose launch names an instance.
func isPresentInstance(d driver.Driver, instance string, template *messages.TaskTemplate) bool {
	if several, ok := d.(*router.Router); ok {
		return several.IsPresent(instance, template.Driver())
	}
	return instance == d.Instance()
}

// mayRunElsewhere reports whether a status calls a task lost that may be running under another keeper. To a driver, a
// copy on another machine can look like a reboot, so for a leased task it is enough that this agent never saw it.
func (r *record) mayRunElsewhere(status *messages.TaskStatus) bool {
	unseen := r.leased() && r.outlivesAgent() && !r.sawRunning && !r.startedHere
	return status.State == stateLost && (status.MayStillRun || unseen)
}

// reportLoss reports the loss that was held back, once a replacement of the task can do no harm.
func (t *tasks) reportLoss(c *kit.Context, r *record) {
	r.leaseWait.Cancel()
	if !r.unassigned {
		if !t.synced || t.duplicate.checking() {
			return
		}
		if t.duplicate.earlierLeaseEnd.After(r.leaseEnd) {
			r.leaseEnd = t.duplicate.earlierLeaseEnd
		}
		reason := t.awaitEarlierLease(c, r)
		if reason != "" {
			return
		}
	}
	status := r.heldLoss
	r.heldLoss = nil
	t.accept(c, r, status)
}

// awaitEarlierLease returns a reason while a duplicate could be running a task, and has the task advanced after that.
func (t *tasks) awaitEarlierLease(c *kit.Context, r *record) string {
	if r.leaseEnd.IsZero() || !r.leased() {
		return ""
	}
	grace := r.template().GetStop().GetGrace().AsDuration()
	left := r.leaseEnd.Add(grace + registry.LeaseMargin).Sub(c.Now())
	if left <= 0 {
		return ""
	}
	r.leaseWait.Cancel()
	r.leaseWait = c.After(left, func() { t.resume(c, r) })
	return "waits until the lease that its node held before its agent started has run out"
}
