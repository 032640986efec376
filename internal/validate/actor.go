package validate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/syntax"
	"github.com/troupe/troupe/messages"
)

const (
	maxActorKinds = 1024
	maxShards     = 1024
)

// ActorHost checks what a node says of its actors. The host may be nil.
func ActorHost(h *messages.ActorHost) error {
	if len(h.GetKinds()) > maxActorKinds {
		return fmt.Errorf("a node has at most %d actor kinds", maxActorKinds)
	}
	text := h.GetAddress() + h.GetPrefix() + h.GetCallAddress()
	if len(text) > maxRecordBytes || syntax.NotText(text) {
		return fmt.Errorf("the address of a node's actors has at most %d bytes of text", maxRecordBytes)
	}
	for _, kind := range h.GetKinds() {
		if err := validateKind(kind.GetName(), kind.GetVersion()); err != nil {
			return err
		}
	}
	return nil
}

func validateKind(name, version string) *Error {
	if name == "" {
		return invalid("actor.kind", "is needed")
	}
	if err := Name(name); err != nil {
		return errorAt("actor.kind", err)
	}
	// A plus sign comes before the build in a semantic version.
	if version != "" && Name(strings.ReplaceAll(version, "+", "-")) != nil {
		return invalid("actor.version", "%.80q is not a version: use up to %d letters, digits and -_.@+", version,
			syntax.MaxNameLength)
	}
	return nil
}

// validateHosted checks a spec whose tasks only a program that embeds Troupe can run.
func validateHosted(s *messages.ServiceSpec) *Error {
	t := s.GetTemplate()
	if t.GetActor() == nil && t.GetHealth().GetActor() {
		return invalid("health.actor", "is only for actors")
	}
	if custom := t.GetCustom(); custom != nil {
		builtIn := []string{messages.ProcessDriver, messages.DockerDriver, messages.ActorDriver}
		switch err := Name(custom.Name); {
		case custom.Name == "":
			return invalid("driver.name", "is needed")
		case err != nil:
			return errorAt("driver.name", err)
		case slices.Contains(builtIn, custom.Name):
			return invalid("driver.name", "%s is one of Troupe's own, which command, image or actor chooses",
				custom.Name)
		case t.Container != nil || t.Actor != nil:
			return invalid("driver", "cannot be set with image or actor")
		}
	}
	if t.GetActor() == nil {
		return nil
	}
	for _, other := range []struct {
		key string
		set bool
	}{
		{"command", len(t.Argv) > 0 || t.Shell != ""}, {"image", t.Container != nil}, {"workdir", t.Workdir != ""},
		{"user", t.User != ""}, {"files", len(t.Files) > 0}, {"hooks", t.Hooks != nil},
		{"sidecars", len(t.Sidecars) > 0},
		{"health.command", t.Health.GetCommand() != nil}, {"resources.processes", t.Resources.GetProcesses() > 0},
	} {
		if other.set {
			return invalid(other.key, "cannot be set with actor, which runs inside the program that hosts it")
		}
	}
	return cmp.Or(validateKind(t.Actor.Kind, t.Actor.Version), validateOnDemand(s))
}

func validateOnDemand(s *messages.ServiceSpec) *Error {
	const (
		fixed = "cannot be set with actor.on_demand, which has a fixed number of shards: give replicas"
		moves = "cannot be set with actor.on_demand, whose shards move without waiting for a silent node"
	)
	switch t := s.Template; {
	case !s.OnDemand():
	case s.IsJob():
		return invalid("actor.on_demand", "is only for services")
	case s.IsGlobal():
		return invalid("global", fixed)
	case s.Itemised:
		return invalid("each", fixed)
	case s.Count != nil && (s.GetCount() == 0 || s.GetCount() > maxShards):
		return invalid("replicas", "is the number of shards, from 1 to %d, not %d", maxShards, s.GetCount())
	case s.Gang:
		return invalid("gang", "cannot be set with actor.on_demand, whose shards move one by one")
	case t.Actor.KeepOnDisconnect && !t.Leased:
		return invalid("on_disconnect", "cannot be keep with actor.on_demand, which runs each actor only once")
	case len(t.Claims) > 0:
		return invalid("claims", moves)
	case len(t.Mounts()) > 0:
		return invalid("volumes", moves)
	}
	return nil
}
