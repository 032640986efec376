package locator

import (
	"cmp"
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/messages"
)

// view holds the tasks that can take messages.
type view struct {
	tasks map[uint64]*location
	slots index[uint64]
	items index[string]
}

type location struct {
	task, slot        uint64
	item, address, id string
}

// index may have two tasks for a key, while one takes over from the other.
type index[K comparable] map[K][]*location

func newView() *view {
	return &view{tasks: map[uint64]*location{}, slots: index[uint64]{}, items: index[string]{}}
}

func (v *view) apply(notification *messages.Notification) {
	for _, task := range notification.DeletedTasks {
		v.remove(task)
	}
	for _, task := range notification.Tasks {
		v.remove(task.Id)
		healthy := task.Health == messages.Health_HEALTH_UNSPECIFIED || task.Health == messages.Health_HEALTH_HEALTHY
		if task.ActorId == "" || !healthy || task.Desired != messages.DesiredState_DESIRED_STATE_RUN {
			continue
		}
		p := &location{task: task.Id, slot: task.Slot, item: task.Item, address: task.ActorAddress, id: task.ActorId}
		v.tasks[p.task] = p
		v.slots[p.slot] = append(v.slots[p.slot], p)
		if p.item != "" {
			v.items[p.item] = append(v.items[p.item], p)
		}
	}
}

func (v *view) remove(task uint64) {
	if p := v.tasks[task]; p != nil {
		delete(v.tasks, task)
		v.slots.remove(p.slot, p)
		v.items.remove(p.item, p)
	}
}

func (x index[K]) remove(key K, p *location) {
	x[key] = slices.DeleteFunc(x[key], func(other *location) bool { return other == p })
	if len(x[key]) == 0 {
		delete(x, key)
	}
}

// newest returns a new PID, which the caller may keep, for the latest task of a key.
func (x index[K]) newest(key K) *actor.PID {
	if len(x[key]) == 0 {
		return nil
	}
	p := slices.MaxFunc(x[key], func(a, b *location) int { return cmp.Compare(a.task, b.task) })
	return actor.NewPID(p.address, p.id)
}
