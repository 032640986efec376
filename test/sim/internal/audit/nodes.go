package audit

import (
	"cmp"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// servers is the name under which the troubles of the control plane are kept.
const servers = "the servers"

// ServersTroubled notes that a server or its store is in trouble, until over is called.
func (a *Audit) ServersTroubled() (over func()) { return a.Troubled(servers) }

// ShuttingDown notes that a node's agent has been interrupted, which lasts until it has Booted.
func (a *Audit) ShuttingDown(name string) { a.shuttingDown[name] = true }

// Booted notes that a node's agent has been started.
func (a *Audit) Booted(name string) {
	for _, r := range a.running {
		if r.machine == name && a.shuttingDown[name] {
			r.interrupted = true
		}
	}
	delete(a.shuttingDown, name)
}

// Copied notes that a copy of a node's agent runs, until over is called.
func (a *Audit) Copied(name string) (over func()) {
	life := &trouble{from: a.Now()}
	a.copies[name] = append(a.copies[name], life)
	return func() { life.to = a.Now() }
}

// copyMayTakeOver reports whether a copy of an agent has waited a whole timeout for the original to return, and so may
// rightly take over the node.
func (a *Audit) copyMayTakeOver(name string) bool {
	return slices.ContainsFunc(a.copies[name], func(life *trouble) bool {
		return cmp.Or(life.to, a.Now())-life.from >= a.NodeTimeout
	})
}

// copyMayMistake reports whether a copy of an agent could wrongly believe that a task, just stored as stopped, never
// started. That is so if no server had seen it start. A lease must hold even then.
func (a *Audit) copyMayMistake(t *task) bool {
	unseen := t.before.GetState() == messages.TaskState_TASK_STATE_ASSIGNED
	if !unseen || t.record.State != stopped || t.spec.Template.Leased {
		return false
	}
	return slices.ContainsFunc(a.copies[t.node.name], func(life *trouble) bool {
		return cmp.Or(life.to, a.Now()) >= t.placedAt
	})
}

// StartedOnCopy is shown a task that the copy of an agent starts. Only a lease keeps that from running twice.
func (a *Audit) StartedOnCopy(id uint64) {
	t := a.tasks[id]
	if t == nil || !t.spec.Template.Leased {
		return
	}
	for _, other := range a.running {
		if t.sameWork(other.task) && other.task.spec.Template.Leased {
			a.Fail(Leases, "a slot with a lease runs twice: %s under a copy of its agent, and %v", t, other)
		}
	}
}

// checkExpiry checks that a lease runs out only after faults that kept the node from a leader for much of the lease's
// length.
func (a *Audit) checkExpiry(r *run) {
	// recovery is what may pass between the end of the trouble and the next renewal: an election, the
	// search for the new leader, and the delay before an actor that failed is restarted.
	const recovery = 11 * time.Second
	a.Seen["leases run out"]++
	from := r.ended - r.task.spec.Template.Stop.Grace.AsDuration() - a.NodeTimeout - time.Second
	troubled := a.machine(r.machine).troubledFor(from, r.ended) + a.machine(servers).troubledFor(from, r.ended)
	if troubled < a.NodeTimeout-recovery {
		a.Fail(Undisturbed, "a lease ran out after only %v of trouble: %v", troubled, r)
	}
}

// reinstated reports whether the current record has made a lost task live again.
func (t *task) reinstated() bool {
	return t.before.GetState() == lost && t.record.State <= running && !t.gone && t.record.Node == t.before.Node
}

func (a *Audit) reinstate(t *task) {
	a.Seen["tasks reinstated"]++
	at, _ := slices.BinarySearchFunc(a.active, t, func(x, y *task) int { return cmp.Compare(x.record.Id, y.record.Id) })
	a.active = slices.Insert(a.active, at, t)
}

// checkReturns judges the tasks of the nodes that the last record has made ready.
func (a *Audit) checkReturns() {
	for _, t := range a.changed {
		if t.reinstated() {
			a.checkReinstated(t)
		}
	}
	for _, r := range a.running {
		if t := r.task; t.ended() && t.node.changed == a.version && t.node.present() {
			t.disowned = true
		}
	}
}

// checkReinstated wants a task to come back only with its node, and only if nothing has taken its place.
func (a *Audit) checkReinstated(t *task) {
	if t.node.changed != a.version {
		a.Fail(Slots, "%s was lost, and is live again although its node has not just returned", t)
	}
	for _, other := range a.tasks {
		sameSlot := other.service == t.service && other.record.Slot == t.record.Slot
		if sameSlot && other.record.Id > t.record.Id && other.placed != 0 {
			a.Fail(Slots, "%s is live again, although %s has taken its place", t, other)
		}
	}
	if t.service.job() && t.current() && t.service.slot(t.record.Slot).succeeded {
		a.Fail(Slots, "%s is live again in a slot that has succeeded", t)
	}
	holders := filter(a.tasksOn(t.node), func(other *task) bool { return other.staying() && other.seated() })
	if excess := roomOn(t.node, holders).overcommitted(t); excess != "" && t.seated() {
		a.Fail(Capacity, "%s is live again, with %s", t, excess)
	}
	a.checkGrants(t)
}

// checkAttempts wants a slot to spend an attempt only in a record that stores a task's own end. So none is
// spent on a task that was stopped or lost, whatever its exit code.
func (a *Audit) checkAttempts(put, deleted *plumbing.Objects) {
	for _, record := range deleted.GetAttempts() {
		delete(a.attempts, [2]uint64{record.Service, record.Slot})
	}
	for _, record := range put.GetAttempts() {
		at := [2]uint64{record.Service, record.Slot}
		spent := record.Runs > a.attempts[at]
		a.attempts[at] = record.Runs
		endedItself := func(t *task) bool {
			concerned := t.record.Service == record.Service && (t.record.Slot == record.Slot || t.spec.Gang)
			return concerned && (t.record.State == failed || t.record.State == succeeded)
		}
		if spent && !slices.ContainsFunc(a.changed, endedItself) {
			a.Fail(Outcomes, "slot %d of service %d has spent an attempt, and no task of it ended by itself",
				record.Slot, record.Service)
		}
	}
}
