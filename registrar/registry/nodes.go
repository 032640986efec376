package registry

import (
	"iter"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	defaultDrainTime = time.Hour
	maxSetLabels     = 256
)

// NodeNamed returns the node that has the name now.
func (s *Snapshot) NodeNamed(node string) *plumbing.Provider {
	return s.Provider(s.providerIDs.get(name{nodeScope, node}))
}

// NodesFrom visits the nodes that have names, by name, from the given one on.
func (s *Snapshot) NodesFrom(node string) iter.Seq[fit.NodeResources] {
	return func(yield func(fit.NodeResources) bool) {
		for at, id := range s.providerIDs.from(name{nodeScope, node}) {
			if at.scope != nodeScope || !yield(s.NodeResources(id)) {
				return
			}
		}
	}
}

// CheckNode says why an agent that was admitted with this ID and key may not speak, or returns nil.
// One that the registry has never heard of passes: it joined after the backup that was restored.
func (s *Snapshot) CheckNode(id uint64, agentKey string) *messages.Failure {
	provider := s.Provider(id)
	switch node := provider.GetNode(); {
	case node.GetRemoved(), provider == nil && (id <= s.Meta().GetTombstoneFloor() || s.tombstones.get(key{a: id}) != nil):
		return wasRemoved("this node")
	case provider != nil && (node == nil || node.Key != agentKey):
		return messages.Failf(exists, "provider %d is not this agent", id)
	}
	return nil
}

// Leased reports whether a task that has not ended holds a lease.
func (s *Snapshot) Leased(task *messages.Task) bool {
	return !task.Ended() && s.Revision(task.Service, task.Revision).GetSpec().GetTemplate().GetLeased()
}

// claimName lets an agent without an ID have a name. It returns the node that the agent already is,
// if it was admitted without hearing of it. An unreachable namesake is removed to make way.
func (w *Writer) claimName(offered *plumbing.Provider) (*plumbing.Provider, *messages.Failure) {
	agentKey := offered.GetNode().Key
	switch namesake := w.live.NodeNamed(offered.Name); {
	case namesake == nil:
		return nil, nil
	case namesake.GetNode().Key == agentKey:
		return namesake, nil
	case namesake.GetNode().State != nodeUnreachable:
		return nil, nameInUse(offered.Name)
	default:
		return nil, w.removeProvider(namesake.Id)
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
			return wasRemoved("this node")
		}
	}
	for at, node := range w.live.nodeKeys.from(name{scope: agentKey}) {
		if at.scope != agentKey {
			break
		}
		outcome.Provider = node
		return nil
	}
	if _, failure := w.claimName(offered); failure != nil {
		return failure
	}
	return w.admit(&plumbing.Provider{Name: offered.Name, Kind: &plumbing.Provider_Node{Node: &plumbing.Node{Key: agentKey, State: nodeJoining}}}, outcome)
}

func (w *Writer) registerNode(offered *plumbing.Provider, outcome *plumbing.Outcome) *messages.Failure {
	if offered.GetNode() == nil {
		return messages.Failf(invalid, "only a node can register")
	}
	old, failure := w.live.Provider(offered.Id), (*messages.Failure)(nil)
	if offered.Id == 0 {
		old, failure = w.claimName(offered)
	} else if failure = w.live.CheckNode(offered.Id, offered.GetNode().Key); failure == nil {
		// Taking a name from another node needs a token, or one agent could remove another.
		if namesake := w.live.NodeNamed(offered.Name); namesake != nil && namesake != old {
			failure = nameInUse(offered.Name)
		}
	}
	if failure != nil {
		return failure
	}

	next := proto.CloneOf(offered)
	node, was := next.GetNode(), old.GetNode()
	node.State, node.Removed = nodeReady, false
	node.DrainDeadline, node.SetLabels, node.UnsetLabels = was.GetDrainDeadline(), was.GetSetLabels(), was.GetUnsetLabels()
	// A node that the registry does not know, and that has volumes, joined after the backup that was restored.
	node.VolumesUnlisted = node.VolumesUnlisted && (old == nil || was.VolumesUnlisted)
	node.VolumesKnownUntil = was.GetVolumesKnownUntil()
	if old == nil {
		return w.admit(next, outcome)
	}
	next.Id = old.Id
	if !proto.Equal(old, next) {
		w.providers.put(next)
		w.event("node.ready", "", next.Name, "%s", offer(next))
	}
	outcome.Provider = next.Id
	return nil
}

func (w *Writer) markUnreachable(id uint64) *messages.Failure {
	room := w.live.NodeResources(id)
	if room.Provider == nil {
		return messages.Failf(notFound, "there is no node %d", id)
	}
	if room.Provider.GetNode().State != nodeUnreachable {
		next := proto.CloneOf(room.Provider)
		next.GetNode().State = nodeUnreachable
		w.providers.put(next)
		w.event("node.unreachable", "", next.Name, "it has stopped answering, with %s", units.Count(uint64(room.Tasks), "task"))
	}
	return nil
}

func (w *Writer) evict(evict *plumbing.Evict) {
	w.stopViolators(evict.GetNode(), evict.GetViolators())
	room := w.live.NodeResources(evict.GetNode())
	if room.Provider == nil || room.Schedulable {
		return
	}
	node, stopped, lost := room.Provider.GetNode(), 0, 0
	for _, halt := range evict.Stop {
		task := w.live.taskAt(halt.Task)
		// A task that has begun to serve since the evictor looked is now its reconciler's to replace.
		if node.DrainDeadline != 0 && task.GetNode() == evict.Node && task.Staying() && !w.live.ServiceView(task.Service).ReplacedOnDrain(task) {
			w.stopTask(task, halt.Reason)
			w.stopGangOf(task, halt.Reason)
			stopped++
		}
	}
	reason := nodeSilent
	if node.Removed {
		reason = "its node was removed"
	}
	for _, ref := range evict.MarkLost {
		if !room.Reachable && w.lose(ref, evict.Node, reason) {
			lost++
		}
	}

	if stopped > 0 {
		w.event("node.evicted", "", room.Provider.Name, "%s told to stop, because it is draining", units.Count(stopped, "task"))
	}
	if lost > 0 {
		w.event("node.evicted", "", room.Provider.Name, "%s declared lost", units.Count(lost, "task"))
	}
	w.forgetIfVacated(evict.Node)
}

// forgetIfVacated deletes the record of a removed node once its last task has ended.
func (w *Writer) forgetIfVacated(node uint64) {
	if room := w.live.NodeResources(node); room.Provider.GetNode().GetRemoved() && room.Tasks == 0 {
		w.providers.delete(room.Provider)
	}
}

// lose declares a task lost, if it is live on the node.
func (w *Writer) lose(ref *messages.TaskRef, node uint64, reason string) bool {
	task := w.live.taskAt(ref)
	if task.GetNode() != node || !task.Live() {
		return false
	}
	w.observe(task, &messages.TaskStatus{State: taskLost, Reason: reason})
	return true
}

func (w *Writer) changeNode(request *messages.ChangeNodeRequest, outcome *plumbing.Outcome) *messages.Failure {
	old := w.live.NodeNamed(request.GetName())
	if old == nil {
		return messages.Failf(notFound, "there is no node %q", request.GetName())
	}
	change := &messages.Change{Kind: nodeScope, Name: old.Name, Id: old.Id, Action: "unchanged"}
	outcome.Changes = []*messages.Change{change}

	next := proto.CloneOf(old)
	node, action, detail := next.GetNode(), "", ""
	switch request.Verb {
	case messages.NodeVerb_NODE_VERB_REMOVE:
		change.Action = "removed"
		return w.removeProvider(old.Id)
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
		relabel(node, request)
		if len(node.SetLabels) > maxSetLabels {
			return messages.Failf(invalid, "a node has at most %d labels", maxSetLabels)
		}
		action, detail = "labelled", units.Count(len(node.EffectiveLabels()), "label")
	}
	if !proto.Equal(old, next) {
		change.Action = action
		w.providers.put(next)
		w.event("node."+action, "", next.Name, "%s", detail)
	}
	return nil
}

// relabel keeps an admin's changes apart from the agent's labels, which come again with every link.
func relabel(node *plumbing.Node, request *messages.ChangeNodeRequest) {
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
		if task.Staying() && listsTask(tasks, task.Id) {
			w.stopTask(task, violation.Reason)
			w.taskEvent("task.evicted", task, "is stopped: %s", violation.Reason)
			w.stopGangOf(task, violation.Reason)
		}
	}
}
