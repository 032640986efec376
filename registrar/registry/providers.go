package registry

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// maxTombstones is how many removals are kept whole. Older ones collapse into the floor.
const maxTombstones = 1024

func (w *Writer) admit(provider *plumbing.Provider, outcome *plumbing.Outcome) *messages.Failure {
	id := provider.GetId()
	switch {
	case provider.GetKind() == nil:
		return messages.Failf(invalid, "a provider is a node or a pool")
	case w.live.Provider(id) != nil:
		return messages.Failf(exists, "provider %d is already admitted", id)
	case id != 0 && (id <= w.live.Meta().GetTombstoneFloor() || w.live.tombstones.get(key{a: id}) != nil):
		return wasRemoved(provider.Name)
	case w.live.providerIDs.get(providerName(provider)) != 0:
		return messages.Failf(exists, "another %s is named %s", providerName(provider).scope, provider.Name)
	}
	outcome.Provider = w.enrol(provider)
	return nil
}

func wasRemoved(member string) *messages.Failure {
	return messages.Failf(removed, "%s was removed from the cluster, and cannot return under the same identity: join again with an empty data directory", member)
}

func (w *Writer) enrol(provider *plumbing.Provider) uint64 {
	meta, admitted := w.editMeta(), proto.CloneOf(provider)
	if admitted.Id == 0 {
		admitted.Id = issue(&meta.LastProvider)
	}
	meta.LastProvider = max(meta.LastProvider, admitted.Id)
	w.providers.put(admitted)
	w.event(providerName(admitted).scope+".admitted", "", admitted.Name, "%s", offer(admitted))
	return admitted.Id
}

func offer(provider *plumbing.Provider) string {
	if node := provider.GetNode(); node.GetState() == nodeJoining {
		return "it has yet to connect"
	} else if node != nil {
		total := fit.AmountOf(node.Resources)
		text := units.CPU(total.CPU) + " CPU, " + units.Bytes(total.Memory)
		for _, devices := range fit.NeedOf(&messages.TaskTemplate{Resources: node.Resources}).Devices {
			text += ", " + units.CPU(devices.Millis) + " " + devices.Kind
		}
		return text
	}
	return units.Count(provider.GetPool().Size(), "value")
}

func (w *Writer) removeProvider(id uint64) *messages.Failure {
	provider := w.live.Provider(id)
	if provider == nil || provider.GetNode().GetRemoved() {
		return messages.Failf(notFound, "there is no provider %d", id)
	}
	if provider.GetPool() != nil {
		if failure := w.live.checkUnclaimed(provider.Name); failure != nil {
			return failure
		}
	}
	lost := w.retire(provider)
	w.tombstones.put(&plumbing.Tombstone{Provider: provider, RemovedAt: w.now})
	if w.live.tombstones.len() > maxTombstones {
		oldest, meta := w.live.tombstones.first(), w.editMeta()
		meta.TombstoneFloor = max(meta.TombstoneFloor, oldest.Provider.Id)
		w.tombstones.delete(oldest)
	}
	w.event(providerName(provider).scope+".removed", "", provider.Name, "%s lost", units.Count(lost, "task"))
	return nil
}

// retire deletes a provider, and loses its tasks. A task with a lease may run for a while yet, so it
// keeps its slot and the node its record until the evictor has waited that out.
func (w *Writer) retire(provider *plumbing.Provider) (lost int) {
	for _, task := range slices.Collect(w.live.TasksOn(provider.Id)) {
		if !w.live.Leased(task) && w.lose(task.Ref(), provider.Id, "its node was removed") {
			lost++
		}
	}
	w.forgetGlobalSlots(provider.Id)
	if w.live.NodeResources(provider.Id).Tasks == 0 {
		w.providers.delete(provider)
		return lost
	}
	lingering := proto.CloneOf(provider)
	lingering.GetNode().State, lingering.GetNode().Removed = nodeUnreachable, true
	w.providers.put(lingering)
	return lost
}

// forgetGlobalSlots keeps a node that is gone from counting against a global service for ever. A
// job's outcomes stand.
func (w *Writer) forgetGlobalSlots(node uint64) {
	for service := range w.live.Services() {
		if w.live.Spec(service).Mode == messages.Mode_MODE_GLOBAL {
			w.markSlot(service.Id, node, noOutcome)
			w.attempts.delete(w.live.Attempts(service.Id, node))
		}
	}
}

func (s *Snapshot) checkUnclaimed(pool string) *messages.Failure {
	for service := range s.Services() {
		if !service.Removed && slices.Contains(s.Spec(service).Template.Claims, pool) {
			return messages.Failf(conflict, "pool %s is claimed by %s in namespace %s: remove that first", pool, service.Name, service.Namespace)
		}
	}
	if held := s.HeldCount(pool); held > 0 {
		return messages.Failf(conflict, "pool %s is still held by %s: try again when they have ended", pool, units.Count(held, "task"))
	}
	return nil
}

func (w *Writer) removePool(pool string) *messages.Failure {
	provider := w.live.Pool(pool)
	if provider == nil {
		return messages.Failf(notFound, "there is no pool %q", pool)
	}
	return w.removeProvider(provider.Id)
}

// declarePool may shrink a pool below what is held. Holders keep their values, and nothing more is
// granted until there is room.
func (w *Writer) declarePool(declared *messages.PoolDeclaration) *messages.Change {
	old := w.live.Pool(declared.Name)
	next := &plumbing.Provider{Id: old.GetId(), Name: declared.Name, Kind: &plumbing.Provider_Pool{Pool: declared.Pool}}
	change := &messages.Change{Kind: poolScope, Name: declared.Name, Id: next.Id, Action: "unchanged"}
	switch {
	case old == nil:
		change.Id, change.Action = w.enrol(next), "created"
	case !proto.Equal(old.GetPool(), declared.Pool):
		change.Action = "updated"
		w.providers.put(next)
		w.event("pool.updated", "", next.Name, "%s", offer(next))
	}
	return change
}
