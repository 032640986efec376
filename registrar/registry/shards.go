package registry

import (
	"fmt"

	"github.com/troupe/troupe/messages"
)

// shardsChange says how a new spec would give a service's identities to other shards, in words that follow its name.
// It returns nothing if it would not. Old is nil for a new service.
func shardsChange(old, spec *messages.ServiceSpec) string {
	switch {
	case old == nil:
	case old.OnDemand() != spec.OnDemand():
		return "cannot have actor.on_demand switched while it exists: remove it first, or use another name"
	case old.OnDemand() && old.GetCount() != spec.GetCount():
		return fixedShards(old)
	}
	return ""
}

func fixedShards(spec *messages.ServiceSpec) string {
	return fmt.Sprintf("runs actors on demand, and its %d shards cannot change in number: "+
		"add nodes to give it more room, or stop it to run none", spec.GetCount())
}
