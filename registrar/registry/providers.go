package registry

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/describe"
)

// maxTombstones is how many removals are kept whole. For older ones, Meta.TombstoneFloor stands in.
const maxTombstones = 1024

func removedFailure(member string) *messages.Failure {
	return messages.Failf(removed, "%s was removed from the cluster, and cannot return under the same identity: "+
		"join again with an empty data directory", member)
}

// addProvider stores a new provider, whose name must be free. It gets the next ID unless it has one.
func (w *Writer) addProvider(provider *plumbing.Provider) uint64 {
	meta := w.editMeta()
	admitted := proto.CloneOf(provider)
	if admitted.Id == 0 {
		admitted.Id = nextID(&meta.LastProvider)
	}
	meta.LastProvider = max(meta.LastProvider, admitted.Id)
	providerTable.Put(w.tx, admitted)
	w.event(providerName(admitted).scope+".admitted", "", admitted.Name, "%s", describe.Offer(admitted))
	return admitted.Id
}

// removeProvider deletes a provider, leaves a tombstone, and declares its tasks lost. A task with a lease may run for a
// while yet. So it keeps its slot, and the node keeps its record, until the evictor has waited for the lease to end.
func (w *Writer) removeProvider(provider *plumbing.Provider) {
	lost := 0
	for _, task := range slices.Collect(w.live.TasksOn(provider.Id)) {
		// The loss of one task may have changed another.
		if task := w.live.taskAt(task.Ref()); task.Live() && !w.live.Leased(task) {
			w.applyStatus(task, &messages.TaskStatus{State: taskLost, Reason: reasonNodeRemoved})
			lost += int(count(!task.Queued))
		}
	}
	w.forgetGlobalSlots(provider.Id)
	if w.live.NodeResources(provider.Id).Tasks == 0 {
		providerTable.Delete(w.tx, provider)
	} else {
		w.updateNode(provider, func(n *plumbing.Node) { n.State, n.Removed = nodeUnreachable, true })
	}

	tombstoneTable.Put(w.tx, &plumbing.Tombstone{Provider: provider, RemovedAt: w.now})
	if tombstoneTable.Len(w.live.db) > maxTombstones {
		oldest := tombstoneTable.First(w.live.db)
		w.editMeta().TombstoneFloor = max(w.live.Meta().GetTombstoneFloor(), oldest.Provider.Id)
		tombstoneTable.Delete(w.tx, oldest)
		w.forgetNodeOfServices(oldest.Provider.Id)
	}
	w.event(providerName(provider).scope+".removed", "", provider.Name, "%s lost", units.Count(lost, "task"))
}

// forgetGlobalSlots keeps a node that is gone from counting against a global service for ever. A
// job's outcomes stand.
func (w *Writer) forgetGlobalSlots(node uint64) {
	for service := range w.live.Services() {
		if w.live.Spec(service).Mode == messages.Mode_MODE_GLOBAL {
			w.markSlot(service.Id, node, noOutcome)
			attemptsTable.Delete(w.tx, w.live.Attempts(service.Id, node))
		}
	}
}

func (w *Writer) removePool(pool string) *messages.Failure {
	provider := w.live.Pool(pool)
	if provider == nil {
		return messages.Failf(notFound, "there is no pool %q", pool)
	}
	for service := range w.live.Services() {
		if !service.Removed && slices.Contains(w.live.Spec(service).Template.Claims, pool) {
			return messages.Failf(conflict, "pool %s is claimed by %s in namespace %s: remove that first", pool,
				service.Name, service.Namespace)
		}
	}
	if held := w.live.HeldCount(pool); held > 0 {
		return messages.Failf(conflict, "pool %s is still held by %s: try again when they have ended", pool,
			units.Count(held, "task"))
	}
	w.removeProvider(provider)
	return nil
}

// applyPool may shrink a pool below what is held. Holders keep their values, and nothing more is
// granted until there is room.
func (w *Writer) applyPool(declared *messages.PoolDeclaration) *messages.Change {
	old := w.live.Pool(declared.Name)
	next := &plumbing.Provider{Id: old.GetId(), Name: declared.Name, Kind: &plumbing.Provider_Pool{Pool: declared.Pool}}
	change := &messages.Change{Kind: poolScope, Name: declared.Name, Id: next.Id, Action: "unchanged"}
	switch {
	case old == nil:
		change.Action = "created"
		change.Id = w.addProvider(next)
	case !proto.Equal(old.GetPool(), declared.Pool):
		change.Action = "updated"
		providerTable.Put(w.tx, next)
		w.event("pool.updated", "", next.Name, "%s", describe.Offer(next))
	}
	return change
}
