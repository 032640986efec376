package reconcile

import (
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// AfterIndex knows which services come after which, or take their items or outputs, so that a commit affects only
// those that it could let start. The zero value is empty.
type AfterIndex struct {
	// waiting gives the services that come after each name, and specs the spec that each was indexed by.
	waiting map[serviceName]map[uint64]bool
	specs   map[uint64]*messages.ServiceSpec
}

type serviceName struct{ namespace, name string }

func awaitedBy(spec *messages.ServiceSpec) []string {
	return slices.Concat(spec.GetAfter(), spec.Upstream())
}

// Set records what a service comes after. A nil spec forgets the service.
func (x *AfterIndex) Set(service uint64, spec *messages.ServiceSpec) {
	for _, name := range awaitedBy(x.specs[service]) {
		key := serviceName{x.specs[service].Namespace, name}
		delete(x.waiting[key], service)
		if len(x.waiting[key]) == 0 {
			delete(x.waiting, key)
		}
	}
	delete(x.specs, service)

	for _, name := range awaitedBy(spec) {
		if x.waiting == nil {
			*x = AfterIndex{make(map[serviceName]map[uint64]bool), make(map[uint64]*messages.ServiceSpec)}
		}
		key := serviceName{spec.Namespace, name}
		if x.waiting[key] == nil {
			x.waiting[key] = make(map[uint64]bool)
		}
		x.waiting[key][service] = true
		x.specs[service] = spec
	}
}

// Affected returns, in order, the services that come after one that the effects change, and those whose
// slots they may have blocked. A change to a node changes every global service, whose slots are the nodes.
func (x *AfterIndex) Affected(snapshot *registry.Snapshot, effects *plumbing.Effects) []uint64 {
	if len(x.waiting) == 0 {
		return nil
	}
	affected := make(map[uint64]bool)
	changed := func(service *plumbing.Service) {
		maps.Copy(affected, x.waiting[serviceName{service.GetNamespace(), service.GetName()}])
	}
	for _, service := range effects.Put.Services {
		changed(service)
	}
	for _, tasks := range [][]*messages.Task{effects.Put.Tasks, effects.Deleted.Tasks} {
		for service := range messages.ByService(tasks) {
			changed(snapshot.Service(service))
		}
	}
	// A failure upstream may finish a job's last slots, and changes none of its tasks.
	for _, page := range effects.Put.ProgressPages {
		if len(page.Blocked) > 0 {
			affected[page.Service] = true
		}
	}
	if len(effects.Put.Providers)+len(effects.Deleted.Providers) > 0 {
		for key, services := range x.waiting {
			if snapshot.Spec(snapshot.ServiceNamed(key.namespace, key.name)).IsGlobal() {
				maps.Copy(affected, services)
			}
		}
	}
	return slices.Sorted(maps.Keys(affected))
}
