package registry

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// An update tries one new task first. No other slot is updated until that one has stayed healthy for min_healthy,
// and has taken over.

// FirstTask returns the task that an update is trying first, or nil if there is none now.
func (v *ServiceView) FirstTask() *messages.Task {
	if !v.Rollout.GetAwaitsFirstTask() {
		return nil
	}
	task := v.snapshot.taskAt(v.Rollout.FirstTask)
	if task == nil || task.Ended() || task.Desired == desireStop || !v.UpToDate(task) && v.ReplaceReason(task) != "" {
		return nil
	}
	return task
}

// triesFirst reports whether a change that begins an update is to be tried on one task. A rollback is not, since it
// goes to what has run before. The service has yet to be stored.
func (w *Writer) triesFirst(service, was *plumbing.Service, spec *messages.ServiceSpec) bool {
	revised := service.TemplateRevision != was.TemplateRevision
	restores := revised && w.live.Revision(service.Id, service.TemplateRevision).GetRestores() != 0
	return spec.Update.MinHealthyTime() > 0 && !restores
}

// tryFirst makes a successor the update's first task, if it waits for one.
func (w *Writer) tryFirst(task *messages.Task) {
	service := w.live.ServiceView(task.Service)
	if service.Rollout.GetAwaitsFirstTask() && service.FirstTask() == nil {
		next := proto.CloneOf(service.Service)
		next.Rollout.FirstTask = task.Ref()
		w.services.put(next)
	}
}

// awaitsFirst reports whether a task must not be updated until the first task has taken over. One on a draining
// node need not wait.
func (w *Writer) awaitsFirst(old *messages.Task) bool {
	if !w.live.Service(old.Service).Rollout.GetAwaitsFirstTask() {
		return false
	}
	draining := w.live.NodeResources(old.Node).Provider.GetNode().GetDrainDeadline() != 0
	return !draining && w.live.ServiceView(old.Service).FirstTask() != nil
}

// tryInEmptySlot makes a slot's next task the update's first, if no old task is left for another to be tried beside.
// Otherwise the loss of the first task would end the update with nothing tried. Ended is the slot's last task, or nil.
func (w *Writer) tryInEmptySlot(task, ended *messages.Task) {
	rollout := w.live.Service(task.Service).Rollout
	if ended == nil || rollout.GetState() != updating || !rollout.AwaitsFirstTask || rollout.From == 0 {
		return
	}
	service := w.live.ServiceView(task.Service)
	if service.FirstTask() != nil || service.All.Live > service.Current.Live || service.UpdateHeld() {
		return
	}
	next := task.Edit()
	next.Replacement = true
	next.Handover = &messages.Handover{Predecessor: &messages.TaskStop{Task: ended.Ref(), Reason: ReasonReplaced}}
	w.tasks.put(next)
	w.tryFirst(next)
}

// passFirst lets the other slots follow, if a task that takes over is the update's first.
func (w *Writer) passFirst(task *messages.Task) {
	service := w.live.Service(task.Service)
	if service.Rollout.GetFirstTask().GetId() == task.Id {
		next := proto.CloneOf(service)
		next.Rollout.AwaitsFirstTask, next.Rollout.FirstTask = false, nil
		w.services.put(next)
	}
}
