package audit

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/messages"
)

const wholeDevice = 1000

// room is the capacity that some tasks leave free on a node. The workloads use only one kind of device.
type room struct {
	cpu, memory int64
	cards       []int64
	ports       map[uint32]int
}

func roomOn(n *node, tasks []*task) room {
	offer := n.record.Resources
	r := room{
		cpu: offer.GetCpuMillis(), memory: offer.GetMemoryBytes(), ports: map[uint32]int{},
		cards: slices.Repeat([]int64{wholeDevice}, int(offer.GetDeviceMillis()["gpu"]/wholeDevice)),
	}
	for _, t := range tasks {
		asked := t.spec.Template.Resources
		r.cpu, r.memory = r.cpu-asked.CpuMillis, r.memory-asked.MemoryBytes
		for _, device := range t.record.Devices {
			r.cards[device.Index] -= device.Millis
		}
		for _, port := range t.record.Ports {
			r.ports[port.Number]++
		}
	}
	return r
}

// overcommitted names a resource that the task holds and that the node has too little of, or returns "".
func (r room) overcommitted(t *task) string {
	asked := t.spec.Template.Resources
	switch {
	case asked.CpuMillis > 0 && r.cpu < 0:
		return fmt.Sprintf("%d thousandths of a CPU too many", -r.cpu)
	case asked.MemoryBytes > 0 && r.memory < 0:
		return fmt.Sprintf("%d bytes too many", -r.memory)
	}
	for _, device := range t.record.Devices {
		if r.cards[device.Index] < 0 {
			return fmt.Sprintf("more than all of gpu %d", device.Index)
		}
	}
	for _, port := range t.record.Ports {
		if r.ports[port.Number] > 1 {
			return fmt.Sprintf("port %d twice", port.Number)
		}
	}
	return ""
}

func (a *Audit) checkPlacement(t *task) {
	if t.node == nil {
		return
	}
	placed, released := t.before.GetNode() == 0, !t.released && t.record.Desired == wantRun
	if placed {
		t.placed, t.placedAt = a.version, a.Now()
		a.Seen["placements"]++
		a.checkVolume(t)
		if a.anyTask(func(other *task) bool {
			return t.waitsFor(other) && t.sameWork(other) &&
				(other.service != t.service || other.record.Slot != t.record.Slot)
		}) {
			a.Seen["leased duplicates awaited"]++
		}
	}
	if released {
		t.released = true
		a.checkRelease(t)
	}
	if !t.staying() {
		return
	}
	// A task that inherits the place of its slot's previous task is not a new placement.
	inherits := t.before == nil &&
		slices.ContainsFunc(t.record.Handover.GetVictims(), func(ref *messages.TaskRef) bool {
			return a.tasks[ref.Id].node == t.node && a.tasks[ref.Id].service == t.service && ref.Slot == t.record.Slot
		})
	if grown := t.record.CpuMillis > t.before.GetCpuMillis() && !inherits; grown || placed && !inherits {
		a.checkRoom(t)
	}
	if len(t.record.Grants) > len(t.before.GetGrants()) {
		a.checkGrants(t)
	}
	if placed && !inherits {
		a.checkShape(t)
		a.checkRules(t)
		a.checkOrder(t)
	}
}

// checkRoom checks a node's capacity twice, so that a victim and its successor are never counted together. The tasks
// that may be running must fit, and so must those that are to stay.
func (a *Audit) checkRoom(t *task) {
	if t.node.changed == a.version || !t.seated() {
		return
	}
	there := filter(a.tasksOn(t.node), (*task).seated)
	sets := [][]*task{filter(there, (*task).staying)}
	if t.released {
		sets = append(sets, filter(there, func(other *task) bool { return other.released }))
	}
	for _, set := range sets {
		if excess := roomOn(t.node, set).overcommitted(t); excess != "" {
			a.Fail(Capacity, "%s is granted %s, among %v", t, excess, set)
		}
	}
}

func (a *Audit) checkGrants(t *task) {
	a.Seen["grants"]++
	for _, grant := range t.record.Grants {
		held := 0
		for _, other := range a.active {
			for _, theirs := range other.record.Grants {
				if theirs.Pool != grant.Pool {
					continue
				}
				held++
				if other != t && theirs.Value == grant.Value {
					a.Fail(Capacity, "%s and %s both hold %s of pool %s", t, other, grant.Value, grant.Pool)
				}
			}
		}
		if p := a.pools[grant.Pool]; t.before.GetNode() == 0 && p.changed != a.version && held > p.size() {
			a.Fail(Capacity, "with %s, %d hold a value of pool %s, which has %d", t, held, grant.Pool, p.size())
		}
	}
}

// checkShape wants a task to have all that it asked for.
func (a *Audit) checkShape(t *task) {
	template, granted := t.spec.Template, int64(0)
	for _, device := range t.record.Devices {
		granted += device.Millis
	}
	claimed := len(t.record.Grants) == len(template.Claims) || len(t.record.Handover.GetVictims()) > 0
	if granted != template.Resources.DeviceMillis["gpu"] || len(t.record.Ports) != len(template.Ports) || !claimed {
		a.Fail(Capacity, "%s lacks something that it asked for: %v", t, t.record)
	}
	if s := t.service; t.spec.Gang && s.changed != a.version {
		a.Seen["gang members placed"]++
		together := filter(a.tasksOf(s), func(member *task) bool {
			return member.changed == a.version && member.live() && member.before.GetNode() == 0
		})
		if size := len(a.slotsOf(s)); len(together) != size && !a.endedNow(s) {
			a.Fail(Gangs, "%d of the %d of gang %s were placed", len(together), size, s)
		}
	}
}

// endedNow reports whether the last record ended a task of the service.
func (a *Audit) endedNow(s *service) bool {
	return slices.ContainsFunc(a.changed, func(t *task) bool { return t.service == s && t.ended() })
}

func (a *Audit) checkRules(t *task) {
	s, n := t.service, t.node
	if s.changed == a.version || n.changed == a.version {
		return
	}
	if !n.open() || !s.admits(n) || s.global() && t.record.Slot != n.id {
		a.Fail(Rules, "%s was placed there, although the node is closed to it", t)
	}
	for _, name := range s.spec.Placement.With {
		a.Seen["followers placed"]++
		partner := find(a.services, func(other *service) bool {
			return other.record.Name == name && other.changed == a.version
		})
		if partner == nil && !a.hosts(n, name) && !a.endedNow(a.named(name)) {
			a.Fail(Rules, "%s was placed without %s", t, name)
		}
	}
	for _, other := range a.tasksOn(n) {
		waited := other.record.Desired == wantStop && !t.released
		if other != t && s.conflictsWith(other.service) && other.service.changed != a.version && !waited &&
			!other.service.record.Removed {
			a.Fail(Rules, "%s was placed beside %s, and they conflict", t, other)
		}
	}
}

func (a *Audit) hosts(n *node, name string) bool {
	partner := a.named(name)
	return slices.ContainsFunc(a.active, func(t *task) bool { return t.node == n && t.service == partner })
}

// checkOrder checks that each service in a task's `after` has been ready at some time. The vote comes before the
// placement, so that service need not be ready now.
func (a *Audit) checkOrder(t *task) {
	for _, name := range t.spec.After {
		a.Seen["placements after another"]++
		if !a.worked[name] && t.service.changed != a.version {
			a.Fail(Rules, "%s was placed before %s had ever been ready", t, name)
		}
	}
}

// checkRelease judges the moment from which a task's node may start it.
func (a *Audit) checkRelease(t *task) {
	s := t.service
	if s.changed == a.version {
		t.limit = 0
		return
	}
	if s.spec.Loaded || s.idle() && t.before.GetNode() == 0 {
		a.Fail(Rules, "%s may start, although its service is loaded or stopped", t)
	}
	t.limit = s.spec.Concurrency
	others := filter(a.tasksOf(s), func(other *task) bool { return other.released && other.seated() })
	if t.limit > 0 && len(others) > int(t.limit) {
		a.Fail(Concurrency, "%s has a concurrency of %d, and these may run: %v", s, t.limit, others)
	}
}
