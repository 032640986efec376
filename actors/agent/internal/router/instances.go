package router

import (
	"cmp"
	"net/url"
	"slices"
)

// instances caches a router's instance, whole and in its parts, since it is asked for several times for each task.
type instances struct {
	joined string
	parts  url.Values
}

// Instance joins those of the drivers. Run takes them apart again, so one that changes affects only its own tasks.
func (r *Router) Instance() string {
	last := r.instances.Load()
	changed := func(name string) bool { return last.parts.Get(name) != r.drivers[name].Instance() }
	if last != nil && !slices.ContainsFunc(r.names, changed) {
		return last.joined
	}
	parts := url.Values{}
	for name, d := range r.drivers {
		parts.Set(name, d.Instance())
	}
	fresh := &instances{joined: parts.Encode(), parts: parts}
	r.instances.Store(fresh)
	return fresh.joined
}

// IsPresent reports whether an instance is the present one as far as the named driver goes.
func (r *Router) IsPresent(instance, name string) bool {
	d := r.drivers[name]
	return d != nil && r.instanceOf(name, instance) == d.Instance()
}

// instanceOf returns one driver's part of an instance. One with no such part is returned whole: it is that of a driver
// that was the agent's only one, or of none.
func (r *Router) instanceOf(name, joined string) string {
	if last := r.instances.Load(); last != nil && last.joined == joined {
		return cmp.Or(last.parts.Get(name), joined)
	}
	parts, _ := url.ParseQuery(joined)
	return cmp.Or(parts.Get(name), joined)
}
