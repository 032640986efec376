package supervisor

import (
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// An inventory that took longer than quickInventory is used for restFactor times as long as it took. So
	// however often a large cluster is scraped, they take a small share of one core.
	quickInventory = 50 * time.Millisecond
	restFactor     = 20
)

// stock keeps the last inventory.
type stock struct {
	mu   sync.Mutex
	last *inventory
	good time.Time
}

func (s *stock) take(snapshot *registry.Snapshot, now func() time.Time) *inventory {
	s.mu.Lock()
	defer s.mu.Unlock()
	if began := now(); s.last == nil || s.last.version != snapshot.Version() && !began.Before(s.good) {
		s.last = inventoryOf(snapshot)
		if took := now().Sub(began); took > quickInventory {
			s.good = began.Add(restFactor * took)
		}
	}
	return s.last
}

// inventory counts what is in the registry. It looks at each service and each node, and at no task.
type inventory struct {
	version        uint64
	services, jobs map[messages.ServiceState]int
	degraded       int
	tasks          registry.TaskCounts

	ready, draining, unreachable, servers int
	total, used                           registry.Amount
}

func inventoryOf(snapshot *registry.Snapshot) *inventory {
	v := &inventory{
		version: snapshot.Version(), servers: len(snapshot.Servers()),
		services: make(map[messages.ServiceState]int), jobs: make(map[messages.ServiceState]int),
	}
	for service := range snapshot.Services() {
		v.addService(snapshot.ServiceView(service.Id))
	}
	for room := range snapshot.AllNodeResources() {
		switch {
		case room.Provider == nil || room.Provider.GetNode().GetRemoved():
		case room.Schedulable:
			v.ready++
			v.total, v.used = v.total.Plus(room.Total), v.used.Plus(room.Used)
		case room.Reachable:
			v.draining++
		default:
			v.unreachable++
		}
	}
	return v
}

func (v *inventory) addService(service *registry.ServiceView) {
	v.tasks = v.tasks.Plus(service.All)
	switch {
	case service.Removed:
	case service.Spec.IsJob():
		v.jobs[service.State()]++
	default:
		v.services[service.State()]++
		if service.MayStartTasks() && !service.Spec.Loaded && service.All.Healthy < service.OpenSlotCount()+service.Failed {
			v.degraded++
		}
	}
}

func (v *inventory) report(out scrape) {
	tasks := v.tasks
	for state, count := range map[string]int64{
		"delayed": tasks.HeldUnplaced, "pending": tasks.Unplaced - tasks.HeldUnplaced, "held": tasks.HeldOnNode, "running": tasks.Running, "stopping": tasks.Stopping,
		"starting": max(tasks.Live-tasks.HeldOnNode-tasks.Running-tasks.Stopping, 0),
	} {
		out.gauge("tasks", float64(count), state)
	}
	out.gauge("tasks_unhealthy", float64(tasks.Running-tasks.Healthy))
	for number := range messages.ServiceState_name {
		if state := messages.ServiceState(number); state != messages.ServiceState_SERVICE_STATE_UNSPECIFIED {
			word := strings.ToLower(strings.TrimPrefix(state.String(), "SERVICE_STATE_"))
			out.gauge("services", float64(v.services[state]), "service", word)
			out.gauge("services", float64(v.jobs[state]), "job", word)
		}
	}
	out.gauge("services_degraded", float64(v.degraded))
	out.gauge("nodes", float64(v.ready), "ready")
	out.gauge("nodes", float64(v.draining), "draining")
	out.gauge("nodes", float64(v.unreachable), "unreachable")
	out.gauge("servers", float64(v.servers))
	out.gauge("cpu_capacity_cores", float64(v.total.CPU)/1000)
	out.gauge("cpu_allocated_cores", float64(v.used.CPU)/1000)
	out.gauge("memory_capacity_bytes", float64(v.total.Memory))
	out.gauge("memory_allocated_bytes", float64(v.used.Memory))
}
