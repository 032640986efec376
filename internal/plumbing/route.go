package plumbing

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"
)

// HasEndpoint reports whether a task is one of the route's endpoints.
func (r *Route) HasEndpoint(task uint64) bool {
	_, found := slices.BinarySearchFunc(r.GetEndpoints(), task, func(e *Endpoint, task uint64) int {
		return cmp.Compare(e.Task, task)
	})
	return found
}

// WithEndpoints returns the route with other endpoints.
func (r *Route) WithEndpoints(endpoints []*Endpoint) *Route {
	return &Route{
		Service: r.Service, Namespace: r.Namespace, Name: r.Name, Published: r.Published, Endpoints: endpoints,
	}
}

// DiffFrom returns the difference that leads to the route from an older one, which may be nil. It returns
// nil if they are the same.
func (r *Route) DiffFrom(old *Route) *Route {
	difference, before := r.WithEndpoints(nil), old.GetEndpoints()
	for _, endpoint := range r.Endpoints {
		for ; len(before) > 0 && before[0].Task < endpoint.Task; before = before[1:] {
			difference.Gone = append(difference.Gone, before[0].Task)
		}
		// A task's slot, node and ports never change.
		known := len(before) > 0 && before[0].Task == endpoint.Task
		if !known || before[0].Host != endpoint.Host || before[0].RelayPort != endpoint.RelayPort {
			difference.Endpoints = append(difference.Endpoints, endpoint)
		}
		if known {
			before = before[1:]
		}
	}
	for _, endpoint := range before {
		difference.Gone = append(difference.Gone, endpoint.Task)
	}
	if old != nil && proto.Equal(difference, old.WithEndpoints(nil)) {
		return nil
	}
	return difference
}

// Patched returns what a difference makes of the route, which may be nil.
func (r *Route) Patched(difference *Route) *Route {
	kept := slices.DeleteFunc(slices.Clone(r.GetEndpoints()), func(e *Endpoint) bool {
		_, gone := slices.BinarySearch(difference.Gone, e.Task)
		return gone || difference.HasEndpoint(e.Task)
	})
	kept = append(kept, difference.Endpoints...)
	slices.SortFunc(kept, func(a, b *Endpoint) int { return cmp.Compare(a.Task, b.Task) })
	return difference.WithEndpoints(kept)
}

// Has reports whether an ID has been issued, and belongs to no present node.
func (s *RemovedNodes) Has(id uint64) bool {
	at, found := slices.BinarySearch(s.GetBounds(), id)
	return found || at%2 == 1
}
