package registry

import "github.com/troupe/troupe/messages"

const twinReason = "another task has taken its place"

// identity is what a lease keeps from running twice under one service's name: an item, or without one a slot.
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

// twins finds the live copies of a leased task that its own slot does not show: its item has had another slot,
// or its service was removed and applied again. It serves one plan, and searches at most once.
type twins struct {
	service *Standing
	found   map[identity][]*messages.TaskRef
}

func (t *twins) of(task *messages.Task) (live []*messages.Task) {
	s := t.service.snapshot
	if !t.service.Spec.Template.Leased {
		return nil
	}
	// A task that has run with a lease has outlasted its own twins.
	if old := s.Predecessor(task); old.GetStartedAt() != 0 && s.Leased(old) {
		return nil
	}
	if t.found == nil {
		t.search()
	}
	for _, ref := range t.found[identityOf(task)] {
		if twin := s.taskAt(ref); twin != nil && twin.Live() && (ref.Service != task.Service || ref.Slot != task.Slot) {
			live = append(live, twin)
		}
	}
	return live
}

func (t *twins) search() {
	s := t.service.snapshot
	t.found = make(map[identity][]*messages.TaskRef)
	add := func(service uint64) {
		for task := range s.Tasks(service, 0) {
			if id := identityOf(task); task.Live() && (service != t.service.Id || !task.Staying()) {
				t.found[id] = append(t.found[id], task.Ref())
			}
		}
	}
	// The tasks of a slot that is gone are told to stop before any is created for a new one.
	if t.service.Spec.Itemised && t.service.All.Stopping > 0 {
		add(t.service.Id)
	}
	for other := range s.departing.values() {
		if other.Namespace == t.service.Namespace && other.Name == t.service.Name {
			add(other.Id)
		}
	}
}

// outwait holds a task, which is the caller's own copy, until its twins have ended.
func (w *Writer) outwait(twins []*messages.Task, task *messages.Task) {
	for _, twin := range twins {
		w.succeed(w.live.taskAt(twin.Ref()), task, twinReason)
	}
}
