package gateway

import (
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	maxUnsettledListed = 10
	nodesPerMap        = 10_000
	labelsPerMap       = 100
)

func (g *gateway) getOverview(c call, request *messages.GetOverviewRequest) {
	g.read(c, request.Stale, func(snapshot *registry.Snapshot) {
		overview := &messages.GetOverviewResponse{Now: timestamppb.New(c.Now()), Role: c.caller.GetRole()}
		compute(c, "overview", func() proto.Message {
			sumNodes(overview, snapshot)
			sumServices(overview, snapshot)
			return overview
		}, c.answer)
	})
}

func sumNodes(overview *messages.GetOverviewResponse, snapshot *registry.Snapshot) {
	overview.Offered = &messages.Resources{DeviceMillis: make(map[string]int64)}
	overview.Used = &messages.Resources{DeviceMillis: make(map[string]int64)}
	for resources := range snapshot.AllNodeResources() {
		node := resources.Provider.GetNode()
		switch {
		case node.Removed:
			continue
		case !resources.Reachable:
			overview.NodesUnreachable++
			continue
		case resources.Schedulable:
			overview.NodesReady++
		default:
			overview.NodesDraining++
		}
		addResources(overview.Offered, resources.Total, node.Resources.GetDeviceMillis())
		addResources(overview.Used, resources.Used, resources.UsedDevices())
	}
}

func addResources(sum *messages.Resources, amount fit.Amount, devices map[string]int64) {
	plus := func(a, b int64) int64 { return a + min(b, math.MaxInt64-a) }
	sum.CpuMillis, sum.MemoryBytes = plus(sum.CpuMillis, amount.CPU), plus(sum.MemoryBytes, amount.Memory)
	for kind, millis := range devices {
		sum.DeviceMillis[kind] = plus(sum.DeviceMillis[kind], millis)
	}
}

func sumServices(overview *messages.GetOverviewResponse, snapshot *registry.Snapshot) {
	states := make(map[messages.ServiceState]uint32)
	var failed, others []uint64
	for named := range snapshot.ServicesFrom("", "") {
		service := snapshot.ServiceView(named.Id)
		state := service.State()
		waiting := waitingSlots(service)
		states[state]++
		overview.TasksRunning += uint64(service.All.Running)
		overview.SlotsWaiting += waiting
		switch {
		case state == messages.ServiceState_SERVICE_STATE_FAILED:
			failed = append(failed, service.Id)
		case waiting > 0, state == messages.ServiceState_SERVICE_STATE_UPDATING,
			state == messages.ServiceState_SERVICE_STATE_WAITING:
			others = append(others, service.Id)
		}
	}
	for _, state := range slices.Sorted(maps.Keys(states)) {
		overview.Services = append(overview.Services, &messages.StateCount{State: state, Count: states[state]})
	}
	unsettled := slices.Concat(failed, others)
	overview.Unsettled = uint32(len(unsettled))
	overview.FirstUnsettled = unsettled[:min(len(unsettled), maxUnsettledListed)]
}

func (g *gateway) getNodeMap(c call, request *messages.GetNodeMapRequest) {
	first, failure := firstNode(request.PageToken)
	if failure != nil {
		c.answer(failure)
		return
	}
	g.read(c, request.Stale, func(snapshot *registry.Snapshot) {
		compute(c, "node map", func() proto.Message { return nodeMapOf(snapshot, request.GroupBy, first) }, c.answer)
	})
}

func nodeMapOf(snapshot *registry.Snapshot, groupBy, first string) *messages.GetNodeMapResponse {
	response := &messages.GetNodeMapResponse{}
	names := make(map[string]string)
	for resources := range snapshot.NodesFrom(first) {
		if len(response.Nodes) == nodesPerMap {
			response.NextPageToken = nodeTokenPrefix + resources.Provider.Name
			break
		}
		node := resources.Provider.GetNode()
		if node.Removed {
			continue
		}
		labels := node.EffectiveLabels()
		maps.Copy(names, labels)
		use := &messages.NodeUse{
			Name: resources.Provider.Name, State: stateOf(resources), Group: labels[groupBy],
			Tasks:  uint32(resources.Tasks),
			Cpu:    thousandths(resources.Used.CPU, resources.Total.CPU),
			Memory: thousandths(resources.Used.Memory, resources.Total.Memory),
		}
		held := resources.UsedDevices()
		for kind, offered := range node.Resources.GetDeviceMillis() {
			use.Devices = proto.Uint32(max(use.GetDevices(), thousandths(held[kind], offered)))
		}
		response.Nodes = append(response.Nodes, use)
	}
	response.Labels = slices.Sorted(maps.Keys(names))[:min(len(names), labelsPerMap)]
	return response
}

func thousandths(part, whole int64) uint32 {
	if part <= 0 {
		return 0
	}
	return uint32(min(math.Ceil(1000*float64(part)/float64(whole)), 1000))
}
