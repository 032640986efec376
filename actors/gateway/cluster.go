package gateway

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const nodesPerPage = 1000

func listNodes(snapshot *registry.Snapshot, request *messages.ListNodesRequest) proto.Message {
	first, failure := firstNode(request.PageToken)
	if failure != nil {
		return failure
	}
	response := &messages.ListNodesResponse{}
	for resources := range snapshot.NodesFrom(cmp.Or(request.Name, first)) {
		if request.Name != "" && resources.Provider.Name != request.Name {
			break
		}
		if len(response.Nodes) == nodesPerPage {
			response.NextPageToken = nodeTokenPrefix + resources.Provider.Name
			break
		}
		node := resources.Provider.GetNode()
		if node.Removed {
			continue
		}
		used := &messages.Resources{
			CpuMillis: resources.Used.CPU, MemoryBytes: resources.Used.Memory, DeviceMillis: resources.UsedDevices(),
		}
		response.Nodes = append(response.Nodes, &messages.NodeInfo{
			Id: resources.Provider.Id, Name: resources.Provider.Name, State: stateOf(resources),
			Address: node.Address, Labels: node.EffectiveLabels(), Resources: node.Resources, Used: used,
			Tasks: uint64(resources.Tasks), ActorKinds: node.ActorHost().GetKinds(), Drivers: node.Drivers,
			DrainDeadline: timestamp(node.DrainDeadline),
		})
	}
	return response
}

func stateOf(resources fit.NodeResources) messages.NodeState {
	switch {
	case resources.Schedulable:
		return messages.NodeState_NODE_STATE_READY
	case resources.Reachable:
		return messages.NodeState_NODE_STATE_DRAINING
	}
	return messages.NodeState_NODE_STATE_UNREACHABLE
}

func (g *gateway) changeNode(c call, request *messages.ChangeNodeRequest) {
	op := &plumbing.Operation{Kind: &plumbing.Operation_ChangeNode{ChangeNode: request}}
	g.store(c, op, func(outcome *plumbing.Outcome) proto.Message {
		// A request ID that was used for another kind of write brings that write's changes, which may be none.
		if len(outcome.Changes) == 0 {
			return &messages.ChangeNodeResponse{}
		}
		return &messages.ChangeNodeResponse{Change: outcome.Changes[0]}
	})
}

func (g *gateway) admitNode(c call, request *plumbing.AdmitNodeRequest) {
	node := &plumbing.Provider_Node{Node: &plumbing.Node{Key: request.Key}}
	op := &plumbing.Operation{Kind: &plumbing.Operation_JoinNode{
		JoinNode: &plumbing.Provider{Name: request.Name, Kind: node},
	}}
	g.store(c, op, func(o *plumbing.Outcome) proto.Message { return &plumbing.AdmitNodeResponse{Node: o.Provider} })
}

func (g *gateway) registerServer(c call, request *plumbing.RegisterServerRequest) {
	op := &plumbing.Operation{Kind: &plumbing.Operation_RegisterServer{RegisterServer: request.Server}}
	g.store(c, op, func(*plumbing.Outcome) proto.Message { return &plumbing.RegisterServerResponse{} })
}

func (g *gateway) listServers(c call, request *messages.ListServersRequest) {
	changed := func(snapshot *registry.Snapshot) bool {
		listed := g.serversIn(snapshot)
		if !proto.Equal(listed, g.servers) {
			g.servers, g.serversAt = listed, snapshot.Version()
		}
		return request.Watch == nil || g.serversAt > request.Watch.AfterVersion
	}
	g.await(c, request.Watch.GetTimeout().AsDuration(), changed, func() {
		g.read(c, request.Stale, func(snapshot *registry.Snapshot) {
			changed(snapshot)
			c.answer(&messages.ListServersResponse{Servers: g.servers.Servers, Version: snapshot.Version()})
		})
	})
}

func (g *gateway) serversIn(snapshot *registry.Snapshot) *messages.ListServersResponse {
	listed := &messages.ListServersResponse{}
	for _, server := range snapshot.Servers() {
		listed.Servers = append(listed.Servers, &messages.ServerInfo{
			Name: server.Name, Address: server.Address, PeerAddress: server.PeerAddress, Key: server.Key,
			Leader: server == snapshot.Leader() && (g.leading || g.linked), Voter: server.Voter, Member: server.Member,
		})
	}
	return listed
}

func listPools(snapshot *registry.Snapshot, _ *messages.ListPoolsRequest) proto.Message {
	response := &messages.ListPoolsResponse{}
	for provider := range snapshot.Pools() {
		pool := provider.GetPool()
		response.Pools = append(response.Pools, &messages.PoolInfo{
			Name: provider.Name, Pool: pool, Size: pool.Size(), Held: snapshot.HeldCount(provider.Name),
		})
	}
	return response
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
		older := len(response.Events) - int(request.Tail)
		if request.Tail > 0 && older > 0 {
			response.Events = response.Events[older:]
		}
		return len(response.Events) > 0 || !request.Wait
	}
	g.read(c, request.Stale, func(snapshot *registry.Snapshot) {
		g.await(c, maxWatch, gather, func() {
			// An unknown name is refused only if it has no events and the read is a first one. What was removed still
			// has its events, and a reader that follows them may outlast those too.
			if len(response.Events) == 0 && request.After == 0 && !request.Wait && !request.AllNamespaces {
				if failure := checkSubject(snapshot, namespace, request.Name); failure != nil {
					c.answer(failure)
					return
				}
			}
			c.answer(response)
		})
	})
}

// checkSubject refuses a name that no node, pool, secret or service has.
func checkSubject(snapshot *registry.Snapshot, namespace, name string) *messages.Failure {
	if name == "" || snapshot.NodeNamed(name) != nil || snapshot.Pool(name) != nil ||
		snapshot.Secret(namespace, name) != nil {
		return nil
	}
	_, failure := snapshot.FindService(namespace, name)
	return failure
}

func listVolumes(snapshot *registry.Snapshot, request *messages.ListVolumesRequest) proto.Message {
	namespace := cmp.Or(request.Namespace, messages.DefaultNamespace)
	if request.AllNamespaces {
		namespace = ""
	}
	response := &messages.ListVolumesResponse{}
	var last *messages.VolumeInfo
	for volume := range snapshot.Volumes(namespace) {
		info := &messages.VolumeInfo{Volume: volume}
		resources := snapshot.NodeResources(volume.Node)
		if resources.Provider != nil && !resources.Provider.GetNode().Removed {
			info.NodeState = stateOf(resources)
		}
		if last != nil && last.Volume.Namespace == volume.Namespace && last.Volume.Name == volume.Name {
			info.Services = last.Services
		} else {
			for service := range snapshot.ServicesMounting(volume.Namespace, volume.Name) {
				info.Services = append(info.Services, service.Name)
			}
		}
		response.Volumes = append(response.Volumes, info)
		last = info
	}
	return response
}

func getVoterState(snapshot *registry.Snapshot, request *messages.GetVoterStateRequest) proto.Message {
	const overhead = 8
	response := &messages.GetVoterStateResponse{}
	size := 0
	for entry := range snapshot.Section(plumbing.VoterSection(request.Voter)).EntriesFrom(request.From) {
		size += len(entry.Key) + len(entry.Value) + overhead
		if size > maxMessageBytes {
			response.Next = entry.Key
			break
		}
		response.Entries = append(response.Entries, entry)
	}
	return response
}

func (g *gateway) editVoterState(c call, request *messages.EditVoterStateRequest) {
	// The registry keeps the entries, so they must not be the caller's.
	request = proto.CloneOf(request)
	op := &plumbing.Operation{
		Section: []string{plumbing.VoterSection(request.Voter)},
		Kind: &plumbing.Operation_EditEntries{EditEntries: &plumbing.EditEntries{
			RequestId: request.RequestId, Retry: request.Retry, Put: request.Put, Delete: request.Delete,
		}},
	}
	g.store(c, op, func(*plumbing.Outcome) proto.Message { return &messages.EditVoterStateResponse{} })
}
