package fit

import (
	"math/bits"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Failure is a set of reasons why a node cannot take a task. It is zero if the node can.
type Failure uint16

// The reasons, in the order in which they are worth telling.
const (
	Unreachable Failure = 1 << iota
	Silent
	Draining
	FailsConstraint
	LacksDriver
	LacksActorKind
	LacksFeature
	LacksVolume
	LacksPartner
	HasConflict
	LacksDevices
	LacksCPU
	LacksMemory
	PortTaken
)

var failureNames = [...]string{
	"is unreachable", "is silent", "is draining", "fails a constraint", "lacks the driver", "lacks the kind of actor",
	"lacks a feature", "lacks a volume", "lacks a partner", "runs a conflicting task", "lacks devices", "lacks CPU",
	"lacks memory", "lacks a port",
}

// First returns the lowest of the reasons.
func (f Failure) First() Failure { return f & -f }

// String names the first reason, in words that follow the node's name. What users read is in scheduler/explain.
func (f Failure) String() string {
	if f == 0 {
		return "fits"
	}
	return failureNames[bits.TrailingZeros16(uint16(f))]
}

// Fits reports whether a node can take another task. It tries the cheap tests first.
func (r *Rules) Fits(node *ProjectedNode) bool {
	return node.Schedulable && node.HasRoomFor(r.Need) && r.FitFailure(node) == 0
}

// FitFailure returns every reason why a node cannot take another task.
func (r *Rules) FitFailure(node *ProjectedNode) (failure Failure) {
	note := func(reason Failure, applies bool) {
		if applies {
			failure |= reason
		}
	}
	note(Unreachable, !node.Reachable)
	note(Silent, node.Reachable && r.spec.OnDemand() && node.Provider.GetNode().Silent)
	note(Draining, node.Reachable && !node.Schedulable)
	note(FailsConstraint, !plumbing.MeetsPlacement(r.spec.Placement, node.Provider))
	if template := r.spec.Template; node.runs(template.Driver()) {
		note(LacksActorKind, template.Actor != nil && !node.Provider.GetNode().ActorHost().Offers(template.Actor))
		note(LacksFeature, r.MissingFeature(node) != "")
		note(LacksVolume, r.MissingVolume(node) != "")
	} else {
		failure |= LacksDriver
	}
	note(LacksPartner, r.MissingPartner(node) != "")
	note(HasConflict, r.Conflicting.TasksOn(node) > 0)
	note(LacksDevices, r.MissingDevices(node) != DeviceNeed{})
	free := node.Free()
	note(LacksCPU, r.Need.CPU > 0 && r.Need.CPU > free.CPU)
	note(LacksMemory, r.Need.Memory > 0 && r.Need.Memory > free.Memory)
	for _, port := range r.Need.Ports {
		note(PortTaken, port.Number != 0 && node.holdsPort(port.Number))
		note(PortTaken, port.Number == 0 && node.portsLeft() < len(r.Need.Ports))
	}
	return failure
}

// FailedConstraint returns the first constraint that a node fails, or nil if it fails none or has the wrong name.
func FailedConstraint(placement *messages.Placement, node *plumbing.Provider) *messages.Constraint {
	fails := func(c *messages.Constraint) bool { return !plumbing.MeetsConstraint(c, node) }
	at := slices.IndexFunc(placement.Constraints, fails)
	if at < 0 || placement.Node != "" && placement.Node != node.GetName() {
		return nil
	}
	return placement.Constraints[at]
}

// MissingPartner names the first service under `with` that has no task on a node.
func (r *Rules) MissingPartner(node *ProjectedNode) string {
	for i, partner := range r.Partners {
		if !HasTaskOn(r.cluster, node, partner) {
			return r.spec.Placement.With[i]
		}
	}
	return ""
}

// MissingFeature says what a task needs that a node's agent or driver cannot do, in words that follow "has". It is
// empty if there is nothing.
func (r *Rules) MissingFeature(node *ProjectedNode) string {
	template := r.spec.Template
	switch {
	case r.needsFiles && !node.Driver(template.Driver()).GetFiles():
		return "an agent that is too old to send and collect files, or a driver that cannot"
	case template.ItemFormat != nil && !node.Driver(template.Driver()).GetItemFormats():
		return "an agent that is too old for this list of items"
	case template.Attachment != nil && !node.Driver(template.Driver()).GetAttachments():
		return "an agent or a driver that cannot give a task input (give the run </dev/null to do without)"
	}
	return ""
}

// MissingVolume says what keeps a node from giving a task its volumes, in words that follow "has". It is empty if
// nothing does.
func (r *Rules) MissingVolume(node *ProjectedNode) string {
	if len(r.spec.Template.ProcessMounts) > 0 && !node.Provider.GetNode().HasProcessVolumes() {
		return "an agent or a keeper that is too old to give a process volumes"
	}
	for _, volume := range r.externalVolumes {
		if !node.Provider.GetNode().HasExternalVolume(r.spec.Template.Driver(), volume) {
			return "no external volume " + volume
		}
	}
	return ""
}

// MissingDevices returns the first need for devices that a node cannot meet.
func (r *Rules) MissingDevices(node *ProjectedNode) DeviceNeed {
	for _, want := range r.Need.Devices {
		if !node.hasDevices(want) {
			return want
		}
	}
	return DeviceNeed{}
}

// TakenPort returns the first static port that is in use on a node, or zero.
func (r *Rules) TakenPort(node *ProjectedNode) uint32 {
	for _, port := range r.Need.Ports {
		if port.Number != 0 && node.holdsPort(port.Number) {
			return port.Number
		}
	}
	return 0
}
