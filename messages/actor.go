package messages

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/internal/syntax"
)

// ActorDriver is the name of the driver whose tasks are actors.
const ActorDriver = "actor"

const maxActorKinds = 1024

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

// ActorHost returns what the node says of its actors, or nil.
func (n *Node) ActorHost() *ActorHost {
	for _, state := range n.GetDrivers() {
		if state.Name == ActorDriver {
			return state.Actors
		}
	}
	return nil
}

// Offers reports whether the host, which may be nil, has a kind that will do for a spec.
func (h *ActorHost) Offers(wanted *ActorSpec) bool {
	return slices.ContainsFunc(h.GetKinds(), func(kind *ActorKind) bool { return wanted.Accepts(kind.Name, kind.Version) })
}

// Lack names what the host lacks for a spec, and what it has in its place.
func (h *ActorHost) Lack(wanted *ActorSpec) string {
	var versions []string
	for _, kind := range h.GetKinds() {
		if kind.Name == wanted.Kind {
			versions = append(versions, cmp.Or(kind.Version, `""`))
		}
	}
	if len(versions) == 0 {
		return "the actor kind " + wanted.Text()
	}
	return fmt.Sprintf("the actor kind %s (only version %s)", wanted.Text(), strings.Join(versions, ", "))
}

// Validate checks what a node says of its actors. The host may be nil.
func (h *ActorHost) Validate() error {
	if len(h.GetKinds()) > maxActorKinds {
		return fmt.Errorf("a node has at most %d actor kinds", maxActorKinds)
	}
	if text := h.GetAddress() + h.GetPrefix(); len(text) > maxRecordBytes || syntax.NotText(text) {
		return fmt.Errorf("the address of a node's actors has at most %d bytes of text", maxRecordBytes)
	}
	for _, kind := range h.GetKinds() {
		if err := validateKind(kind.GetName(), kind.GetVersion()); err != nil {
			return err
		}
	}
	return nil
}

func validateKind(name, version string) *InvalidError {
	if name == "" {
		return invalid("actor.kind", "is needed")
	}
	if err := ValidateName(name); err != nil {
		return invalid("actor.kind", "%v", err)
	}
	// A plus sign comes before the build in a semantic version.
	if version != "" && ValidateName(strings.ReplaceAll(version, "+", "-")) != nil {
		return invalid("actor.version", "%.80q is not a version: use up to %d letters, digits and -_.@+", version, syntax.MaxNameLength)
	}
	return nil
}

// leasedActor reports whether the template is that of an actor which holds a lease by default.
func (t *TaskTemplate) leasedActor() bool { return t.GetActor() != nil && !t.Actor.KeepOnDisconnect }

// validateHosted checks a spec whose tasks only a program that embeds Troupe can run.
func (s *ServiceSpec) validateHosted() *InvalidError {
	t := s.GetTemplate()
	if t.GetActor() == nil && t.GetHealth().GetActor() {
		return invalid("health.actor", "is only for actors")
	}
	if custom := t.GetCustom(); custom != nil {
		switch err := ValidateName(custom.Name); {
		case custom.Name == "":
			return invalid("driver.name", "is needed")
		case err != nil:
			return invalid("driver.name", "%v", err)
		case slices.Contains([]string{ProcessDriver, DockerDriver, ActorDriver}, custom.Name):
			return invalid("driver.name", "%s is one of Troupe's own, which command, image or actor chooses", custom.Name)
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
		{"user", t.User != ""}, {"files", len(t.Files) > 0}, {"hooks", t.Hooks != nil}, {"sidecars", len(t.Sidecars) > 0},
		{"health.command", t.Health.GetCommand() != nil}, {"resources.processes", t.Resources.GetProcesses() > 0},
	} {
		if other.set {
			return invalid(other.key, "cannot be set with actor, which runs inside the program that hosts it")
		}
	}
	return validateKind(t.Actor.Kind, t.Actor.Version)
}
