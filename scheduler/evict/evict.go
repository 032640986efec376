// Package evict decides which tasks must leave their nodes.
//
// [FromNode] is for a node that is draining or unreachable. A [RuleWatcher] is for the others: it stops the tasks
// that break a rule of placement, and moves those that are replaced or whose service is being rebalanced.
// [Silence] says when a node loses its shards, and a [Balancer] evens actors out without being asked.
package evict

import (
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/internal/deadline"
)

// ReasonDrainDeadline is the reason of a task that is stopped because its node can wait no longer for it.
const ReasonDrainDeadline = "its node's drain reached its deadline"

// Absence is what is known of a node that does not answer.
type Absence struct {
	// GivenUp is set once its tasks may be declared lost.
	GivenUp bool
	// LeaseEnd is a time by which its last lease has surely run out.
	LeaseEnd time.Time
}

// FromNode returns what is to be done now about the tasks of a node that may no longer keep them, or
// nil. If next is not zero, there will be more to do then.
func FromNode(s *registry.Snapshot, id uint64, absence Absence, now time.Time) (_ *plumbing.Evict, next time.Time) {
	node := s.NodeResources(id)
	if node.Provider == nil || node.Schedulable || !node.Reachable && !absence.GivenUp {
		return nil, next
	}
	evict := &plumbing.Evict{Node: id}
	for task := range s.TasksOn(id) {
		if !task.Live() {
			continue
		}
		spec := s.Revision(task.Service, task.Revision).Spec
		leaseOver := absence.LeaseEnd.Add(spec.Template.GetStop().GetGrace().AsDuration() + registry.LeaseMargin)
		drainOver := time.Unix(0, node.Provider.GetNode().DrainDeadline)
		switch {
		case !node.Reachable && spec.Template.Leased && !spec.OnDemand() && leaseOver.After(now):
			next = deadline.Earlier(next, leaseOver)
		case !node.Reachable:
			evict.MarkLost = append(evict.MarkLost, task.Ref())
		case task.Desired == messages.DesiredState_DESIRED_STATE_STOP:
		case !spec.IsJob() && s.ServiceView(task.Service).ReplacedOnDrain(task):
			// Its reconciler gives it a successor first.
		case !spec.IsJob() || task.Desired == messages.DesiredState_DESIRED_STATE_HOLD:
			evict.Stop = append(evict.Stop, &messages.TaskStop{Task: task.Ref(), Reason: registry.ReasonDraining})
		case drainOver.After(now):
			next = drainOver
		default:
			evict.Stop = append(evict.Stop, &messages.TaskStop{Task: task.Ref(), Reason: ReasonDrainDeadline})
		}
	}
	if len(evict.Stop)+len(evict.MarkLost) == 0 {
		return nil, next
	}
	return evict, next
}

// RateLimit bounds how many silent nodes are given up on. When many fall silent together the fault is
// more likely the network's than theirs, and replacing all their tasks at once would swamp the rest.
type RateLimit struct {
	// Period is the time in which a tenth of the nodes, and at least two, may be given up on.
	Period time.Duration
	recent []time.Time
}

// Take reports whether one more node of so many may be given up on now, or else when to ask again.
func (l *RateLimit) Take(nodes int, now time.Time) (allowed bool, retry time.Time) {
	const least, share = 2, 10
	for len(l.recent) > 0 && now.Sub(l.recent[0]) >= l.Period {
		l.recent = l.recent[1:]
	}
	if len(l.recent) >= max(least, nodes/share) {
		return false, l.recent[0].Add(l.Period)
	}
	l.recent = append(l.recent, now)
	return true, time.Time{}
}
