package scheduler

import (
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// A failure within quickFailure of the start is a strike against the node, and is forgotten after strikeLife.
	quickFailure = 10 * time.Second
	strikeLife   = 10 * time.Minute
	// barAfter strikes in a row keep a job off a node, for firstBar and then twice as long each time. Where
	// the job has succeeded before it is more likely a run of bad items, and takes barProvenAfter.
	barAfter, barProvenAfter = 3, 16
	firstBar                 = 30 * time.Second
	longestBar               = 4 * time.Minute
	// suspectAfter services that fail in a row on one node make it lose ties for all.
	suspectAfter = 3
)

// Strikes remembers the nodes on which tasks fail as they start. Forgetting is harmless: a few more
// tasks fail there. The zero value is empty.
type Strikes struct {
	byService map[uint64]map[uint64]*streak
	suspects  map[uint64]*suspect
	swept     time.Time
}

// streak is one service's failures in a row on one node.
type streak struct {
	iteration, strikes uint32
	last               time.Time
	bar                time.Duration
}

type suspect struct {
	services []uint64
	last     time.Time
}

// Note takes in a commit, and returns the services whose strikes it has changed.
func (s *Strikes) Note(effects *plumbing.Effects, now time.Time) (changed []uint64) {
	for _, task := range effects.Put.Tasks {
		failed := task.State == messages.TaskState_TASK_STATE_FAILED
		quick := task.StartedAt == 0 || time.Duration(task.EndedAt-task.StartedAt) < quickFailure
		switch {
		case !task.Ended() || task.Node == 0:
			continue
		case failed && quick:
			s.strike(task, now)
		case task.State == messages.TaskState_TASK_STATE_SUCCEEDED || !quick:
			delete(s.suspects, task.Node)
			if s.byService[task.Service][task.Node] == nil {
				continue
			}
			delete(s.byService[task.Service], task.Node)
		default:
			continue
		}
		changed = append(changed, task.Service)
	}
	s.sweep(now)
	return slices.Compact(changed)
}

func (s *Strikes) strike(task *messages.Task, now time.Time) {
	if s.byService == nil {
		s.byService, s.suspects = make(map[uint64]map[uint64]*streak), make(map[uint64]*suspect)
	}
	if s.byService[task.Service] == nil {
		s.byService[task.Service] = make(map[uint64]*streak)
	}
	run := s.byService[task.Service][task.Node]
	if run == nil || run.iteration != task.Iteration || now.Sub(run.last) >= strikeLife {
		run = &streak{iteration: task.Iteration, bar: firstBar, last: now}
		s.byService[task.Service][task.Node] = run
	}
	if run.strikes >= barAfter && now.Sub(run.last) >= run.bar {
		run.bar = min(2*run.bar, longestBar)
	}
	run.strikes, run.last = run.strikes+1, now

	node := s.suspects[task.Node]
	if node == nil || now.Sub(node.last) >= strikeLife {
		node = &suspect{}
		s.suspects[task.Node] = node
	}
	node.last = now
	if len(node.services) < suspectAfter && !slices.Contains(node.services, task.Service) {
		node.services = append(node.services, task.Service)
	}
}

// sweep bounds the memory by the failures of two strike lives.
func (s *Strikes) sweep(now time.Time) {
	if now.Sub(s.swept) < strikeLife {
		return
	}
	s.swept = now
	maps.DeleteFunc(s.suspects, func(_ uint64, node *suspect) bool { return now.Sub(node.last) >= strikeLife })
	maps.DeleteFunc(s.byService, func(_ uint64, streaks map[uint64]*streak) bool {
		maps.DeleteFunc(streaks, func(_ uint64, run *streak) bool { return now.Sub(run.last) >= strikeLife })
		return len(streaks) == 0
	})
}

// Guide returns what a planner should know of the strikes against a service, and when a bar ends.
//
// A job's next task would fail as fast as the last, and the node would swallow every slot while the
// others are full. So a job is barred from it, but only while another node may do better. A service
// just goes elsewhere if it can, and one crash is no reason to.
func (s *Strikes) Guide(snapshot *registry.Snapshot, service *registry.ServiceView, now time.Time) (guidance *plumbing.PlacementHints, until time.Time) {
	guidance = &plumbing.PlacementHints{}
	for id, node := range s.suspects {
		if len(node.services) == suspectAfter && now.Sub(node.last) < strikeLife {
			guidance.UnreliableNodes = append(guidance.UnreliableNodes, id)
		}
	}
	slices.Sort(guidance.UnreliableNodes)

	for node, run := range s.byService[service.Id] {
		age := now.Sub(run.last)
		recovered := age >= quickFailure && snapshot.CountsOn(service.Id, node).Staying > 0 && !service.Spec.IsJob()
		if run.iteration != service.Iteration || age >= strikeLife || recovered || run.strikes < 2 && !service.Spec.IsJob() {
			continue
		}
		if guidance.StartFailures == nil {
			guidance.StartFailures = make(map[uint64]uint32)
		}
		guidance.StartFailures[node] = run.strikes
		barrable := service.Spec.Mode == messages.Mode_MODE_JOB && !service.Spec.Gang && run.strikes >= barAfter && age < run.bar
		if barrable && (run.strikes >= barProvenAfter || !succeededOn(snapshot, service, node)) && !waitsForVolumeOn(snapshot, service, node) {
			guidance.ExcludedNodes, until = append(guidance.ExcludedNodes, node), earlier(until, run.last.Add(run.bar))
		}
	}
	slices.Sort(guidance.ExcludedNodes)
	if len(guidance.ExcludedNodes) > 0 && !hasAlternative(snapshot, snapshot.Rules(service.Id), guidance.StartFailures) {
		guidance.ExcludedNodes, until = nil, time.Time{}
	}
	return guidance, until
}

func succeededOn(snapshot *registry.Snapshot, job *registry.ServiceView, node uint64) bool {
	for task := range snapshot.TasksOn(node) {
		if task.Service == job.Id && task.Iteration == job.Iteration && task.State == messages.TaskState_TASK_STATE_SUCCEEDED {
			return true
		}
	}
	return false
}

// waitsForVolumeOn reports whether a job has a task for which no other node will do.
func waitsForVolumeOn(snapshot *registry.Snapshot, job *registry.ServiceView, node uint64) bool {
	if !job.MayBePinned() {
		return false
	}
	for task := range snapshot.Tasks(job.Id, 0) {
		if task.Placeable() {
			if home, bound := job.PinnedNode(task.Slot); bound && home == node {
				return true
			}
		}
	}
	return false
}

// hasAlternative reports whether a node with few strikes will have room once its jobs' tasks have ended.
// Those of a job that is loaded never do.
func hasAlternative(snapshot *registry.Snapshot, job *registry.ServiceRules, strikes map[uint64]uint32) bool {
	for room := range snapshot.AllNodeResources() {
		if !room.Schedulable || strikes[room.ID] >= barAfter {
			continue
		}
		site := registry.ProjectedNode{NodeResources: room}
		site.RemoveTasks(liveOn(snapshot, room.ID, func(task *messages.Task) bool {
			spec := snapshot.Spec(snapshot.Service(task.Service))
			return spec.IsJob() && !spec.Loaded
		})...)
		if job.Fits(&site) {
			return true
		}
	}
	return false
}

// earlier takes the zero time for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
