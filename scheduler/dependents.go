package scheduler

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Dependents knows which services come after which, so that a commit concerns only those that it
// could let start. The zero value is empty.
type Dependents struct {
	of    map[dependency]map[uint64]bool
	after map[uint64][]dependency
}

type dependency struct{ namespace, name string }

// Set records what a service comes after. A nil spec forgets the service.
func (d *Dependents) Set(service uint64, spec *messages.ServiceSpec) {
	for _, old := range d.after[service] {
		delete(d.of[old], service)
		if len(d.of[old]) == 0 {
			delete(d.of, old)
		}
	}
	delete(d.after, service)

	for _, name := range spec.GetAfter() {
		if d.of == nil {
			d.of, d.after = make(map[dependency]map[uint64]bool), make(map[uint64][]dependency)
		}
		on := dependency{spec.Namespace, name}
		if d.of[on] == nil {
			d.of[on] = make(map[uint64]bool)
		}
		d.of[on][service] = true
		d.after[service] = append(d.after[service], on)
	}
}

// Affected returns, in order, the services that come after one that the effects touch. A change to a node
// touches every global service, whose slots are the nodes.
func (d *Dependents) Affected(snapshot *registry.Snapshot, effects *plumbing.Effects) []uint64 {
	if len(d.of) == 0 {
		return nil
	}
	concerned := make(map[uint64]bool)
	touch := func(service *plumbing.Service) {
		maps.Copy(concerned, d.of[dependency{service.GetNamespace(), service.GetName()}])
	}
	for _, service := range effects.Put.Services {
		touch(service)
	}
	for _, tasks := range [][]*messages.Task{effects.Put.Tasks, effects.Deleted.Tasks} {
		for service := range messages.ByService(tasks) {
			touch(snapshot.Service(service))
		}
	}
	if len(effects.Put.Providers)+len(effects.Deleted.Providers) > 0 {
		for on, dependents := range d.of {
			if snapshot.Spec(snapshot.ServiceNamed(on.namespace, on.name)).IsGlobal() {
				maps.Copy(concerned, dependents)
			}
		}
	}
	return slices.Sorted(maps.Keys(concerned))
}
