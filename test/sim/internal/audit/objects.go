package audit

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// A record holds the net effect of several operations. So where a record changes both a task and what
// the task is judged by, their order is unknown, and each object notes the version that last changed it.

type service struct {
	record *plumbing.Service
	// reran is the version that began the service's current iteration, if that is not its first.
	changed, reran uint64
	// concluded is the version that last changed its outcome.
	concluded uint64
	spec      *messages.ServiceSpec
	revisions map[uint32]*messages.ServiceSpec
	items     []string
	progress  *plumbing.ProgressPage
	// slots is the audit's own account of the present iteration.
	slots map[uint64]*slot
	// results are those that the registry has, by slot.
	results map[uint64]*messages.SlotResult
	// unproven is set if its last update had no revision to go back to.
	unproven bool
	ticked   time.Time
}

type slot struct {
	succeeded bool
	// task is the last that succeeded. pipelines.go explains sources.
	task    *task
	sources string
	// failures counts the runs that spent an attempt. recent counts those since the attempts were last reset.
	failures, recent uint32
}

func (s *service) String() string { return s.record.Name }

func (s *service) job() bool {
	return s.spec.Mode == messages.Mode_MODE_JOB || s.spec.Mode == messages.Mode_MODE_GLOBAL_JOB
}

func (s *service) global() bool {
	return s.spec.Mode == messages.Mode_MODE_GLOBAL || s.spec.Mode == messages.Mode_MODE_GLOBAL_JOB
}

func (s *service) idle() bool { return s.record.Removed || s.spec.Stopped }

func (s *service) slot(number uint64) *slot {
	if s.slots[number] == nil {
		s.slots[number] = &slot{}
	}
	return s.slots[number]
}

// marks returns whether the registry has marked a slot as succeeded or failed. The workloads' slots all fit in one
// page.
func (s *service) marks(slot uint64) (succeeded, failed bool) {
	has := func(words []uint64) bool { return slot/64 < uint64(len(words)) && words[slot/64]>>(slot%64)&1 == 1 }
	return has(s.progress.GetSucceeded()), has(s.progress.GetFailed())
}

func (s *service) finished(slot uint64) bool {
	succeeded, failed := s.marks(slot)
	return succeeded || failed
}

func (s *service) declaresConflict(other *service) bool {
	return slices.ContainsFunc(s.spec.Placement.Conflicts, func(pattern string) bool {
		matched, _ := path.Match(pattern, other.record.Name)
		return matched
	})
}

func (s *service) conflictsWith(other *service) bool {
	return s.declaresConflict(other) || other.declaresConflict(s)
}

func (s *service) outranks(other *service) bool {
	const gap = 10
	return s.spec.Preempt && s.spec.Priority >= other.spec.Priority+gap
}

// admits reports whether a node meets the service's constraints.
func (s *service) admits(n *node) bool {
	rules := s.spec.Placement
	for _, constraint := range rules.Constraints {
		value, has := n.labels[strings.TrimPrefix(constraint.Key, "labels.")]
		if constraint.Key == "node.name" {
			value, has = n.name, true
		}
		if (has && slices.Contains(constraint.Values, value)) == constraint.Negated {
			return false
		}
	}
	return rules.Node == "" || rules.Node == n.name
}

type node struct {
	id      uint64
	name    string
	record  *plumbing.Node
	changed uint64
	labels  map[string]string
	mostCPU int64
	// overdrained is the last version at which the node was draining past its deadline. That may be the version that
	// resumed it.
	overdrained uint64
	gone        bool
}

func (n *node) set(record *plumbing.Node) {
	n.record, n.labels = record, map[string]string{}
	n.mostCPU = max(n.mostCPU, record.Resources.GetCpuMillis())
	maps.Copy(n.labels, record.Labels)
	for _, label := range record.UnsetLabels {
		delete(n.labels, label)
	}
	maps.Copy(n.labels, record.SetLabels)
}

func (n *node) present() bool {
	return !n.gone && n.record.State == messages.NodeState_NODE_STATE_READY
}

func (n *node) open() bool { return n.present() && n.record.DrainDeadline == 0 }

type pool struct {
	// blurred is the last version that changed the pool twice, so that the audit did not see the size in between.
	changed, blurred uint64
	// sizes has each size, with the version from which it held.
	sizes [][2]uint64
}

func (p *pool) size() int { return int(p.sizes[len(p.sizes)-1][1]) }

// sizeOf returns the number of values in a pool. It handles only the kinds of pool that the workloads use.
func sizeOf(p *messages.Pool) uint64 {
	if ports := p.GetPorts(); ports != nil {
		return uint64(ports.Last-ports.First) + 1
	}
	return uint64(p.GetCount()) + uint64(len(p.GetValues().GetValues()))
}

type task struct {
	// before is the task's record before the version that last changed it, or nil if the task is new.
	record, before        *messages.Task
	born, placed, changed uint64
	service               *service
	spec                  *messages.ServiceSpec
	node                  *node
	placedAt              time.Duration
	leastCPU              int64
	// released is set once the task's node may start it. limit is its job's concurrency at that moment.
	released bool
	limit    uint32
	gone     bool
	// disowned is set once the task's node has returned and learnt that the task is lost. Its agent then stops it,
	// whatever happens later.
	disowned bool
	// mistaken is set if a copy of its agent may have said that it never started. It then counts as lost.
	mistaken bool
	runs     []*run
	// outputs is the tree that its node has stored for it, if any.
	outputs []byte
	// sources are those that its slot had when it was created.
	sources string
	// hadResult is set once its slot has had a result that names it.
	hadResult bool
	// wrote is all its output so far.
	wrote Text
}

func (t *task) String() string {
	text := fmt.Sprintf("task %d (%s slot %d)", t.record.Id, t.service, t.record.Slot)
	if t.node != nil {
		text += " on " + t.node.name
	}
	return text
}

func (t *task) ended() bool   { return t.gone || t.record.State > running }
func (t *task) live() bool    { return t.node != nil && !t.ended() }
func (t *task) staying() bool { return t.live() && t.record.Desired != wantStop }
func (t *task) current() bool { return t.record.Iteration == t.service.record.Iteration }

// counts reports whether the task's end would mean anything for its slot.
func (t *task) counts() bool { return t.current() && !t.record.Superseded }

func (t *task) lastRun() *run {
	if len(t.runs) == 0 {
		return nil
	}
	return t.runs[len(t.runs)-1]
}

func (a *Audit) service(id uint64) *service {
	return find(a.services, func(s *service) bool { return s.record.Id == id })
}

func (a *Audit) named(name string) *service {
	return find(a.services, func(s *service) bool { return s.record.Name == name && !s.record.Removed })
}

func (a *Audit) node(id uint64) *node { return find(a.nodes, func(n *node) bool { return n.id == id }) }

func (a *Audit) tasksOn(n *node) []*task {
	return filter(a.active, func(t *task) bool { return t.node == n })
}

func (a *Audit) tasksOf(s *service) []*task {
	return filter(a.active, func(t *task) bool { return t.service == s })
}

// slotsOf lists the slots that a service has now.
func (a *Audit) slotsOf(s *service) (slots []uint64) {
	switch {
	case s.global():
		for _, n := range a.nodes {
			if n.open() && s.admits(n) {
				slots = append(slots, n.id)
			}
		}
	case s.spec.Itemised:
		for slot, item := range a.itemOwner(s).items {
			if item != "" {
				slots = append(slots, uint64(slot))
			}
		}
	default:
		for slot := range uint64(s.spec.GetCount()) {
			slots = append(slots, slot)
		}
	}
	return slots
}

func find[T any](all []*T, wanted func(*T) bool) *T {
	if i := slices.IndexFunc(all, wanted); i >= 0 {
		return all[i]
	}
	return nil
}

func filter[T any](all []T, wanted func(T) bool) (kept []T) {
	for _, each := range all {
		if wanted(each) {
			kept = append(kept, each)
		}
	}
	return kept
}

// word turns TASK_STATE_LOST into lost.
func word(value fmt.Stringer) string {
	text := value.String()
	return strings.ToLower(text[strings.LastIndexByte(text, '_')+1:])
}
