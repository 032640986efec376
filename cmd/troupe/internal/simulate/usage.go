package simulate

import (
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// usage is what became of one resource.
type usage struct{ total, used, stranded int64 }

// add counts a node or a device.
func (u *usage) add(total, free int64, stranded bool) {
	u.total, u.used = u.total+total, u.used+total-free
	if stranded {
		u.stranded += free
	}
}

type clusterUsage struct {
	// nodes counts those that have tasks.
	nodes       int
	cpu, memory usage
	devices     map[string]*usage
}

// request is what tasks ask for, and where they may run.
type request struct {
	need      registry.Need
	placement *messages.Placement
}

// wants is the least that any of some requests asks for of each resource. Zero is none at all.
type wants struct {
	registry.Amount
	devices map[string]int64
}

func (w *wants) add(need registry.Need) {
	least := func(a, b int64) int64 {
		if a == 0 || b == 0 {
			return a + b
		}
		return min(a, b)
	}
	w.CPU, w.Memory = least(w.CPU, need.CPU), least(w.Memory, need.Memory)
	for _, want := range need.Devices {
		w.devices[want.Kind] = least(w.devices[want.Kind], want.Millis)
	}
}

// measure calls free capacity stranded if some tasks ask for that resource, but none of them could
// use it where it is.
func (r *Result) measure() clusterUsage {
	requests := r.requests()
	asked := wants{devices: map[string]int64{}}
	for _, request := range requests {
		asked.add(request.need)
	}
	use := clusterUsage{devices: map[string]*usage{}}
	for room := range r.snapshot.AllNodeResources() {
		fitting := wants{devices: map[string]int64{}}
		for _, request := range requests {
			if room.HasRoomFor(request.need) && plumbing.MeetsPlacement(request.placement, room.Provider) {
				fitting.add(request.need)
			}
		}
		if room.Tasks > 0 {
			use.nodes++
		}
		use.cpu.add(room.Total.CPU, room.Free().CPU, asked.CPU > 0 && fitting.CPU == 0)
		use.memory.add(room.Total.Memory, room.Free().Memory, asked.Memory > 0 && fitting.Memory == 0)
		for kind := range room.Provider.GetNode().GetResources().GetDeviceMillis() {
			least := min(fitting.devices[kind], messages.WholeDevice)
			for _, free := range room.FreeDevices(kind, nil) {
				if use.devices[kind] == nil {
					use.devices[kind] = &usage{}
				}
				use.devices[kind].add(messages.WholeDevice, free, asked.devices[kind] > 0 && (least == 0 || free < least))
			}
		}
	}
	return use
}

// requests returns the tasks' requests without repeats.
func (r *Result) requests() (requests []request) {
	seen := map[string]bool{}
	for _, task := range r.tasks {
		spec := task.Spec.WithDefaults()
		if key := fingerprint(&messages.ServiceSpec{Template: spec.Template, Placement: spec.Placement}); !seen[key] {
			seen[key], requests = true, append(requests, request{registry.NeedOf(spec.Template), spec.Placement})
		}
	}
	return requests
}
