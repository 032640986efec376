package broker

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

// park sets an entry aside, unless room appeared while it was being planned. Later changes are still
// to be delivered, so between the two no wake-up is lost.
func (b *broker) park(c *kit.Context, snapshot *registry.Snapshot, e *entry) bool {
	service := snapshot.Standing(e.service)
	if service == nil {
		e.candidates.Clear()
		e.returned = false
		return false
	}
	if e.candidates.Len() == 0 || fits(snapshot, service, e) {
		return false
	}
	b.parked.Set(e.service, e)
	b.expected.clear(e.service)

	// Grants must not sit with tasks that cannot use them.
	returned := &messages.Return{Service: e.service, Parked: true}
	for _, candidate := range e.candidates.Values() {
		if len(candidate.Grants) > 0 {
			e.candidates.Delete(candidate.Task.Id)
			returned.Tasks = append(returned.Tasks, candidate.Task)
		}
	}
	if len(returned.Tasks) > 0 {
		e.returned = true
		c.Send(b.Ballot, returned)
	}
	return true
}

func fits(snapshot *registry.Snapshot, service *registry.Standing, e *entry) bool {
	if !service.Spec.IsGlobal() {
		return scheduler.FitsAny(snapshot, service, snapshot.Rooms())
	}
	return slices.ContainsFunc(e.candidates.Values(), func(candidate *messages.Candidate) bool {
		return snapshot.Room(candidate.Task.Slot).Fits(service.Needs())
	})
}

// givenRoom returns the parked entries that fit a node that the commit touched.
func (b *broker) givenRoom(snapshot *registry.Snapshot, effects *messages.Effects) []*entry {
	if b.parked.Len() == 0 {
		return nil
	}
	var nodes []uint64
	for _, task := range effects.Put.Tasks {
		nodes = append(nodes, task.Node)
	}
	for _, provider := range effects.Put.Providers {
		nodes = append(nodes, provider.Id)
	}
	slices.Sort(nodes)
	var rooms []registry.Room
	for _, node := range slices.Compact(nodes) {
		if room := snapshot.Room(node); room.Ready {
			rooms = append(rooms, room)
		}
	}
	if len(rooms) == 0 {
		return nil
	}
	return slices.DeleteFunc(b.parked.Values(), func(e *entry) bool {
		service := snapshot.Standing(e.service)
		return service != nil && !scheduler.FitsAny(snapshot, service, slices.Values(rooms))
	})
}

func (b *broker) wake(c *kit.Context, snapshot *registry.Snapshot, entries []*entry) {
	if len(entries) == 0 {
		return
	}
	// Those that are out now, and those that need another ballot, will want the same room.
	for _, e := range b.flying.Values() {
		b.expect(c, snapshot, e.service)
	}
	// The first to be resumed has the first pick of the pools.
	slices.SortFunc(entries, func(x, y *entry) int {
		return cmp.Or(cmp.Compare(y.rank.Priority, x.rank.Priority), cmp.Compare(x.rank.Turn, y.rank.Turn))
	})
	for _, e := range entries {
		_, e.woken = b.parked.Delete(e.service)
		if e.returned {
			e.returned = false
			c.Send(b.Ballot, &messages.Resume{Service: e.service})
			b.keepPlace(c, snapshot, e)
		}
	}
	for _, e := range entries {
		b.enqueue(snapshot, e)
	}
}
