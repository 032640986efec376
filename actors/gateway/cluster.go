package gateway

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

func (g *gateway) listNodes(c call, request *messages.ListNodesRequest) {
	g.read(c, request.Stale, func(snapshot *registry.Snapshot) {
		response := &messages.ListNodesResponse{}
		for room := range snapshot.Rooms() {
			node := room.Node.GetNode()
			response.Nodes = append(response.Nodes, &messages.NodeInfo{
				Id: room.Node.Id, Name: room.Node.Name, State: node.State, Labels: node.Labels, Resources: node.Resources,
				Used: &messages.Resources{CpuMillis: room.Used.CPU, MemoryBytes: room.Used.Memory}, Tasks: uint64(room.Tasks),
			})
		}
		slices.SortFunc(response.Nodes, func(a, b *messages.NodeInfo) int { return cmp.Compare(a.Name, b.Name) })
		c.answer(response)
	})
}

func (g *gateway) listPools(c call, request *messages.ListPoolsRequest) {
	g.read(c, request.Stale, func(snapshot *registry.Snapshot) {
		response := &messages.ListPoolsResponse{}
		for provider := range snapshot.Pools() {
			pool := provider.GetPool()
			response.Pools = append(response.Pools, &messages.PoolInfo{
				Name: provider.Name, Pool: pool, Size: pool.Size(), Held: snapshot.Held(provider.Name),
			})
		}
		c.answer(response)
	})
}

func (g *gateway) listEvents(c call, request *messages.ListEventsRequest) {
	namespace := cmp.Or(request.Namespace, messages.DefaultNamespace)
	response := &messages.ListEventsResponse{Last: request.After}
	gather := func(snapshot *registry.Snapshot) bool {
		for event := range snapshot.Events(response.Last) {
			response.Last = event.Id
			inScope := request.AllNamespaces || event.Namespace == namespace || event.Namespace == ""
			if inScope && (request.Name == "" || event.Name == request.Name) {
				response.Events = append(response.Events, event)
			}
		}
		return len(response.Events) > 0 || !request.Wait
	}
	g.read(c, request.Stale, func(*registry.Snapshot) {
		g.await(c, maxWatch, gather, func() { c.answer(response) })
	})
}
