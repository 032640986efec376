package router

import (
	"cmp"
	"net/url"
	"slices"
)

// instances is a router's instance, whole and in its parts. It is asked for several times for each task.
type instances struct {
	joined string
	parts  url.Values
}

// Instance joins those of the drivers. Run takes them apart again, so one that changes affects only its own tasks.
func (r *Router) Instance() string {
	last := r.instances.Load()
	if last != nil && !slices.ContainsFunc(r.names, func(name string) bool { return last.parts.Get(name) != r.drivers[name].Instance() }) {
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
	return d != nil && cmp.Or(r.split(instance).Get(name), instance) == d.Instance()
}

func (r *Router) split(instance string) url.Values {
	if last := r.instances.Load(); last != nil && last.joined == instance {
		return last.parts
	}
	parts, _ := url.ParseQuery(instance)
	return parts
}
