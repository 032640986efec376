package messages

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ActorDriver is the name of the driver whose tasks are actors.
const ActorDriver = "actor"

// DefaultShards is the count of an on-demand service that gives none.
const DefaultShards = 64

// OnDemand reports whether the service's tasks are shards, which start actors as messages come for them.
func (s *ServiceSpec) OnDemand() bool { return s.GetTemplate().GetActor().GetOnDemand() }

// ActorID returns the ID in the PID of a task's actor, on a node whose ActorHost has this prefix.
func ActorID(prefix string, task uint64) string { return prefix + "/" + strconv.FormatUint(task, 10) }

// Accepts reports whether a kind will do for the spec, which may be nil.
func (a *ActorSpec) Accepts(kind, version string) bool {
	return a != nil && a.Kind == kind && (a.Version == "" || a.Version == version)
}

// Text names the kind, with its version if it has one.
func (a *ActorSpec) Text() string {
	if a.GetVersion() == "" {
		return a.GetKind()
	}
	return a.Kind + " version " + a.Version
}

// Offers reports whether the host, which may be nil, has a kind that will do for a spec.
func (h *ActorHost) Offers(wanted *ActorSpec) bool {
	return slices.ContainsFunc(h.GetKinds(), func(kind *ActorKind) bool {
		return wanted.Accepts(kind.Name, kind.Version) && (kind.OnDemand || !wanted.OnDemand)
	})
}

// DescribeMissing names what the host lacks for a spec, and what it has in its place.
func (h *ActorHost) DescribeMissing(wanted *ActorSpec) string {
	var versions []string
	for _, kind := range h.GetKinds() {
		if wanted.OnDemand && !kind.OnDemand && wanted.Accepts(kind.Name, kind.Version) {
			return "the actor kind " + wanted.Text() + " on demand (it has one of that name that cannot run so)"
		}
		if kind.Name == wanted.Kind {
			versions = append(versions, cmp.Or(kind.Version, `""`))
		}
	}
	if len(versions) == 0 {
		return "the actor kind " + wanted.Text()
	}
	return fmt.Sprintf("the actor kind %s (only version %s)", wanted.Text(), strings.Join(versions, ", "))
}

// leasedActor reports whether the template is that of an actor which holds a lease by default.
func (t *TaskTemplate) leasedActor() bool { return t.GetActor() != nil && !t.Actor.KeepOnDisconnect }
