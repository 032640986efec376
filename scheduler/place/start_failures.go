package place

import (
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/internal/deadline"
)

const (
	// A task that fails within startPeriod of its start is a start failure.
	startPeriod = 10 * time.Second
	// StartFailureLife is how long a start failure is remembered.
	StartFailureLife = 10 * time.Minute
	// excludeAfter start failures in a row keep a job off a node. Where the job has succeeded before, the cause is
	// more likely a run of bad items, and it takes excludeProvenAfter.
	excludeAfter, excludeProvenAfter = 3, 16
	// A node on which unreliableAfter services fail in a row loses ties for all services.
	unreliableAfter = 3
)

// exclusionBackoff is how long a job is kept off a node.
var exclusionBackoff = backoff.Policy{First: 30 * time.Second, Cap: 4 * time.Minute}

// StartFailures remembers the nodes on which tasks fail as they start. Forgetting is harmless: a few more
// tasks fail there. The zero value is empty.
type StartFailures struct {
	// byService is by service and then by node.
	byService map[uint64]map[uint64]*serviceFailures
	byNode    map[uint64]*nodeFailures
	prunedAt  time.Time
}

// serviceFailures is one service's failures in a row on one node.
type serviceFailures struct {
	iteration, count uint32
	last             time.Time
	// retries counts the failures that followed the end of an exclusion.
	retries int
}

func (f *serviceFailures) excludedUntil() time.Time {
	return f.last.Add(exclusionBackoff.Exact(f.retries))
}

// nodeFailures is the services that have failed in a row on one node.
type nodeFailures struct {
	services []uint64
	last     time.Time
}

func expired(failure, now time.Time) bool { return now.Sub(failure) >= StartFailureLife }

// Observe takes in a commit, and returns the services whose start failures it has changed.
func (s *StartFailures) Observe(effects *plumbing.Effects, now time.Time) (changed []uint64) {
	for _, task := range effects.Put.Tasks {
		if !task.Ended() || task.Node == 0 {
			continue
		}
		early := task.StartedAt == 0 || time.Duration(task.EndedAt-task.StartedAt) < startPeriod
		switch {
		case task.State == messages.TaskState_TASK_STATE_FAILED && early:
			s.add(task, now)
			changed = append(changed, task.Service)
		case task.State == messages.TaskState_TASK_STATE_SUCCEEDED || !early:
			delete(s.byNode, task.Node)
			if s.byService[task.Service][task.Node] != nil {
				delete(s.byService[task.Service], task.Node)
				changed = append(changed, task.Service)
			}
		}
	}
	s.prune(now)
	return slices.Compact(changed)
}

func (s *StartFailures) add(task *messages.Task, now time.Time) {
	if s.byService == nil {
		s.byService = make(map[uint64]map[uint64]*serviceFailures)
		s.byNode = make(map[uint64]*nodeFailures)
	}
	if s.byService[task.Service] == nil {
		s.byService[task.Service] = make(map[uint64]*serviceFailures)
	}
	failures := s.byService[task.Service][task.Node]
	if failures == nil || failures.iteration != task.Iteration || expired(failures.last, now) {
		failures = &serviceFailures{iteration: task.Iteration}
		s.byService[task.Service][task.Node] = failures
	}
	if failures.count >= excludeAfter && !now.Before(failures.excludedUntil()) {
		failures.retries++
	}
	failures.count++
	failures.last = now

	node := s.byNode[task.Node]
	if node == nil || expired(node.last, now) {
		node = &nodeFailures{}
		s.byNode[task.Node] = node
	}
	node.last = now
	if len(node.services) < unreliableAfter && !slices.Contains(node.services, task.Service) {
		node.services = append(node.services, task.Service)
	}
}

// prune bounds the memory by the failures of twice StartFailureLife.
func (s *StartFailures) prune(now time.Time) {
	if !expired(s.prunedAt, now) {
		return
	}
	s.prunedAt = now
	maps.DeleteFunc(s.byNode, func(_ uint64, node *nodeFailures) bool { return expired(node.last, now) })
	maps.DeleteFunc(s.byService, func(_ uint64, nodes map[uint64]*serviceFailures) bool {
		maps.DeleteFunc(nodes, func(_ uint64, failures *serviceFailures) bool { return expired(failures.last, now) })
		return len(nodes) == 0
	})
}

// Hints returns what a planner should know of a service's start failures, and when the first exclusion ends.
//
// A job's next task would fail as fast as the last, and the node would swallow every slot while the
// others are full. So a job is excluded from it, but only while another node may do better. A service
// just goes elsewhere if it can, and one crash is no reason to.
func (s *StartFailures) Hints(service *registry.ServiceView, now time.Time) (*plumbing.PlacementHints, time.Time) {
	hints := &plumbing.PlacementHints{}
	for id, node := range s.byNode {
		if len(node.services) == unreliableAfter && !expired(node.last, now) {
			hints.UnreliableNodes = append(hints.UnreliableNodes, id)
		}
	}
	slices.Sort(hints.UnreliableNodes)

	var until time.Time
	for node, failures := range s.byService[service.Id] {
		recovered := now.Sub(failures.last) >= startPeriod && service.Snapshot().CountsOn(service.Id, node).Staying > 0
		harmless := !service.Spec.IsJob() && (recovered || failures.count < 2)
		if harmless || failures.iteration != service.Iteration || expired(failures.last, now) {
			continue
		}
		if hints.StartFailures == nil {
			hints.StartFailures = make(map[uint64]uint32)
		}
		hints.StartFailures[node] = failures.count
		if now.Before(failures.excludedUntil()) && shouldExclude(service, node, failures.count) {
			hints.ExcludedNodes = append(hints.ExcludedNodes, node)
			until = deadline.Earlier(until, failures.excludedUntil())
		}
	}
	slices.Sort(hints.ExcludedNodes)
	if len(hints.ExcludedNodes) > 0 &&
		!hasAlternative(service.Snapshot().PlacementRules(service.Id), hints.StartFailures) {
		hints.ExcludedNodes = nil
		return hints, time.Time{}
	}
	return hints, until
}

func shouldExclude(job *registry.ServiceView, node uint64, failures uint32) bool {
	if job.Spec.Mode != messages.Mode_MODE_JOB || job.Spec.Gang || failures < excludeAfter {
		return false
	}
	for task := range job.Snapshot().TasksOn(node) {
		succeeded := task.State == messages.TaskState_TASK_STATE_SUCCEEDED
		if succeeded && task.Service == job.Id && task.Iteration == job.Iteration && failures < excludeProvenAfter {
			return false
		}
	}
	// No other node will do for a task whose volume is on this one.
	slots, _ := PinnedSlots(job)
	return !slices.ContainsFunc(slots, func(slot uint64) bool {
		pinned, _ := job.PinnedNode(slot)
		return pinned == node
	})
}

// hasAlternative reports whether a node with few start failures will have room once its jobs' tasks have ended.
// Those of a job that is loaded never do.
func hasAlternative(job *registry.ServiceRules, failures map[uint64]uint32) bool {
	snapshot := job.Snapshot()
	for info := range snapshot.AllNodeResources() {
		if !info.Schedulable || failures[info.ID] >= excludeAfter {
			continue
		}
		node := fit.ProjectedNode{NodeResources: info}
		RemoveTasks(snapshot, &node, func(task *messages.Task) bool {
			spec := snapshot.SpecOf(task.Service)
			return spec.IsJob() && !spec.Loaded
		})
		if job.Fits(&node) {
			return true
		}
	}
	return false
}
