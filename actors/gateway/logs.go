package gateway

import (
	"iter"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

func (g *gateway) locateLogs(c call, request *messages.LocateLogsRequest) {
	known := make(map[uint64]bool, len(request.Known))
	for _, node := range request.Known {
		known[node] = true
	}
	ended := func(snapshot *registry.Snapshot) bool {
		service := snapshot.Standing(request.Service)
		return service == nil || request.UntilEnded && service.All.Live == 0 && !service.Starting()
	}
	news := func(snapshot *registry.Snapshot) bool {
		for node := range nodesWithOutput(snapshot, request) {
			if !known[node] {
				return true
			}
		}
		return !request.Wait || ended(snapshot)
	}
	g.await(c, maxWatch, news, func() {
		snapshot := g.Registry.Snapshot()
		response := &messages.LocateLogsResponse{Nodes: make(map[uint64]string), Ended: ended(snapshot)}
		for node := range nodesWithOutput(snapshot, request) {
			response.Nodes[node] = nodeName(snapshot, node)
		}
		c.answer(response)
	})
}

// maxLocatedSlots bounds the slots that are looked up at each change. For more, every node of the service is read.
const maxLocatedSlots = 100

// nodesWithOutput may visit a node more than once.
func nodesWithOutput(snapshot *registry.Snapshot, request *messages.LocateLogsRequest) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		if len(request.Slots) == 0 || len(request.Slots) > maxLocatedSlots {
			for node := range snapshot.Presence(request.Service) {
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

func (g *gateway) readLogs(c call, request *messages.ReadLogsRequest) {
	if request.Request == nil {
		c.answer(messages.Failf(invalid, "the request names no stream"))
		return
	}
	resume := g.setAside(c)
	if resume == nil {
		return
	}
	ask(c, g.leaders(g.Nodes), request, func(reply proto.Message, failure *messages.Failure) {
		if resume(); failure != nil {
			reply = failure
		}
		c.answer(reply)
	})
}
