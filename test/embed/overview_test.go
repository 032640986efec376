package embed

import (
	"maps"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// newSmallCluster has four tasks of api on the node a, one of web on b, a job that has ended and a service that fits
// nowhere.
func newSmallCluster(t *testing.T) *host {
	h := newHost(t, newSystem(), supervisor.ServerConfig{})
	for name, zone := range map[string]string{"a": "east", "b": "west"} {
		h.agent(h.system, supervisor.AgentConfig{
			Name: name, Kinds: kinds(idler, quick), Labels: map[string]string{"zone": zone},
			Resources: &messages.Resources{
				CpuMillis: 4000, MemoryBytes: 1 << 30, DeviceMillis: map[string]int64{"gpu": 2000},
			},
		})
	}
	on := func(node string, spec *messages.ServiceSpec, needs *messages.Resources) {
		spec.Placement, spec.Template.Resources = &messages.Placement{Node: node}, needs
		h.apply(spec)
	}
	on("a", counted(service("api", "idler"), 4), &messages.Resources{CpuMillis: 500})
	on("b", service("web", "idler"), &messages.Resources{
		MemoryBytes: 1 << 28, DeviceMillis: map[string]int64{"gpu": 1000},
	})
	on("b", counted(job("quick"), 2), nil)
	on("a", counted(service("huge", "idler"), 3), &messages.Resources{CpuMillis: 9000})
	for _, name := range []string{"api", "web", "j"} {
		h.wait(name)
	}
	return h
}

func TestSummariesAgreeWithTheCluster(t *testing.T) {
	t.Parallel()
	h := newSmallCluster(t)
	o := call[*messages.GetOverviewResponse](h, &messages.GetOverviewRequest{})
	h.same([]uint64{uint64(o.NodesReady), o.TasksRunning, o.SlotsWaiting, uint64(o.Unsettled)}, []uint64{2, 5, 3, 1})
	h.same([]int64{
		o.Offered.CpuMillis, o.Used.CpuMillis, o.Used.MemoryBytes, o.Offered.DeviceMillis["gpu"],
		o.Used.DeviceMillis["gpu"],
	}, []int64{8000, 2000, 1 << 28, 4000, 1000})
	h.same(o.FirstUnsettled, []uint64{h.waitsFor("huge", "").Id})
	var states []string
	for _, count := range o.Services {
		states = append(states,
			slices.Repeat([]string{count.State.String()[len("SERVICE_STATE_"):]}, int(count.Count))...)
	}
	h.same(states, "[WAITING RUNNING RUNNING SUCCEEDED]")

	m := call[*messages.GetNodeMapResponse](h, &messages.GetNodeMapRequest{GroupBy: "zone"})
	a, b := m.Nodes[0], m.Nodes[1]
	h.same([]string{a.Name, a.Group, b.Name, b.Group}, "[a east b west]")
	h.same([]uint32{
		a.Tasks, a.Cpu, a.Memory, *a.Devices, b.Tasks, b.Cpu, b.Memory, *b.Devices,
	}, "[4 500 0 0 1 0 250 500]")
	h.same(slices.Contains(m.Labels, "zone"), true)
}

func TestListingsAreNarrowedAndPaged(t *testing.T) {
	t.Parallel()
	h := newSmallCluster(t)
	services := func(request *messages.ListServicesRequest) (names []string) {
		list := call[*messages.ListServicesResponse](h, request)
		for _, status := range list.Services {
			names = append(names, status.Name)
		}
		return append(names, list.NextPageToken)
	}
	const running = messages.ServiceState_SERVICE_STATE_RUNNING
	h.same(services(&messages.ListServicesRequest{Containing: "T/W"}), "[web ]")
	h.same(services(&messages.ListServicesRequest{State: running, PageSize: 1}), "[api default/web]")
	h.same(services(&messages.ListServicesRequest{State: running, PageSize: 1, PageToken: "default/web"}), "[web ]")

	tasks := func(request *messages.ListTasksRequest) *messages.ListTasksResponse {
		return call[*messages.ListTasksResponse](h, request)
	}
	first := tasks(&messages.ListTasksRequest{Node: "a", PageSize: 3})
	rest := tasks(&messages.ListTasksRequest{Node: "a", PageSize: 3, PageToken: first.NextPageToken})
	h.same([]int{len(first.Tasks), len(rest.Tasks), len(rest.NextPageToken)}, "[3 1 0]")
	h.same([]int{
		len(tasks(&messages.ListTasksRequest{Node: "b"}).Tasks),
		len(tasks(&messages.ListTasksRequest{Node: "b", Unended: true}).Tasks),
	}, "[3 1]")
	h.same(tasks(&messages.ListTasksRequest{Name: "api", FromSlot: 2}).Tasks[0].Slot, 2)
	_, err := h.server.Call(h.ctx, &messages.ListTasksRequest{Node: "c"})
	h.same(err, `there is no node named "c"`)

	all := call[*messages.ListEventsResponse](h, &messages.ListEventsRequest{Name: "j"}).Events
	h.same(call[*messages.ListEventsResponse](h, &messages.ListEventsRequest{Name: "j", Tail: 1}).Events, all[1:])

	id := h.wait("api").Id
	located := func(slots ...uint64) []string {
		request := &plumbing.LocateLogsRequest{Service: id, Slots: slots}
		return slices.Collect(maps.Values(call[*plumbing.LocateLogsResponse](h, request).Nodes))
	}
	_, err = h.server.Call(h.ctx, &plumbing.LocateLogsRequest{Service: id, Slots: []uint64{4}})
	h.same(err, "api has no slot 4: `troupe tasks api` shows its slots")
	// The last of these is far beyond those that are given tasks.
	call[*messages.ActResponse](h, &messages.ActRequest{
		Actions: []*messages.Action{{Name: "api", Verb: messages.Verb_VERB_SCALE, Count: 10_000}},
	})
	h.same([][]string{located(), located(3), located(9999)}, "[[a] [a] []]")
}
