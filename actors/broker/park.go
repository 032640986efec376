package broker

import (
	"iter"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/place"
)

// parkOrEnqueue parks an entry for which a planner found no room, unless room has appeared meanwhile. Later changes
// are still to be delivered, so between the two no wake-up is lost.
func (b *broker) parkOrEnqueue(c *kit.Context, snapshot *registry.Snapshot, e *entry) {
	service := snapshot.PlacementRules(e.service)
	if service == nil {
		e.candidates.Clear()
		e.returned = false
	}
	if e.candidates.Len() == 0 {
		b.dropIfEmpty(e)
		return
	}
	hints, until := b.hints(c, service.ServiceView)
	var samples []*messages.Task
	for rules, group := range service.ByTemplate(e.candidates.Values()) {
		// Only the candidates count. A task that a voter holds may fit, and planning these again would not place it.
		if place.FitsOneOf(rules, hints, group) {
			b.enqueue(snapshot, e)
			return
		}
		samples = append(samples, group[0].Task)
	}
	e.samples = samples
	b.setWakeConditions(c, service, e, hints, until)
	b.parked.Set(e.service, e)
	b.expected.clear(e.service)

	// Grants must not stay with tasks that cannot use them.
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
}

// setWakeConditions records what, besides more room, could let in an entry that does not fit.
func (b *broker) setWakeConditions(
	c *kit.Context, service *registry.ServiceRules, e *entry, hints *plumbing.PlacementHints, excludedUntil time.Time,
) {
	e.dependsOnOthers = service.DependsOnOthers() || service.Spec.Template.HasVolumes() ||
		service.Spec.Preempt || hints.Reservation != nil || len(hints.ExcludedNodes) > 0
	e.exclusionEnd.Cancel()
	if !excludedUntil.IsZero() {
		e.exclusionEnd = c.After(excludedUntil.Sub(c.Now()), func() {
			if parked, _ := b.parked.Get(e.service); parked == e {
				b.wake(c, b.Registry.Snapshot(), []*entry{e})
				b.dispatch(c)
			}
		})
	}
}

// wakeForRoom wakes the parked entries that fit a node that a commit has changed. An entry that depends on others
// may fit any node once a service, a node or its own start failures have changed. Failing lists those services.
func (b *broker) wakeForRoom(c *kit.Context, s *registry.Snapshot, effects *plumbing.Effects, failing []uint64) {
	if b.parked.Len() == 0 {
		return
	}
	var ids []uint64
	for _, task := range effects.Put.Tasks {
		ids = append(ids, task.Node)
	}
	for _, provider := range effects.Put.Providers {
		ids = append(ids, provider.Id)
	}
	slices.Sort(ids)
	var nodes []fit.NodeResources
	for _, id := range slices.Compact(ids) {
		if node := s.NodeResources(id); node.Schedulable {
			nodes = append(nodes, node)
		}
	}
	othersChanged := len(effects.Put.Services)+len(effects.Put.Providers)+len(effects.Deleted.Providers) > 0
	if len(nodes) == 0 && !othersChanged {
		return
	}
	b.wakeIfFits(c, s, func(e *entry) iter.Seq[fit.NodeResources] {
		switch {
		case e.dependsOnOthers && (othersChanged || slices.Contains(failing, e.service)):
			return s.AllNodeResources()
		case len(nodes) > 0:
			return slices.Values(nodes)
		}
		return nil
	})
}

// wakeIfFits wakes each parked entry that has room on its nodes, or whose service is gone. Nil skips the entry.
func (b *broker) wakeIfFits(c *kit.Context, s *registry.Snapshot, nodesOf func(*entry) iter.Seq[fit.NodeResources]) {
	var fitting []*entry
	for _, e := range b.parked.Values() {
		nodes := nodesOf(e)
		if nodes == nil {
			continue
		}
		if service := s.PlacementRules(e.service); service != nil {
			hints, until := b.hints(c, service.ServiceView)
			fits := func(task *messages.Task) bool { return place.FitsAny(service.ForTask(task), hints, nodes) }
			if !slices.ContainsFunc(e.samples, fits) {
				b.setWakeConditions(c, service, e, hints, until)
				continue
			}
		}
		fitting = append(fitting, e)
	}
	b.wake(c, s, fitting)
}

func (b *broker) wake(c *kit.Context, snapshot *registry.Snapshot, entries []*entry) {
	if len(entries) == 0 {
		return
	}
	// The entries that are being evaluated, and those whose tasks need another vote, will want the same room.
	for _, e := range b.evaluating.Values() {
		b.expectUnlessWaiting(c, snapshot, e.service)
	}
	// The first to be resumed has the first pick of the pools.
	slices.SortFunc(entries, byRank)
	for _, e := range entries {
		_, e.woken = b.parked.Delete(e.service)
		if e.returned {
			e.returned = false
			c.Send(b.Ballot, &plumbing.Resume{Service: e.service})
			b.keepRank(c, snapshot.ServiceView(e.service), e.rank.Sequence)
		}
	}
	for _, e := range entries {
		b.enqueue(snapshot, e)
	}
}

func byRank(a, b *entry) int { return a.rank.Compare(b.rank) }
