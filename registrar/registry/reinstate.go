package registry

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// A task is declared lost so that it can be replaced. If its node returns before any replacement has been
// placed, the task is reinstated: it becomes live again, as if it had never been given up, and the agent
// goes on to report what became of it. This is the only way in which a task's state falls.

// connectNode reinstates in the change that makes the node ready, so that no plan can come between the two.
func (w *Writer) connectNode(connect *plumbing.ConnectNode, outcome *plumbing.Outcome) *messages.Failure {
	wasAway := w.live.Provider(connect.GetNode().GetId()).GetNode().GetState() == nodeUnreachable
	if failure := w.registerNode(connect.GetNode(), outcome); failure != nil {
		return failure
	}
	// A backup does not show the replacements that were placed after it.
	if wasAway && !w.live.Meta().GetRestoring() {
		w.reinstateOn(outcome.Provider, connect)
	}
	return nil
}

func (w *Writer) reinstateOn(node uint64, connect *plumbing.ConnectNode) {
	listed := setOf(connect.Tasks)
	survived := func(task *messages.Task) bool {
		present := listed[task.Id] || connect.Unlisted && task.StartedAt != 0
		return task.Node == node && present && task.State == taskLost && task.Reason == reasonNodeSilent
	}

	reinstated := 0
	gangs := make(map[uint64]bool)
	// The newest go first, since an older task may be left from an earlier absence, and have given them its room.
	for _, task := range slices.Backward(slices.Collect(w.live.TasksOn(node))) {
		if !survived(task) || task.Queued || gangs[task.Service] {
			continue
		}
		service := w.live.ServiceView(task.Service)
		switch {
		case !service.MayStartTasks() || service.Spec.Loaded || service.Spec.OnDemand():
		case service.Spec.Gang:
			gangs[service.Id] = true
			reinstated += w.reinstateGang(service, survived)
		case service.mayReinstate(task) && w.live.canHoldAgain(task):
			w.reinstate(service, task)
			reinstated++
		}
	}
	reinstated += w.reinstateQueued(node, survived, setOf(connect.EndedTasks))
	if reinstated > 0 {
		kept := units.Count(reinstated, "lost task")
		w.event("node.reinstated", "", w.live.Provider(node).Name, "it keeps %s that nothing had replaced", kept)
	}
}

// mayReinstate reports whether a lost task would still be wanted, and nothing has taken its place.
func (v *ServiceView) mayReinstate(task *messages.Task) bool {
	s := v.snapshot
	switch {
	case task.Desired != desireRun || s.SlotOutcome(v.Id, task.Slot) != noOutcome:
		return false
	case !v.Spec.IsGlobal() && !v.HasSlot(task.Slot):
		return false
	case v.Spec.IsJob() && task.Iteration != v.Iteration:
		return false
	case v.Spec.Concurrency > 0 && !task.Queued && v.All.Live >= int64(v.Spec.Concurrency):
		return false
	}
	return !slices.ContainsFunc(s.slotTasks(v.Id, task.Slot), func(other *messages.Task) bool {
		return other.Live() || other.Id > task.Id && other.Ended()
	})
}

// canHoldAgain reports whether all that some lost tasks of one node had is still there, and free.
func (s *Snapshot) canHoldAgain(tasks ...*messages.Task) bool {
	resources := s.NodeResources(tasks[0].Node)
	granted := make(map[string]uint64)
	for _, task := range tasks {
		spec := s.taskSpec(task)
		if spec == nil || !task.Queued && !resources.CanHoldAgain(task) || !s.keepsVolumes(task, spec) {
			return false
		}
		resources.CountTask(task, 1)
		for _, grant := range task.Grants {
			// An embedding program's voter was told that its grant had ended, and cannot be asked here.
			pool := s.Pool(grant.Pool).GetPool()
			if grant.Voter != "" || !pool.Has(grant.Value) || s.Holder(grant.Pool, grant.Value) != 0 {
				return false
			}
			granted[grant.Pool]++
			if s.HeldCount(grant.Pool)+granted[grant.Pool] > pool.Size() {
				return false
			}
		}
	}
	return true
}

// keepsVolumes reports whether none of a task's volumes has been forgotten, or made anew on another node.
func (s *Snapshot) keepsVolumes(task *messages.Task, spec *messages.ServiceSpec) bool {
	elsewhere := func(volume *messages.Volume) bool { return volume.Node != task.Node }
	return !slices.ContainsFunc(s.existingVolumes(task, spec), elsewhere) && !s.lacksVolume(task, spec)
}

// reinstate makes a lost task live, in place of the replacement that waits for a node.
func (w *Writer) reinstate(service *ServiceView, lost *messages.Task) {
	for _, waiting := range w.live.slotTasks(lost.Service, lost.Slot) {
		if !waiting.Ended() {
			taskTable.Delete(w.tx, waiting)
		}
	}
	task := lost.ShallowCopy()
	task.State, task.Desired = w.live.stateBeforeLoss(lost), desireRun
	task.EndedAt, task.Reason = 0, ""
	if task.Handover == nil && !service.UpToDate(task) {
		// A reconciler examines the slot of a task that has a handover, and so finds this one to update.
		task.Handover = &messages.Handover{}
	}
	taskTable.Put(w.tx, task)

	if service.Spec.Concurrency > 0 && w.live.ServiceView(service.Id).ConcurrencyLeft() < 0 {
		w.deleteOneUnplaced(service.Id)
	}
}

func (w *Writer) deleteOneUnplaced(service uint64) {
	var last *messages.Task
	for task := range w.live.Tasks(service, 0) {
		if task.Node == 0 && !task.Ended() {
			last = task
		}
	}
	taskTable.Delete(w.tx, last)
}

// stateBeforeLoss says running only where the record proves it. Otherwise the agent soon says so itself. It
// never says assigned, which would let an agent that no longer has the task start it a second time.
func (s *Snapshot) stateBeforeLoss(task *messages.Task) messages.TaskState {
	template := s.Revision(task.Service, task.Revision).Spec.Template
	hooks := len(template.GetHooks().GetPreStart()) + len(template.GetHooks().GetPostStart())
	if task.Health != noHealthCheck || task.StartedAt != 0 && template.Health == nil && hooks == 0 {
		return taskRunning
	}
	return taskStarting
}

// reinstateGang reinstates all the members that have not succeeded, or none. It returns how many.
func (w *Writer) reinstateGang(gang *ServiceView, survived func(*messages.Task) bool) int {
	var round, lost []*messages.Task
	for slot := range gang.Slots {
		placed := slices.DeleteFunc(w.live.slotTasks(gang.Id, slot), (*messages.Task).Placeable)
		if len(placed) == 0 {
			return 0
		}
		round = append(round, placed[len(placed)-1])
	}
	// The loss of one member tells the others to stop. If all were told so, the gang was broken before.
	wasWhole := false
	for _, member := range round {
		switch {
		case member.Iteration != gang.Iteration || member.PlacedAt != round[0].PlacedAt:
			return 0
		case finishes(member, gang.Spec):
		case !survived(member) || len(member.Handover.GetSuccessors()) > 0:
			return 0
		default:
			wasWhole = wasWhole || member.Desired == desireRun
			lost = append(lost, member)
		}
	}
	if !wasWhole || gang.All.Live > 0 || !w.live.canHoldAgain(lost...) {
		return 0
	}

	taskTable.DeleteAll(w.tx, slices.Values(w.live.activeTasks(gang.Id)))
	for _, member := range lost {
		w.reinstate(gang, member)
	}
	placed := proto.CloneOf(w.live.GangPlacement(gang.Id))
	placed.Broken = false
	gangTable.Put(w.tx, placed)
	return len(lost)
}
