package supervisor

import (
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// An inventory that took longer than slowInventory is reused for reuseFactor times as long as it took. So
	// however often a large cluster is scraped, inventories take a small share of one core.
	slowInventory = 50 * time.Millisecond
	reuseFactor   = 20
)

// inventoryCache keeps the last inventory.
type inventoryCache struct {
	mu         sync.Mutex
	last       *inventory
	validUntil time.Time
}

func (s *inventoryCache) get(snapshot *registry.Snapshot, now func() time.Time) *inventory {
	s.mu.Lock()
	defer s.mu.Unlock()
	began := now()
	if s.last == nil || s.last.version != snapshot.Version() && !began.Before(s.validUntil) {
		s.last = inventoryOf(snapshot)
		took := now().Sub(began)
		if took > slowInventory {
			s.validUntil = began.Add(reuseFactor * took)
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
	total, used                           fit.Amount
}

func inventoryOf(snapshot *registry.Snapshot) *inventory {
	v := &inventory{
		version: snapshot.Version(), servers: len(snapshot.Servers()),
		services: make(map[messages.ServiceState]int), jobs: make(map[messages.ServiceState]int),
	}
	for service := range snapshot.Services() {
		v.addService(snapshot.ServiceView(service.Id))
	}
	for resources := range snapshot.AllNodeResources() {
		switch {
		case resources.Provider == nil || resources.Provider.GetNode().GetRemoved():
		case resources.Schedulable:
			v.ready++
			v.total, v.used = v.total.Plus(resources.Total), v.used.Plus(resources.Used)
		case resources.Reachable:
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
		if service.MayStartTasks() && !service.Spec.Loaded &&
			service.All.Healthy < service.OpenSlotCount()+service.Failed {
			v.degraded++
		}
	}
}

func (v *inventory) report(out scrape) {
	tasks := v.tasks
	for state, count := range map[string]int64{
		"delayed": tasks.HeldUnplaced, "pending": tasks.Unplaced - tasks.HeldUnplaced, "held": tasks.HeldOnNode,
		"running": tasks.Running, "stopping": tasks.Stopping,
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
