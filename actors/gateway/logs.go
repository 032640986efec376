package gateway

import (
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
		for node := range snapshot.Presence(request.Service) {
			if !known[node] {
				return true
			}
		}
		return !request.Wait || ended(snapshot)
	}
	g.await(c, maxWatch, news, func() {
		snapshot := g.Registry.Snapshot()
		response := &messages.LocateLogsResponse{Nodes: make(map[uint64]string), Ended: ended(snapshot)}
		for node := range snapshot.Presence(request.Service) {
			response.Nodes[node] = nodeName(snapshot, node)
		}
		c.answer(response)
	})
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
