package scheduler

import (
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	draining   = registry.ReasonDraining
	drainEnded = "its node's drain reached its deadline"
)

// Absence is what is known of a node that does not answer.
type Absence struct {
	// GivenUp is set once its tasks may be declared lost.
	GivenUp bool
	// LeaseEnd is a time by which its last lease has surely run out.
	LeaseEnd time.Time
}

// Evictions returns what is to be done now about the tasks of a node that may no longer keep them, or
// nil. If next is not zero, there will be more to do then.
func Evictions(snapshot *registry.Snapshot, node uint64, absence Absence, now time.Time) (evict *plumbing.Evict, next time.Time) {
	room := snapshot.NodeResources(node)
	if room.Provider == nil || room.Schedulable || !room.Reachable && !absence.GivenUp {
		return nil, next
	}
	evict = &plumbing.Evict{Node: node}
	due := func(at time.Time) bool {
		if at.After(now) {
			next = earlier(next, at)
		}
		return !at.After(now)
	}

	for task := range snapshot.TasksOn(node) {
		if !task.Live() {
			continue
		}
		spec := snapshot.Revision(task.Service, task.Revision).Spec
		switch {
		case !room.Reachable:
			if !spec.Template.Leased || due(absence.LeaseEnd.Add(spec.Template.Stop.Grace.AsDuration()+registry.LeaseMargin)) {
				evict.MarkLost = append(evict.MarkLost, task.Ref())
			}
		case task.Desired == messages.DesiredState_DESIRED_STATE_STOP:
		case !spec.IsJob() && snapshot.ServiceView(task.Service).ReplacedOnDrain(task):
		case !spec.IsJob() || task.Desired == messages.DesiredState_DESIRED_STATE_HOLD:
			evict.Stop = append(evict.Stop, &messages.TaskStop{Task: task.Ref(), Reason: draining})
		case due(time.Unix(0, room.Provider.GetNode().DrainDeadline)):
			evict.Stop = append(evict.Stop, &messages.TaskStop{Task: task.Ref(), Reason: drainEnded})
		}
	}
	if len(evict.Stop)+len(evict.MarkLost) == 0 {
		return nil, next
	}
	return evict, next
}

// Pace limits how many silent nodes are given up on. When many fall silent together the fault is
// more likely the network's than theirs, and replacing all their tasks at once would swamp the rest.
type Pace struct {
	// Period is the time in which a tenth of the nodes, and at least two, may be given up on.
	Period time.Duration
	recent []time.Time
}

// Take reports whether one more node of so many may be given up on now, or else when to ask again.
func (p *Pace) Take(nodes int, now time.Time) (allowed bool, retry time.Time) {
	const least, share = 2, 10
	for len(p.recent) > 0 && now.Sub(p.recent[0]) >= p.Period {
		p.recent = p.recent[1:]
	}
	if len(p.recent) >= max(least, nodes/share) {
		return false, p.recent[0].Add(p.Period)
	}
	p.recent = append(p.recent, now)
	return true, time.Time{}
}
