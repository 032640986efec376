package actordriver

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

func (d *Driver) addKind(kind hosted.Kind) error {
	same := func(other hosted.Kind) bool { return other.Name == kind.Name && other.Version == kind.Version }
	switch {
	case slices.ContainsFunc(d.kinds, same):
		return fmt.Errorf("the actor kind %q is listed twice with the version %q", kind.Name, kind.Version)
	case kind.Named == nil && kind.Props == nil:
		return fmt.Errorf("the actor kind %q has no Props", kind.Name)
	case kind.Named == nil:
		kind.Props = kind.Props.Clone(actor.WithSpawnMiddleware(trackChildren))
		kind.HungAfter = cmp.Or(kind.HungAfter, defaultHungAfter)
	case d.host == nil:
		return fmt.Errorf("the actor kind %q is called by name, and this node takes no such calls", kind.Name)
	default:
		// The user's actors are this one's children, and the host notices if they hang.
		kind.Props, kind.StopsItself, kind.HungAfter = d.host.Props(kind.Named).Clone(), true, 0
	}
	if kind.HungAfter > 0 {
		d.checkInterval = min(d.checkInterval, max(kind.HungAfter/checksPerLimit, minCheckInterval))
	}
	kit.DispatchInSimulation(d.runtime, kind.Props)
	d.kinds = append(d.kinds, kind)
	return nil
}

// Describe implements [builtin.ActorHost].
func (d *Driver) Describe() *messages.ActorHost {
	host := &messages.ActorHost{Address: d.system.Address(), Prefix: d.instance}
	for _, kind := range d.kinds {
		described := &messages.ActorKind{Name: kind.Name, Version: kind.Version, OnDemand: kind.Named != nil}
		host.Kinds = append(host.Kinds, described)
	}
	return host
}

// find returns the last kind that the spec accepts, or nil.
func (d *Driver) find(wanted *messages.ActorSpec) *hosted.Kind {
	for i, kind := range slices.Backward(d.kinds) {
		if wanted.Accepts(kind.Name, kind.Version) && (kind.Named != nil || !wanted.GetOnDemand()) {
			return &d.kinds[i]
		}
	}
	return nil
}
