package broker

import (
	"cmp"
	"iter"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

// park sets an entry aside, unless room appeared while it was being planned. Later changes are still
// to be delivered, so between the two no wake-up is lost.
func (b *broker) park(c *kit.Context, snapshot *registry.Snapshot, e *entry) bool {
	service := snapshot.Rules(e.service)
	if service == nil {
		e.candidates.Clear()
		e.returned = false
		return false
	}
	if e.candidates.Len() == 0 {
		return false
	}
	guidance, until := b.guide(c, snapshot, service.ServiceView)
	var samples []*messages.Task
	for rules, group := range service.ByTemplate(e.candidates.Values()) {
		// Only the candidates count. A task that a voter holds may fit, and planning these again would not place it.
		if scheduler.FitsIn(snapshot, rules, guidance, roomsFor(snapshot, rules, group)) {
			return false
		}
		samples = append(samples, group[0].Task)
	}
	e.samples = samples
	b.noteHindrances(c, service, e, guidance, until)
	b.parked.Set(e.service, e)
	b.expected.clear(e.service)

	// Grants must not sit with tasks that cannot use them.
	returned := &plumbing.Return{Service: e.service, Parked: true}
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

// roomsFor visits the nodes that candidates could go to.
func roomsFor(snapshot *registry.Snapshot, service *registry.ServiceRules, candidates []*plumbing.Candidate) iter.Seq[registry.NodeResources] {
	if !service.MayBePinned() {
		return snapshot.AllNodeResources()
	}
	var rooms []registry.NodeResources
	for _, candidate := range candidates {
		home, bound := service.PinnedNode(candidate.Task.Slot)
		if !bound {
			return snapshot.AllNodeResources()
		}
		rooms = append(rooms, snapshot.NodeResources(home))
	}
	return slices.Values(rooms)
}

// fits reports whether a parked entry has room for any of its tasks.
func (b *broker) fits(c *kit.Context, snapshot *registry.Snapshot, service *registry.ServiceRules, e *entry, rooms iter.Seq[registry.NodeResources]) bool {
	guidance, until := b.guide(c, snapshot, service.ServiceView)
	for _, task := range e.samples {
		if scheduler.FitsAny(snapshot, service.ForTask(task), guidance, rooms) {
			return true
		}
	}
	b.noteHindrances(c, service, e, guidance, until)
	return false
}

// noteHindrances records what besides room could let in an entry that does not fit.
func (b *broker) noteHindrances(c *kit.Context, service *registry.ServiceRules, e *entry, guidance *plumbing.PlacementHints, until time.Time) {
	e.entangled = service.DependsOnOthers() || service.Spec.Template.HasVolumes() ||
		service.Spec.Preempt || guidance.Reservation != nil || len(guidance.ExcludedNodes) > 0
	e.unbar.Cancel()
	if !until.IsZero() {
		e.unbar = c.After(until.Sub(c.Now()), func() {
			if parked, _ := b.parked.Get(e.service); parked == e {
				b.wake(c, b.Registry.Snapshot(), []*entry{e})
				b.dispatch(c)
			}
		})
	}
}

// givenRoom returns the parked entries that fit a node that the commit touched. One that has had a
// strike, or that is entangled with others when a service or a node changes, may fit any node.
func (b *broker) givenRoom(c *kit.Context, snapshot *registry.Snapshot, effects *plumbing.Effects, struck []uint64) []*entry {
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
	var rooms []registry.NodeResources
	for _, node := range slices.Compact(nodes) {
		if room := snapshot.NodeResources(node); room.Schedulable {
			rooms = append(rooms, room)
		}
	}
	shifted := len(effects.Put.Services)+len(effects.Put.Providers)+len(effects.Deleted.Providers) > 0
	if len(rooms) == 0 && !shifted {
		return nil
	}
	return slices.DeleteFunc(b.parked.Values(), func(e *entry) bool {
		within := slices.Values(rooms)
		if e.entangled && (shifted || slices.Contains(struck, e.service)) {
			within = snapshot.AllNodeResources()
		} else if len(rooms) == 0 {
			return true
		}
		service := snapshot.Rules(e.service)
		return service != nil && !b.fits(c, snapshot, service, e, within)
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
	slices.SortFunc(entries, byRank)
	for _, e := range entries {
		_, e.woken = b.parked.Delete(e.service)
		if e.returned {
			e.returned = false
			c.Send(b.Ballot, &plumbing.Resume{Service: e.service})
			b.keepPlace(c, snapshot, e)
		}
	}
	for _, e := range entries {
		b.enqueue(snapshot, e)
	}
}

func byRank(x, y *entry) int {
	return cmp.Or(cmp.Compare(y.rank.Priority, x.rank.Priority), cmp.Compare(x.rank.Turn, y.rank.Turn))
}
