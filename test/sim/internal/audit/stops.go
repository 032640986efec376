package audit

import (
	"slices"
	"time"
)

// machine is what has really happened to a node.
type machine struct {
	troubles []*trouble
	// These are zero until it first happens.
	rebooted, jumped time.Duration
}

// trouble is a period in which a node may have been unable to reach the servers. Its end is zero while it lasts.
type trouble struct{ from, to time.Duration }

func (a *Audit) machine(name string) *machine {
	if a.machines[name] == nil {
		a.machines[name] = &machine{}
	}
	return a.machines[name]
}

// Troubled notes that a node's agent is down, frozen, slow or cut off, until over is called.
func (a *Audit) Troubled(name string) (over func()) {
	m, t := a.machine(name), &trouble{from: a.Now()}
	m.troubles = append(m.troubles, t)
	return func() { t.to = a.Now() }
}

// Rebooted notes that a node has lost its processes and all memory of them.
func (a *Audit) Rebooted(name string) { a.machine(name).rebooted = a.Now() }

// ClockJumped notes that a node's wall clock has been set.
func (a *Audit) ClockJumped(name string) { a.machine(name).jumped = a.Now() }

func (m *machine) rebootedSince(at time.Duration) bool { return m.rebooted >= at }
func (m *machine) jumpedSince(at time.Duration) bool   { return m.jumped >= at }

func (a *Audit) anyClockJumped() bool {
	for _, m := range a.machines {
		if m.jumped != 0 {
			return true
		}
	}
	return false
}

// troubledFor adds up the machine's troubles between two times.
func (m *machine) troubledFor(from, to time.Duration) (total time.Duration) {
	for _, t := range m.troubles {
		end := to
		if t.to != 0 {
			end = min(t.to, to)
		}
		total += max(end-max(t.from, from), 0)
	}
	return total
}

// checkUnreachable checks that a node is marked unreachable only for a fault of its own, and not for one of the servers
// or their store.
func (a *Audit) checkUnreachable(n *node) {
	const (
		// lateness is how long the store may delay the write that marks the node.
		lateness = 20 * time.Second
		// findingTime is what an agent may need to give up on one server, and find another.
		findingTime = 8 * time.Second
	)
	a.Seen["nodes unreachable"]++
	now := a.Now()
	if led := now - a.termBegan; led < a.NodeTimeout {
		a.Fail(Undisturbed, "%s is called unreachable by a server that has led for only %v", n.name, led)
	}
	if own := a.machine(n.name).troubledFor(now-a.NodeTimeout-lateness, now); own < a.NodeTimeout-findingTime {
		a.Fail(Undisturbed, "%s is called unreachable, though it has been in trouble for only %v", n.name, own)
	}
}

// checkStop wants a cause for every task that is told to stop.
func (a *Audit) checkStop(t *task) {
	if t.record.Desired != wantStop || t.before.GetDesired() == wantStop {
		return
	}
	if cause := a.causeToStop(t); cause != "" {
		a.Seen["stops: "+cause]++
	} else if !t.upToDate() || t.node.record.DrainDeadline != 0 {
		a.Fail(Availability, "%s is told to stop, and leaves its slot unserved: %q", t, t.record.Reason)
	} else {
		a.Fail(Undisturbed, "%s is told to stop without cause: %q", t, t.record.Reason)
	}
}

func (a *Audit) causeToStop(t *task) string {
	s, n := t.service, t.node
	for _, ref := range t.record.Handover.GetSuccessors() {
		switch successor := a.tasks[ref.Id].service; {
		case successor != s && successor.outranks(s):
			return "preempted"
		case slices.Contains(successor.spec.Placement.Replaces, s.record.Name) && a.movedNow(t):
			return "replaced"
		}
	}
	// A task that alone serves its slot may be stopped only for something that is wrong with the task itself.
	expendable := !s.rolls() || !serves(t.before) || !serves(t.record)
	switch {
	case s.changed == a.version || s.idle() || s.spec.Loaded || expendable && !t.upToDate():
		return "its service changed"
	case s.spec.Concurrency > 0 && !t.released && t.placed <= s.changed:
		return "it was held when its job changed"
	case s.spec.Concurrency > 0 && t.born <= s.changed && s.changed <= t.placed:
		return "it was called off as it was placed"
	case n.changed == a.version || expendable && n.record.DrainDeadline != 0:
		return "drained"
	case !s.admits(n):
		return "constraints"
	case !slices.Contains(a.slotsOf(s), t.record.Slot) && (!s.global() || n.open()) || s.finished(t.record.Slot):
		return "its slot has gone"
	case expendable && t.before.GetHandover().GetPredecessor() != nil:
		return "it did not take over"
	case expendable && a.anyTask(func(other *task) bool {
		return other != t && other.service == s && other.record.Slot == t.record.Slot
	}):
		return "moved"
	case s.spec.Gang && a.anyTask(func(other *task) bool {
		return other != t && other.service == s && !other.staying()
	}):
		return "its gang broke"
	case slices.ContainsFunc(s.spec.Placement.With, func(name string) bool {
		return !a.hosts(n, name) || a.placedNow(n, name)
	}):
		return "with"
	case a.anyTask(func(other *task) bool { return other != t && other.node == n && a.evicts(other, t) }):
		return "conflicts"
	}
	return a.handedOver(t)
}

// anyTask looks among the tasks that have not ended, and those that the last record ended.
func (a *Audit) anyTask(wanted func(*task) bool) bool {
	return slices.ContainsFunc(a.active, wanted) || slices.ContainsFunc(a.changed, wanted)
}

func (a *Audit) movedNow(old *task) bool {
	return slices.ContainsFunc(a.changed, func(t *task) bool {
		return t.service == old.service && t.record.Slot == old.record.Slot && t.before == nil && t.node != nil
	})
}

func (a *Audit) placedNow(n *node, name string) bool {
	return slices.ContainsFunc(a.changed, func(t *task) bool {
		return t.node == n && t.service.record.Name == name && t.before.GetNode() == 0
	})
}

// evicts reports whether one task forces another off their node.
func (a *Audit) evicts(winner, loser *task) bool {
	ours, theirs := winner.service.spec.Priority, loser.service.spec.Priority
	return winner.service.changed == a.version ||
		winner.service.conflictsWith(loser.service) &&
			(ours > theirs || ours == theirs && winner.record.Id < loser.record.Id)
}
