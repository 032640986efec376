package audit

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/troupe/troupe/messages"
)

// Unsettled describes something that a healthy cluster has still to do, or returns "" if it has settled.
func (a *Audit) Unsettled() string {
	for _, n := range a.nodes {
		if !n.gone && !n.present() {
			return fmt.Sprintf("node %s is %s", n.name, word(n.record.State))
		}
	}
	for _, r := range a.running {
		if r.task.ended() {
			return fmt.Sprintf("what has ended still runs: %v", r)
		}
	}
	for _, t := range a.active {
		if problem := a.taskUnsettled(t); problem != "" {
			return fmt.Sprintf("%s %s", t, problem)
		}
	}
	for _, s := range a.services {
		if problem := a.serviceUnsettled(s); problem != "" {
			return fmt.Sprintf("%s %s", s, problem)
		}
	}
	return ""
}

// taskUnsettled says why a task cannot stay as it is, or returns "".
func (a *Audit) taskUnsettled(t *task) string {
	s, n := t.service, t.node
	switch last := t.lastRun(); {
	case s.idle() || !slices.Contains(a.slotsOf(s), t.record.Slot):
		return "is not wanted"
	case !t.current() && (s.job() || !a.blocked(s) && !s.paused()):
		return "is of an earlier iteration"
	case n == nil && t.record.Desired == wantHold:
		return "waits out a delay"
	case n == nil:
		return ""
	case t.record.Desired == wantStop:
		return "has not stopped"
	case (t.record.Desired == wantHold) != s.spec.Loaded:
		return "is not held as its service says"
	case !s.spec.Loaded && (last == nil || last.result != "" || t.record.State != running):
		return "is not running, or not known to be"
	case !s.spec.Loaded && !serves(t.record):
		return "passes its check, and is not known to"
	case !s.spec.Loaded && s.job():
		return "has not finished"
	case !s.job() && !t.upToDate() && !a.blocked(s) && !s.paused():
		return "is of an earlier revision"
	case !n.open() || !a.qualifies(s, n, filter(a.tasksOn(n), func(other *task) bool { return other != t })):
		return "breaks a rule"
	case !s.paused() && a.anyTask(func(other *task) bool {
		return other != t && other.live() && other.service == s && other.record.Slot == t.record.Slot
	}):
		return "shares its slot"
	}
	return ""
}

// serviceUnsettled says what a service should have and still lacks, or returns "".
func (a *Audit) serviceUnsettled(s *service) string {
	if s.record.Removed {
		return "has not been purged"
	}
	if a.overdue(s) {
		return "has missed a tick"
	}
	if s.spec.Stopped || s.record.Outcome != 0 {
		return ""
	}
	// A rebalance waits for an update, even for one that is held up.
	if s.record.Rebalancing && !s.paused() && !s.rolling() {
		return "is still rebalancing"
	}
	if s.rolling() && !a.blocked(s) && !a.lacksSecret(s.spec) {
		return "is still updating"
	}
	if lacks, taken := a.unpublished(s); taken {
		return ""
	} else if lacks {
		return "has not been granted its published port"
	}
	live, slots := filter(a.tasksOf(s), (*task).live), a.slotsOf(s)
	vacant := filter(slots, func(slot uint64) bool {
		return !s.finished(slot) && !slices.ContainsFunc(live, func(t *task) bool { return t.record.Slot == slot })
	})
	failures := len(filter(slots, func(slot uint64) bool {
		_, failed := s.marks(slot)
		return failed && !a.failedUpstream(s, slot)
	}))
	gaveUp := s.spec.MaxFailures > 0 && failures >= int(s.spec.MaxFailures)
	done := len(vacant) == 0 && (len(slots) > 0 || !s.global())
	vacant = filter(vacant, func(slot uint64) bool { return !a.awaitsUpstream(s, slot) })
	switch {
	case s.job() && len(live) == 0 && (gaveUp || done):
		return "has nothing left to do, and has not ended"
	case len(vacant) == 0 || gaveUp || a.blocked(s) || a.lacksSecret(s.spec) ||
		s.spec.Concurrency > 0 && len(live) >= int(s.spec.Concurrency):
		return ""
	case s.spec.Gang && len(live) > 0:
		return "is a gang with members missing"
	}
	tasks := a.tasksOf(s)
	if (s.global() || s.mounts()) && s.spec.Concurrency > 0 && len(tasks) >= int(s.spec.Concurrency) {
		// A job's task counts towards its concurrency while it waits for its own node.
		vacant = filter(vacant, func(slot uint64) bool {
			return slices.ContainsFunc(tasks, func(t *task) bool { return t.record.Slot == slot })
		})
	}
	needed := 1
	if s.spec.Gang {
		needed = len(vacant)
	}
	if a.roomFor(s, vacant) >= needed && a.valuesFor(s) >= needed {
		return fmt.Sprintf("has room for its slots %v, and they wait", vacant)
	}
	return ""
}

// blocked reports whether something that the service comes after is not ready.
func (a *Audit) blocked(s *service) bool {
	return slices.ContainsFunc(s.spec.After, func(name string) bool {
		other := a.named(name)
		if other == nil || other.job() {
			return other == nil || other.record.Outcome != messages.ServiceState_SERVICE_STATE_SUCCEEDED
		}
		tasks, slots := a.tasksOf(other), a.slotsOf(other)
		well := filter(tasks, func(t *task) bool { return t.current() && serves(t.record) })
		open := filter(slots, func(slot uint64) bool { return !other.finished(slot) })
		return other.idle() || other.record.Rollout != nil || other.spec.Loaded ||
			len(other.progress.GetFailed()) > 0 || other.global() && len(slots) == 0 ||
			len(well) != len(tasks) || len(well) != len(open)
	})
}

// valuesFor counts the further tasks that a service's pools could serve.
func (a *Audit) valuesFor(s *service) int {
	least := int(^uint(0) >> 1)
	for _, name := range s.spec.Template.Claims {
		holders := filter(a.active, func(t *task) bool {
			return slices.ContainsFunc(t.record.Grants, func(grant *messages.Grant) bool { return grant.Pool == name })
		})
		least = min(least, a.pools[name].size()-len(holders))
	}
	return least
}

// roomFor counts the further tasks of a service that the nodes could take.
func (a *Audit) roomFor(s *service, vacant []uint64) (total int) {
	for _, n := range a.nodes {
		if !n.open() || !slices.ContainsFunc(vacant, func(slot uint64) bool {
			return cmp.Or(a.pinnedNode(s, slot), n) == n
		}) {
			continue
		}
		others := filter(a.tasksOn(n), func(t *task) bool { return !s.outranks(t.service) || a.followed(t.service) })
		if a.qualifies(s, n, others) {
			total += roomOn(n, others).fits(s)
		}
	}
	return total
}

func (a *Audit) followed(s *service) bool {
	return slices.ContainsFunc(a.services, func(other *service) bool {
		return slices.Contains(other.spec.Placement.With, s.record.Name)
	})
}

// qualifies reports whether the rules let a service be on a node beside these tasks.
func (a *Audit) qualifies(s *service, n *node, others []*task) bool {
	for _, name := range s.spec.Placement.With {
		if !slices.ContainsFunc(others, func(t *task) bool { return t.service == a.named(name) }) {
			return false
		}
	}
	return s.admits(n) && !slices.ContainsFunc(others, func(t *task) bool { return s.conflictsWith(t.service) })
}

func (r room) fits(s *service) int {
	const plenty = 1 << 20
	template, count := s.spec.Template, int64(plenty)
	asked := template.Resources
	if asked.CpuMillis > 0 {
		count = min(count, r.cpu/asked.CpuMillis)
	}
	if asked.MemoryBytes > 0 {
		count = min(count, r.memory/asked.MemoryBytes)
	}
	if gpu := asked.DeviceMillis["gpu"]; gpu > 0 {
		var pieces int64
		for _, left := range r.cards {
			pieces += left / min(gpu, wholeDevice)
		}
		count = min(count, pieces/max(gpu/wholeDevice, 1))
	}
	for _, port := range template.Ports {
		if port.Number != 0 {
			count = min(count, int64(1-r.ports[port.Number]))
		}
	}
	if s.conflictsWith(s) {
		count = min(count, 1)
	}
	return int(max(count, 0))
}

// CheckHistory wants a cluster that has settled to keep at most so many records of a slot's tasks.
func (a *Audit) CheckHistory(perSlot int) {
	records := map[[2]uint64]int{}
	most := 0
	for _, t := range a.tasks {
		if at := [2]uint64{t.record.Service, t.record.Slot}; !t.gone {
			records[at]++
			most = max(most, records[at])
		}
	}
	if most > perSlot {
		a.Fail(Bounds, "a slot keeps %d records of tasks, and the bound is %d", most, perSlot)
	}
}

// Services lists the names that are in use.
func (a *Audit) Services() (names []string) {
	for _, s := range a.services {
		if !s.record.Removed {
			names = append(names, s.record.Name)
		}
	}
	return names
}

// Live lists the tasks that are on nodes other than this one.
func (a *Audit) Live(except string) (refs []*messages.TaskRef) {
	for _, t := range a.active {
		if t.live() && t.node.name != except {
			refs = append(refs, &messages.TaskRef{Service: t.record.Service, Slot: t.record.Slot, Id: t.record.Id})
		}
	}
	return refs
}

// PoolSize returns how many values a pool has.
func (a *Audit) PoolSize(name string) int { return a.pools[name].size() }
