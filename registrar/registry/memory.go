package registry

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// After a task has run out of memory, restart.memory_factor raises what its slot's next tasks ask for. The slot's
// attempts hold the wish, and each task asks for as much of it as a node could ever give.

// maxRaisedMemory is more than any machine has, and far from overflowing.
const maxRaisedMemory = 1 << 56

// raiseMemory changes the caller's copy of a slot's attempts, and reports whether there was reason to.
func raiseMemory(policy *messages.RestartPolicy, task *messages.Task, attempts *plumbing.Attempts) bool {
	if !task.Result.GetOutOfMemory() || policy.MemoryFactor <= 1 {
		return false
	}
	attempts.MemoryBytes = int64(min(float64(task.MemoryBytes)*policy.MemoryFactor, maxRaisedMemory))
	return true
}

// RaisedMemory returns what a slot's next task asks for, or zero if that is no more than its template says.
func (v *ServiceView) RaisedMemory(slot uint64) int64 {
	wish, base := v.snapshot.Attempts(v.Id, slot).GetMemoryBytes(), v.Spec.Template.Resources.GetMemoryBytes()
	if wish <= base {
		return 0
	}
	// With no node to go by, the task waits for one in any case.
	if most := v.mostMemory(slot, wish); most > 0 {
		wish = min(wish, most)
	}
	if wish <= base {
		return 0
	}
	return wish
}

// mostMemory returns the most memory that a node could give a slot's task once the jobs' tasks there have ended, or
// zero if none could take it. It looks no further than for enough.
func (v *ServiceView) mostMemory(slot uint64, enough int64) (most int64) {
	s := v.snapshot
	rules := s.PlacementRules(v.Id)
	pinned, isPinned := v.PinnedNode(slot)
	for resources := range s.AllNodeResources() {
		elsewhere := isPinned && pinned != resources.ID || v.Spec.IsGlobal() && slot != resources.ID
		if elsewhere || resources.Total.Memory <= most {
			continue
		}
		node := fit.ProjectedNode{NodeResources: resources}
		for task := range s.TasksOn(node.ID) {
			if task.Live() && s.SpecOf(task.Service).IsJob() {
				node.RemoveTasks(task)
			}
		}
		if rules.Fits(&node) {
			most = max(most, node.Free().Memory)
		}
		if most >= enough {
			break
		}
	}
	return most
}

// withMemory returns a view whose template asks for the given memory.
func (v *ServiceView) withMemory(bytes int64) *ServiceView {
	raised := *v
	raised.Spec = withScaleOf(v.Spec, v.Spec)
	raised.Spec.Template = proto.CloneOf(v.Spec.Template)
	raised.Spec.Template.Resources.MemoryBytes = bytes
	return &raised
}
