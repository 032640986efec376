package troupe

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

// Declaration is a service or a job, for [Cluster.Apply]. Each method returns a changed copy.
type Declaration struct {
	spec  *messages.ServiceSpec
	items []string
}

// Service declares actors that are kept running. By default it has one.
func Service(name string) Declaration {
	return Declaration{spec: &messages.ServiceSpec{Name: name, Template: &messages.TaskTemplate{}}}
}

// Job declares actors that each run until they send their parent a *messages.ActorDone. By default it has one.
func Job(name string) Declaration {
	return Service(name).With(func(spec *messages.ServiceSpec) { spec.Mode = messages.Mode_MODE_JOB })
}

// With changes anything else of the spec, such as its placement or its resources.
func (d Declaration) With(change func(*messages.ServiceSpec)) Declaration {
	d.spec = proto.CloneOf(d.spec)
	change(d.spec)
	return d
}

// Run gives each slot or item an actor of the kind, which runs whether or not it is called.
func (d Declaration) Run(kind AnyKind) Declaration { return d.withKind(kind, false) }

// OnDemand starts an actor of the kind for any identity at its first message, and stops it when it is idle.
func (d Declaration) OnDemand(kind AnyKind) Declaration { return d.withKind(kind, true) }

func (d Declaration) withKind(kind AnyKind, onDemand bool) Declaration {
	given := kind.hosted()
	return d.With(func(spec *messages.ServiceSpec) {
		actor := &messages.ActorSpec{Kind: given.Name, Version: given.Version, OnDemand: onDemand}
		if spec.Template.Actor == nil {
			spec.Template.Actor = actor
		} else {
			proto.Merge(spec.Template.Actor, actor)
		}
	})
}

// Replicas sets the number of slots.
func (d Declaration) Replicas(count uint32) Declaration {
	return d.With(func(spec *messages.ServiceSpec) { spec.Count = &count })
}

// Shards sets how many parts an on-demand service's identities are dealt into, and so how many nodes it can use. The
// default is 64. It cannot change once the service has state.
func (d Declaration) Shards(count uint32) Declaration { return d.Replicas(count) }

// Each gives it a slot for each item.
func (d Declaration) Each(items ...string) Declaration {
	d.items = slices.Clone(items)
	return d.With(func(spec *messages.ServiceSpec) { spec.Itemised = true })
}
