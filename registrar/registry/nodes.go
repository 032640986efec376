package registry

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/describe"
)

const (
	defaultDrainTime = time.Hour
	maxSetLabels     = 256

	// The reasons of a task that was declared lost with its node.
	reasonNodeSilent  = "its node stopped answering"
	reasonNodeRemoved = "its node was removed"
)

// CheckNode says why an agent that was admitted with this ID and key may not speak, or returns nil.
// One that the registry has never heard of passes: it joined after the backup that was restored.
func (s *Snapshot) CheckNode(id uint64, agentKey string) *messages.Failure {
	provider := s.Provider(id)
	hasTombstone := id <= s.Meta().GetTombstoneFloor() || tombstoneTable.Get(s.db, key{a: id}) != nil
	switch node := provider.GetNode(); {
	case node.GetRemoved(), provider == nil && hasTombstone:
		return removedFailure("this node")
	case provider != nil && (node == nil || node.Key != agentKey):
		return messages.Failf(exists, "provider %d is not this agent", id)
	}
	return nil
}

// Leased reports whether a task that has not ended holds a lease.
func (s *Snapshot) Leased(task *messages.Task) bool {
	return !task.Ended() && s.taskSpec(task).GetTemplate().GetLeased()
}

// claimName lets an agent without an ID have a name. If the agent was admitted already and missed the answer, it
// returns that node. An unreachable node of the same name is removed to make way.
func (w *Writer) claimName(offered *plumbing.Provider) (*plumbing.Provider, *messages.Failure) {
	switch sameName := w.live.NodeNamed(offered.Name); {
	case sameName == nil:
		return nil, nil
	case sameName.GetNode().Key == offered.GetNode().Key:
		return sameName, nil
	case sameName.GetNode().State != nodeUnreachable:
		return nil, nameInUse(offered.Name)
	default:
		w.removeProvider(sameName)
		return nil, nil
	}
}

func nameInUse(node string) *messages.Failure {
	return messages.Failf(exists, "another agent is named %s: use another name, or remove that node", node)
}

func (w *Writer) joinNode(offered *plumbing.Provider, outcome *plumbing.Outcome) *messages.Failure {
	if offered.GetNode() == nil {
		return messages.Failf(invalid, "only a node can join")
	}
	agentKey := offered.GetNode().Key
	for tombstone := range w.live.Tombstones() {
		if tombstone.Provider.GetNode().GetKey() == agentKey {
			return removedFailure("this node")
		}
	}
	for node := range nodesByKey.Group(w.live.db, name{scope: agentKey}) {
		outcome.Provider = node
		return nil
	}
	if _, failure := w.claimName(offered); failure != nil {
		return failure
	}
	node := &plumbing.Node{Key: agentKey, State: nodeJoining}
	outcome.Provider = w.addProvider(&plumbing.Provider{Name: offered.Name, Kind: &plumbing.Provider_Node{Node: node}})
	return nil
}

// identifyNode returns the stored node that an agent is, or nil if it is new.
func (w *Writer) identifyNode(offered *plumbing.Provider) (*plumbing.Provider, *messages.Failure) {
	if offered.Id == 0 {
		return w.claimName(offered)
	}
	old := w.live.Provider(offered.Id)
	failure := w.live.CheckNode(offered.Id, offered.GetNode().Key)
	// Taking a name from another node needs a token, or one agent could remove another.
	if sameName := w.live.NodeNamed(offered.Name); failure == nil && sameName != nil && sameName != old {
		failure = nameInUse(offered.Name)
	}
	return old, failure
}

func (w *Writer) registerNode(offered *plumbing.Provider, outcome *plumbing.Outcome) *messages.Failure {
	if offered.GetNode() == nil {
		return messages.Failf(invalid, "only a node can register")
	}
	old, failure := w.identifyNode(offered)
	if failure != nil {
		return failure
	}

	next := proto.CloneOf(offered)
	node, was := next.GetNode(), old.GetNode()
	node.State, node.Removed = nodeReady, false
	node.DrainDeadline = was.GetDrainDeadline()
	node.SetLabels, node.UnsetLabels = was.GetSetLabels(), was.GetUnsetLabels()
	// A node that the registry does not know, and that has volumes, joined after the backup that was restored.
	node.VolumesUnlisted = node.VolumesUnlisted && (old == nil || was.VolumesUnlisted)
	node.VolumesKnownUntil = was.GetVolumesKnownUntil()
	if old == nil {
		outcome.Provider = w.addProvider(next)
		return nil
	}
	next.Id = old.Id
	// That the agent has restarted is stored, but is not worth an event.
	process := node.Process
	node.Process, node.ProcessChanges = was.Process, was.ProcessChanges
	changed := !proto.Equal(old, next)
	if process != was.Process {
		node.Process = process
		node.ProcessChanges++
	}
	if changed || process != was.Process {
		providerTable.Put(w.tx, next)
	}
	if changed {
		w.event("node.ready", "", next.Name, "%s", describe.Offer(next))
	}
	outcome.Provider = next.Id
	return nil
}

func (w *Writer) markUnreachable(id uint64) *messages.Failure {
	node := w.live.NodeResources(id)
	if node.Provider == nil {
		return messages.Failf(notFound, "there is no node %d", id)
	}
	changed := w.updateNode(node.Provider, func(n *plumbing.Node) { n.State = nodeUnreachable })
	if changed {
		w.event("node.unreachable", "", node.Provider.Name, "it has stopped answering, with %s",
			units.Count(uint64(node.Tasks), "task"))
	}
	return nil
}

func (w *Writer) evict(evict *plumbing.Evict) {
	w.stopViolators(evict.GetNode(), evict.GetViolators())
	node := w.live.NodeResources(evict.GetNode())
	if node.Provider == nil || node.Schedulable {
		return
	}
	record := node.Provider.GetNode()
	stopped, lost := 0, 0
	for _, stop := range evict.Stop {
		task := w.live.taskAt(stop.Task)
		onDrainingNode := record.DrainDeadline != 0 && task.GetNode() == node.ID
		// A task that has begun to serve since the evictor looked is now its reconciler's to replace.
		if onDrainingNode && task.LiveAndWanted() && !w.live.ServiceView(task.Service).ReplacedOnDrain(task) {
			w.stopTask(task, stop.Reason)
			w.stopGangOf(task, stop.Reason)
			stopped += int(count(!task.Queued))
		}
	}
	reason := reasonNodeSilent
	if record.Removed {
		reason = reasonNodeRemoved
	}
	for _, ref := range evict.MarkLost {
		if task := w.live.taskAt(ref); !node.Reachable && task.GetNode() == node.ID && task.Live() {
			w.applyStatus(task, &messages.TaskStatus{State: taskLost, Reason: reason})
			lost += int(count(!task.Queued))
		}
	}

	nodeName := node.Provider.Name
	if stopped > 0 {
		w.event("node.evicted", "", nodeName, "%s told to stop, because it is draining", units.Count(stopped, "task"))
	}
	if lost > 0 {
		w.event("node.evicted", "", nodeName, "%s declared lost", units.Count(lost, "task"))
	}
	w.deleteIfRemovedAndEmpty(node.ID)
}

// deleteIfRemovedAndEmpty deletes the record of a removed node once its last task has ended.
func (w *Writer) deleteIfRemovedAndEmpty(node uint64) {
	if resources := w.live.NodeResources(node); resources.Provider.GetNode().GetRemoved() && resources.Tasks == 0 {
		providerTable.Delete(w.tx, resources.Provider)
	}
}

func (w *Writer) changeNode(request *messages.ChangeNodeRequest, outcome *plumbing.Outcome) *messages.Failure {
	old := w.live.NodeNamed(request.GetName())
	if old == nil {
		return messages.Failf(notFound, "there is no node %q", request.GetName())
	}
	change := &messages.Change{Kind: nodeScope, Name: old.Name, Id: old.Id, Action: "unchanged"}
	outcome.Changes = []*messages.Change{change}

	next := proto.CloneOf(old)
	node := next.GetNode()
	var action, detail string
	switch request.Verb {
	case messages.NodeVerb_NODE_VERB_REMOVE:
		change.Action = "removed"
		w.removeProvider(old)
		return nil
	case messages.NodeVerb_NODE_VERB_DRAIN:
		// Draining again keeps the deadline, unless it names another.
		if request.Deadline == nil && node.DrainDeadline != 0 {
			return nil
		}
		left := defaultDrainTime
		if request.Deadline != nil {
			left = request.Deadline.AsDuration()
		}
		node.DrainDeadline = w.now + int64(left)
		action, detail = "draining", "services move now, and jobs have "+units.Duration(left)
	case messages.NodeVerb_NODE_VERB_RESUME:
		node.DrainDeadline = 0
		action, detail = "resumed", "it takes tasks again"
	case messages.NodeVerb_NODE_VERB_LABEL:
		changeLabels(node, request)
		if len(node.SetLabels) > maxSetLabels {
			return messages.Failf(invalid, "a node has at most %d labels", maxSetLabels)
		}
		action, detail = "labelled", units.Count(len(node.EffectiveLabels()), "label")
	}
	if !proto.Equal(old, next) {
		change.Action = action
		providerTable.Put(w.tx, next)
		w.event("node."+action, "", next.Name, "%s", detail)
	}
	return nil
}

// changeLabels keeps an admin's changes apart from the agent's labels, which come again with every link.
func changeLabels(node *plumbing.Node, request *messages.ChangeNodeRequest) {
	if node.SetLabels == nil {
		node.SetLabels = make(map[string]string)
	}
	maps.Copy(node.SetLabels, request.SetLabels)
	node.UnsetLabels = slices.DeleteFunc(node.UnsetLabels, func(label string) bool {
		_, set := request.SetLabels[label]
		return set
	})
	for _, label := range request.UnsetLabels {
		delete(node.SetLabels, label)
		if _, given := node.Labels[label]; given && !slices.Contains(node.UnsetLabels, label) {
			node.UnsetLabels = append(node.UnsetLabels, label)
		}
	}
}

// stopViolators stops those of the tasks that still break a rule of placement.
func (w *Writer) stopViolators(node uint64, tasks []*messages.TaskRef) {
	if len(tasks) == 0 {
		return
	}
	for _, violation := range fit.Violations(w.live, node) {
		task := w.live.taskAt(violation.Task.Ref())
		if task.LiveAndWanted() && listsTask(tasks, task.Id) {
			w.stopTask(task, violation.Reason)
			if !task.Queued {
				w.taskEvent("task.evicted", task, "is stopped: %s", violation.Reason)
			}
			w.stopGangOf(task, violation.Reason)
		}
	}
}

// setDrivers decides only where new tasks go. What becomes of those on the node is for the driver to report.
func (w *Writer) setDrivers(request *plumbing.SetDrivers) *messages.Failure {
	old := w.live.Provider(request.GetNode())
	if old.GetNode() == nil {
		return messages.Failf(notFound, "there is no node %d", request.GetNode())
	}
	changed := w.updateNode(old, func(n *plumbing.Node) { n.Drivers = request.Drivers })
	if !changed {
		return nil
	}
	for _, state := range request.Drivers {
		switch ran := old.GetNode().HasWorkingDriver(state.Name); {
		case ran && state.Problem != "":
			w.event("node.driver", "", old.Name, "it takes no tasks for %s: %s", state.Name, state.Problem)
		case !ran && state.Problem == "":
			w.event("node.driver", "", old.Name, "it takes tasks for %s", state.Name)
		}
	}
	return nil
}

// maxForeignPorts bounds a node's list. The oldest entries make way, and the list starts again with each link.
const maxForeignPorts = 256

// noteForeignPorts records those of a task's ports on which its node has found another program.
func (w *Writer) noteForeignPorts(task *messages.Task, inUse []uint32) {
	if len(inUse) == 0 {
		return
	}
	old := w.live.Provider(task.Node)
	if old.GetNode() == nil {
		return
	}
	w.updateNode(old, func(node *plumbing.Node) {
		for _, port := range task.Ports {
			if slices.Contains(inUse, port.Number) && !slices.Contains(node.ForeignPorts, port.Number) {
				node.ForeignPorts = append(node.ForeignPorts, port.Number)
			}
		}
		node.ForeignPorts = node.ForeignPorts[max(len(node.ForeignPorts)-maxForeignPorts, 0):]
	})
}
