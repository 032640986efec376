package gateway

import (
	"iter"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

func (g *gateway) locateLogs(c call, request *plumbing.LocateLogsRequest) {
	var slotOfItem *uint64
	if request.Item != "" {
		slot, failure := findItem(g.Registry.Snapshot(), request.Service, request.Item)
		if failure != nil {
			c.answer(failure)
			return
		}
		request = proto.CloneOf(request)
		request.Slots = []uint64{slot}
		slotOfItem = &slot
	}
	// A request that waits comes from a reader that has already begun, and its slots may have gone since.
	if failure := checkSlots(g.Registry.Snapshot(), request); failure != nil && !request.Wait {
		c.answer(failure)
		return
	}
	known := make(map[uint64]bool, len(request.Known))
	for _, node := range request.Known {
		known[node] = true
	}
	ended := func(snapshot *registry.Snapshot) bool {
		service := snapshot.ServiceView(request.Service)
		return service == nil || request.UntilEnded && service.All.Live == 0 && !service.MayStartTasks()
	}
	hasNews := func(snapshot *registry.Snapshot) bool {
		for node := range nodesWithOutput(snapshot, request) {
			if !known[node] {
				return true
			}
		}
		return !request.Wait || ended(snapshot)
	}
	g.await(c, maxWatch, hasNews, func() {
		snapshot := g.Registry.Snapshot()
		c.answer(&plumbing.LocateLogsResponse{
			Nodes: maps.Collect(nodesWithOutput(snapshot, request)), Ended: ended(snapshot), Slot: slotOfItem,
			ExpiredSlots: expiredSlots(snapshot, request),
		})
	})
}

// expiredSlots counts the requested slots that have finished, and whose output has expired.
func expiredSlots(snapshot *registry.Snapshot, request *plumbing.LocateLogsRequest) (count uint64) {
	job := snapshot.ServiceView(request.Service)
	if job == nil || !job.HasExpiredSlots {
		return 0
	}
	if len(request.Slots) == 0 {
		return uint64(job.SlotsWithoutResult())
	}
	for _, slot := range request.Slots {
		if snapshot.SlotResult(job.Id, slot).GetExpired() {
			count++
		}
	}
	return count
}

// findItem returns the slot that has an item.
func findItem(snapshot *registry.Snapshot, service uint64, item string) (uint64, *messages.Failure) {
	slot, found := snapshot.SlotOfItem(service, item)
	if !found {
		return 0, messages.Failf(messages.FailureCode_FAILURE_CODE_NOT_FOUND,
			"%s has no item %.200q", snapshot.Service(service).GetName(), item)
	}
	return slot, nil
}

// checkSlots refuses a slot that the service does not have, unless a task of it is still kept.
func checkSlots(snapshot *registry.Snapshot, request *plumbing.LocateLogsRequest) *messages.Failure {
	service := snapshot.ServiceView(request.Service)
	for _, slot := range request.Slots {
		if service != nil && !service.HasSlot(slot) && snapshot.LastTask(service.Id, slot) == nil {
			return messages.Failf(messages.FailureCode_FAILURE_CODE_NOT_FOUND,
				"%s has no slot %d: `troupe tasks %[1]s` shows its slots", service.Name, slot)
		}
	}
	return nil
}

// maxLocatedSlots bounds the slots that are looked up at each change. For more, every node of the service is read.
const maxLocatedSlots = 100

// nodesWithOutput yields the IDs and names of the nodes that may have had the requested tasks.
func nodesWithOutput(snapshot *registry.Snapshot, request *plumbing.LocateLogsRequest) iter.Seq2[uint64, string] {
	if len(request.Slots) == 0 || len(request.Slots) > maxLocatedSlots {
		return snapshot.NodesOf(request.Service)
	}
	var wanted []uint64
	for _, slot := range request.Slots {
		nodes, complete := nodesOfSlot(snapshot, request.Service, slot)
		if !complete {
			return snapshot.NodesOf(request.Service)
		}
		wanted = append(wanted, nodes...)
	}
	return func(yield func(uint64, string) bool) {
		for node, name := range snapshot.NodesOf(request.Service) {
			if slices.Contains(wanted, node) && !yield(node, name) {
				return
			}
		}
	}
}

// nodesOfSlot returns the nodes of a slot's tasks, as far as their records and the slot's result tell. That is not
// complete if the slot has had earlier tasks than those.
func nodesOfSlot(snapshot *registry.Snapshot, service, slot uint64) (nodes []uint64, complete bool) {
	for task := range snapshot.Tasks(service, slot) {
		if task.Slot != slot {
			break
		}
		if len(nodes) == 0 {
			complete = task.Attempt <= 1 && task.Revision <= 1 && task.Iteration == 0
		}
		nodes = append(nodes, task.Node)
	}
	if len(nodes) > 0 {
		return nodes, complete
	}
	result := snapshot.SlotResult(service, slot)
	onlyOne := result.GetAttempt() <= 1 && snapshot.Service(service).GetIteration() == 0
	return []uint64{result.GetNode()}, onlyOne
}

func (g *gateway) readLogs(c call, request *plumbing.ReadLogsRequest) {
	if request.Request == nil {
		c.answer(messages.Failf(invalid, "the request names no stream"))
		return
	}
	resume := g.startWaiting(c)
	if resume == nil {
		return
	}
	g.ask(c, g.leaderActor(g.Nodes), request, func(reply proto.Message) {
		resume()
		c.answer(reply)
	})
}
