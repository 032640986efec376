package registry

import (
	"slices"

	"github.com/troupe/troupe/messages"
)

const twinReason = "another task has taken its place"

// identity is the work that a task does under its service's name: an item, or without one a slot.
type identity struct {
	item string
	slot uint64
}

func identityOf(task *messages.Task) identity {
	if task.Item != "" {
		return identity{item: task.Item}
	}
	return identity{slot: task.Slot}
}

// twins finds the tasks that are on their way out, that a new task must not run beside, and that its own slot does
// not show. They did its work before its item had another slot, or before its service was removed and applied
// again, or they use its directories. It serves one plan, and makes each search at most once.
type twins struct {
	service *ServiceView
	// removed has the tasks of services that were removed, and stopping has the service's own.
	removed, stopping *outgoing
}

// outgoing lists tasks that are on their way out.
type outgoing struct {
	// byIdentity has those with the service's name, and byNode those that may have a directory in common with it.
	byIdentity map[identity][]*messages.TaskRef
	byNode     map[uint64][]*messages.TaskRef
}

// of returns the twins of a task that goes to a node.
func (t *twins) of(task *messages.Task, node uint64) (live []*messages.Task) {
	v := t.service
	consider := func(refs []*messages.TaskRef, clashes func(twin *messages.Task) bool) {
		for _, ref := range refs {
			twin := v.snapshot.taskAt(ref)
			otherSlot := ref.Service != task.Service || ref.Slot != task.Slot
			if twin != nil && twin.Live() && otherSlot && !slices.Contains(live, twin) && clashes(twin) {
				live = append(live, twin)
			}
		}
	}
	for _, found := range []*outgoing{t.ofRemovedServices(), t.ofOwnService(task)} {
		if found == nil {
			continue
		}
		consider(found.byIdentity[identityOf(task)], func(twin *messages.Task) bool {
			return v.Spec.Template.Leased || v.mustNotOverlap(twin, task.Slot, node)
		})
		consider(found.byNode[node], func(twin *messages.Task) bool { return v.sharesDirectory(task, twin) })
	}
	return live
}

func (t *twins) ofRemovedServices() *outgoing {
	v := t.service
	if t.removed != nil || v.snapshot.departing.len() == 0 {
		return t.removed
	}
	t.removed = &outgoing{}
	for other := range v.snapshot.departing.values() {
		sameName := other.Namespace == v.Namespace && other.Name == v.Name
		if !sameName && !t.mindsDirectories() {
			continue
		}
		for task := range v.snapshot.Tasks(other.Id, 0) {
			if task.Live() {
				t.removed.add(task, sameName, t.mindsDirectories())
			}
		}
	}
	return t.removed
}

// ofOwnService looks only at tasks that are stopping. Those of a slot that is gone are told to stop before any is
// created for a new one.
func (t *twins) ofOwnService(task *messages.Task) *outgoing {
	v := t.service
	// Several slots on one directory are what was asked for. One slot is not.
	soleWriter := v.Slots == 1 && t.mindsDirectories()
	if v.All.Stopping == 0 || !v.Spec.Itemised && !soleWriter {
		return nil
	}
	// A task that has run under the same rules has outlasted its own twins, which spares each step of an update
	// the search.
	old := v.snapshot.Predecessor(task)
	if !soleWriter && old.GetStartedAt() != 0 && (v.snapshot.Leased(old) || !v.Spec.Template.Leased) {
		return nil
	}
	if t.stopping == nil {
		t.stopping = &outgoing{}
		for other := range v.snapshot.Tasks(v.Id, 0) {
			if other.Live() && !other.Staying() {
				t.stopping.add(other, true, soleWriter)
			}
		}
	}
	return t.stopping
}

func (t *twins) mindsDirectories() bool {
	return len(t.service.Spec.Template.Mounts()) > 0 && !t.service.startsFirstByRequest()
}

func (o *outgoing) add(task *messages.Task, byIdentity, byNode bool) {
	if o.byIdentity == nil {
		o.byIdentity, o.byNode = make(map[identity][]*messages.TaskRef), make(map[uint64][]*messages.TaskRef)
	}
	if id := identityOf(task); byIdentity {
		o.byIdentity[id] = append(o.byIdentity[id], task.Ref())
	}
	if byNode {
		o.byNode[task.Node] = append(o.byNode[task.Node], task.Ref())
	}
}

// outwait holds a task, which is the caller's own copy, until its twins have ended.
func (w *Writer) outwait(twins []*messages.Task, task *messages.Task) {
	for _, twin := range twins {
		awaited := slices.ContainsFunc(task.Handover.GetVictims(), func(ref *messages.TaskRef) bool { return ref.Id == twin.Id })
		if !awaited {
			w.succeed(w.live.taskAt(twin.Ref()), task, twinReason)
		}
	}
}
