package registry

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// A shard is a task of an on-demand service. What it stores is conditional on its fence, which is its task's ID, so a
// later task shuts it out whether or not it has stopped. That is why a shard is replaced without waiting for its lease,
// and why it is never reinstated.

// ReasonShardLost is the reason of a shard that was given up before its node was unreachable.
const ReasonShardLost = "its node went silent, and shards do not wait"

// setSilent loses a node's shards in the same change that keeps new ones off it.
func (w *Writer) setSilent(request *plumbing.SetSilent) *messages.Failure {
	node := w.live.Provider(request.GetNode())
	if node.GetNode() == nil {
		return messages.Failf(notFound, "there is no node %d", request.GetNode())
	}
	if node.GetNode().Removed || !w.updateNode(node, func(n *plumbing.Node) { n.Silent = request.Silent }) {
		return nil
	}
	if !request.Silent {
		w.event("node.heard", "", node.Name, "it answers again, and takes shards")
		return nil
	}
	lost := 0
	for _, listed := range slices.Collect(w.live.TasksOn(node.Id)) {
		// The end of one task may have changed the next.
		task := w.live.taskAt(listed.Ref())
		if task != nil && task.Live() && w.live.taskSpec(task).OnDemand() {
			w.applyStatus(task, &messages.TaskStatus{State: taskLost, Reason: ReasonShardLost})
			lost++
		}
	}
	cause := "it has missed its heartbeats"
	if request.ActorsLinkDown {
		cause = "it cannot open its actors link to the leader"
	}
	w.event("node.silent", "", node.Name, "%s: it loses %s, and takes none until it answers",
		cause, units.Count(lost, "shard"))
	return nil
}

// raiseFences lifts the IDs of tasks to the present epoch, when a service begins to run actors. What they write to may
// have outlasted an earlier registry, such as one in memory, and then has the fences that that one issued.
func (w *Writer) raiseFences(old, spec *messages.ServiceSpec) {
	if spec.Template.Actor != nil && old.GetTemplate().GetActor() == nil {
		w.raiseTaskIDs()
	}
}

func (w *Writer) raiseTaskIDs() {
	meta := w.editMeta()
	meta.LastTask = max(meta.LastTask, firstIDAt(time.Unix(0, w.now)))
}

// RecordActorStore names the store that has the state of actors.
func (w *Writer) RecordActorStore(name string) { w.editMeta().ActorStore = name }

// shardsChange says how a new spec would give a service's identities to other shards, in words that follow its name.
// It returns nothing if it would not. Old is nil for a new service.
func shardsChange(old, spec *messages.ServiceSpec) string {
	switch {
	case old == nil:
	case old.OnDemand() != spec.OnDemand():
		return "cannot have actor.on_demand switched while it exists: remove it first, or use another name"
	case old.OnDemand() && old.GetCount() != spec.GetCount():
		return fixedShards(old)
	}
	return ""
}

func fixedShards(spec *messages.ServiceSpec) string {
	return fmt.Sprintf("runs actors on demand, and its %d shards cannot change in number: "+
		"add nodes to give it more room, or stop it to run none", spec.GetCount())
}
