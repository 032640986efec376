package gateway

import (
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

func (g *gateway) locateLogs(c call, request *plumbing.LocateLogsRequest) {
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
		response := &plumbing.LocateLogsResponse{Nodes: make(map[uint64]string), Ended: ended(snapshot)}
		for node := range nodesWithOutput(snapshot, request) {
			response.Nodes[node] = nodeName(snapshot, node)
		}
		c.answer(response)
	})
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

// nodesWithOutput yields the nodes that have had the requested tasks, some of them more than once.
func nodesWithOutput(snapshot *registry.Snapshot, request *plumbing.LocateLogsRequest) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		if len(request.Slots) == 0 || len(request.Slots) > maxLocatedSlots {
			for node := range snapshot.CountsByNode(request.Service) {
				if !yield(node) {
					return
				}
			}
			return
		}
		for _, slot := range request.Slots {
			for task := range snapshot.Tasks(request.Service, slot) {
				if task.Slot != slot {
					break
				}
				if task.Node != 0 && !yield(task.Node) {
					return
				}
			}
		}
	}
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
