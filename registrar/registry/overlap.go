package registry

import (
	"path"
	"slices"

	"github.com/troupe/troupe/messages"
)

// By default two tasks of a slot run together only where that is known to be safe. This file says when it is not.

// AnyNode stands for the node of a task that has not been placed.
const AnyNode = 0

// StopsFirst reports whether a task must end before its successor starts on a node. With AnyNode it reports whether
// that is so wherever the successor goes.
func (v *ServiceView) StopsFirst(old *messages.Task, node uint64) bool {
	template := v.Spec.Template
	switch {
	case v.Spec.Loaded, template.Exclusive(), v.templateOf(old).Exclusive(), v.mustNotOverlap(old, old.Slot, node):
		return true
	case v.startsFirstByRequest():
		return false
	}
	// A task that is up to date is only changing nodes, and its port is no obstacle to that.
	return len(template.Claims) > 0 || !v.UpToDate(old) && template.SharedPort(template) != 0
}

// StopsToMove reports whether a task that moves must end before its successor starts. A move has no
// ballot, so the two would hold the same grants.
func (v *ServiceView) StopsToMove() bool {
	template := v.Spec.Template
	return template.Exclusive() || len(template.Claims) > 0 || v.Spec.Loaded ||
		v.Spec.Update.GetOrder() == messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST ||
		template.WritesData() && !v.startsFirstByRequest()
}

func (v *ServiceView) startsFirstByRequest() bool {
	return v.Spec.Update.GetOrder() == messages.UpdateOrder_UPDATE_ORDER_START_FIRST
}

// mustNotOverlap reports whether a slot's new task, on a node, could damage the data of an old task that does the
// same work. The old one may be of a service that had the same name.
func (v *ServiceView) mustNotOverlap(old *messages.Task, slot, node uint64) bool {
	switch {
	case v.Spec.Update.GetOrder() == messages.UpdateOrder_UPDATE_ORDER_STOP_FIRST || v.hasOwnVolumes(slot):
		return true
	case v.startsFirstByRequest():
		return false
	}
	was, next := v.templateOf(old), v.Spec.Template
	if was.WritesData() || next.WritesData() {
		return true
	}
	// A process can write anywhere on its node. Only a service whose replicas may share a node has shown that
	// its copies can run side by side.
	process := was.Driver() == messages.ProcessDriver || next.Driver() == messages.ProcessDriver
	return process && node == old.Node && (v.Slots == 1 || v.Spec.IsGlobal())
}

// sharesDirectory reports whether a new task mounts a volume or a path that a task on its node does, and one of the
// two writes there.
func (v *ServiceView) sharesDirectory(task, other *messages.Task) bool {
	s := v.snapshot
	theirs := s.taskSpec(other)
	if !v.Spec.Template.WritesData() && !theirs.GetTemplate().WritesData() {
		return false
	}
	for _, mount := range v.Spec.Template.Mounts() {
		for _, their := range theirs.GetTemplate().Mounts() {
			if mount.GetPath() != "" && path.Clean(mount.GetPath()) == path.Clean(their.GetPath()) &&
				(mount.WritesData() || their.WritesData()) {
				return true
			}
		}
	}
	mounted := s.VolumesMountedBy(other, theirs)
	return slices.ContainsFunc(s.existingVolumes(task, v.Spec), func(volume *messages.Volume) bool {
		return slices.Contains(mounted, volume)
	})
}

// work tells a service's tasks apart by what they do: their item, or without one their slot.
type work struct {
	item string
	slot uint64
}

func workOf(task *messages.Task) work {
	if task.Item != "" {
		return work{item: task.Item}
	}
	return work{slot: task.Slot}
}

// overlapFinder finds tasks of other slots that are stopping, and that a new task must not run beside. Such a task
// had the same item under another slot number, or belongs to a removed service of the same name, or uses the same
// directories. A finder serves one plan, and makes each search at most once.
type overlapFinder struct {
	service *ServiceView
	// removed has the tasks of services that were removed, and stopping has the service's own.
	removed, stopping *outgoingTasks
}

// outgoingTasks lists tasks that are on their way out.
type outgoingTasks struct {
	// byWork has those with the service's name, and byNode those that may have a directory in common with it.
	byWork map[work][]*messages.TaskRef
	byNode map[uint64][]*messages.TaskRef
}

// find returns the tasks that must end before this one starts on a node.
func (f *overlapFinder) find(task *messages.Task, node uint64) (live []*messages.Task) {
	v := f.service
	consider := func(refs []*messages.TaskRef, clashes func(other *messages.Task) bool) {
		for _, ref := range refs {
			other := v.snapshot.taskAt(ref)
			otherSlot := ref.Service != task.Service || ref.Slot != task.Slot
			if other != nil && other.Live() && otherSlot && !slices.Contains(live, other) && clashes(other) {
				live = append(live, other)
			}
		}
	}
	for _, found := range []*outgoingTasks{f.ofRemovedServices(), f.ofOwnService(task)} {
		if found == nil {
			continue
		}
		consider(found.byWork[workOf(task)], func(other *messages.Task) bool {
			return v.Spec.Template.Leased || v.mustNotOverlap(other, task.Slot, node)
		})
		consider(found.byNode[node], func(other *messages.Task) bool { return v.sharesDirectory(task, other) })
	}
	return live
}

func (f *overlapFinder) ofRemovedServices() *outgoingTasks {
	v := f.service
	if f.removed != nil || removedServices.Len(v.snapshot.db) == 0 {
		return f.removed
	}
	f.removed = &outgoingTasks{}
	for other := range removedServices.Values(v.snapshot.db) {
		sameName := other.Namespace == v.Namespace && other.Name == v.Name
		if !sameName && !f.checksDirectories() {
			continue
		}
		for task := range v.snapshot.Tasks(other.Id, 0) {
			if task.Live() {
				f.removed.add(task, sameName, f.checksDirectories())
			}
		}
	}
	return f.removed
}

// ofOwnService looks only at tasks that are stopping. Those of a slot that is gone are told to stop before any is
// created for a new one.
func (f *overlapFinder) ofOwnService(task *messages.Task) *outgoingTasks {
	v := f.service
	// A user who gives several slots one directory has asked for several writers. One with a single slot has not.
	soleWriter := v.Slots == 1 && f.checksDirectories()
	if v.All.Stopping == 0 || !v.Spec.Itemised && !soleWriter {
		return nil
	}
	// A predecessor that started under the same rules has waited for such tasks already. That spares each step of an
	// update the search.
	old := v.snapshot.Predecessor(task)
	if !soleWriter && old.GetStartedAt() != 0 && (v.snapshot.Leased(old) || !v.Spec.Template.Leased) {
		return nil
	}
	if f.stopping == nil {
		f.stopping = &outgoingTasks{}
		for other := range v.snapshot.Tasks(v.Id, 0) {
			if other.Live() && !other.LiveAndWanted() {
				f.stopping.add(other, true, soleWriter)
			}
		}
	}
	return f.stopping
}

func (f *overlapFinder) checksDirectories() bool {
	return len(f.service.Spec.Template.Mounts()) > 0 && !f.service.startsFirstByRequest()
}

func (o *outgoingTasks) add(task *messages.Task, byWork, byNode bool) {
	if o.byWork == nil {
		o.byWork, o.byNode = make(map[work][]*messages.TaskRef), make(map[uint64][]*messages.TaskRef)
	}
	if id := workOf(task); byWork {
		o.byWork[id] = append(o.byWork[id], task.Ref())
	}
	if byNode {
		o.byNode[task.Node] = append(o.byNode[task.Node], task.Ref())
	}
}

// waitForOverlapping holds a task, which is the caller's own copy, until those that it must not run beside have ended.
func (w *Writer) waitForOverlapping(finder *overlapFinder, task *messages.Task) {
	for _, other := range finder.find(task, task.Node) {
		if !listsTask(task.Handover.GetVictims(), other.Id) {
			w.stopAndWaitFor(w.live.taskAt(other.Ref()), task, "another task has taken its place")
		}
	}
}
