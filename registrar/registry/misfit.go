package registry

import (
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// FailureReasons puts into words everything that keeps a task off a site, each to follow the node's name.
func (r *ServiceRules) FailureReasons(site *ProjectedNode) (objections []string) {
	misfit := r.FitFailure(site)
	for ; misfit != 0; misfit &^= misfit.First() {
		objections = append(objections, r.objection(site, misfit.First()))
	}
	return objections
}

func (r *ServiceRules) objection(site *ProjectedNode, reason FitFailure) string {
	lacks := func(what, need, free string) string {
		return fmt.Sprintf("lacks %s (needs %s, has %s free)", what, need, free)
	}
	switch reason {
	case Unreachable:
		if site.Provider.GetNode().GetState() == nodeJoining {
			return "has yet to connect"
		}
		return "is unreachable"
	case Draining:
		return "is draining"
	case FailsConstraint:
		return unmet(r.Spec.Placement, site.Provider)
	case LacksActorKind:
		return "lacks " + site.Provider.GetNode().ActorHost().Lack(r.Spec.Template.Actor)
	case LacksDriver:
		driver := r.Spec.Template.Driver()
		return fmt.Sprintf("has no %s driver (%s)", driver, site.Provider.GetNode().DriverProblem(driver))
	case LacksVolume:
		return "has " + r.MissingVolume(site)
	case LacksPartner:
		return "has no task of " + r.MissingPartner(site) + " (with)"
	case HasConflict:
		return "runs " + units.List(r.ConflictingOn(site)) + " (conflicts)"
	case LacksDevices:
		want := r.MissingDevices(site)
		return lacks(want.Kind, units.CPU(want.Millis), units.CPU(site.UsableMillis(want)))
	case LacksCPU:
		return lacks("CPU", units.CPU(r.Need.CPU), units.CPU(max(site.Free().CPU, 0)))
	case LacksMemory:
		return lacks("memory", units.Bytes(r.Need.Memory), units.Bytes(max(site.Free().Memory, 0)))
	}
	if port := r.TakenPort(site); port != 0 {
		return fmt.Sprintf("has port %d in use", port)
	}
	return "has no free ports left"
}

// FailedConstraint returns the first constraint that a node fails, or nil if it fails none or has the wrong name.
func FailedConstraint(placement *messages.Placement, node *plumbing.Provider) *messages.Constraint {
	at := slices.IndexFunc(placement.Constraints, func(c *messages.Constraint) bool { return !plumbing.MeetsConstraint(c, node) })
	if at < 0 || placement.Node != "" && placement.Node != node.GetName() {
		return nil
	}
	return placement.Constraints[at]
}

// unmet says how a node fails a placement that does not admit it.
func unmet(placement *messages.Placement, node *plumbing.Provider) string {
	constraint := FailedConstraint(placement, node)
	if constraint == nil {
		return "is not " + placement.Node + " (node)"
	}
	has := "it has no " + strings.TrimPrefix(constraint.Key, "labels.") + " label"
	if value, ok := node.Attribute(constraint.Key); ok {
		has = fmt.Sprintf("it has %q", value)
	}
	return fmt.Sprintf("fails %s (%s)", constraint.Text(), has)
}

// MissingPartner names the first service under `with` that has no task on a site.
func (r *ServiceRules) MissingPartner(site *ProjectedNode) string {
	for i, partner := range r.Partners {
		if !r.snapshot.HasTaskOn(site, partner) {
			return r.Spec.Placement.With[i]
		}
	}
	return ""
}

// MissingVolume says what a site has, or has not, that keeps it from giving a task its volumes. It returns
// nothing if it can.
func (r *ServiceRules) MissingVolume(site *ProjectedNode) string {
	node, template := site.Provider.GetNode(), r.Spec.Template
	if len(template.ProcessMounts) > 0 && !node.HasProcessVolumes() {
		return "an agent or a keeper that is too old to give a process volumes"
	}
	for _, volume := range r.externalVolumes {
		if !node.HasExternalVolume(template.Driver(), volume) {
			return "no external volume " + volume
		}
	}
	return ""
}

// MissingDevices returns the first need for devices that a site cannot meet.
func (r *ServiceRules) MissingDevices(site *ProjectedNode) DeviceNeed {
	for _, want := range r.Need.Devices {
		if !site.hasDevices(want) {
			return want
		}
	}
	return DeviceNeed{}
}

// TakenPort returns the first static port that is in use on a site, or zero.
func (r *ServiceRules) TakenPort(site *ProjectedNode) uint32 {
	for _, port := range r.Need.Ports {
		if port.Number != 0 && site.holdsPort(port.Number) {
			return port.Number
		}
	}
	return 0
}

// UsableMillis returns how much of a kind of device could go to such a need: the idle devices, or for a
// share the most that is free of any one.
func (r *NodeResources) UsableMillis(want DeviceNeed) (millis int64) {
	free := r.FreeDevices(want.Kind, nil)
	if want.Millis < messages.WholeDevice {
		return slices.Max(append(free, 0))
	}
	for _, left := range free {
		millis += left / messages.WholeDevice * messages.WholeDevice
	}
	return millis
}
