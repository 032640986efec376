package registry

import (
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// Objections puts into words everything that keeps a task off a site, each to follow the node's name.
func (r *Rules) Objections(site *Site) (objections []string) {
	misfit := r.Misfit(site)
	for ; misfit != 0; misfit &^= misfit.First() {
		objections = append(objections, r.objection(site, misfit.First()))
	}
	return objections
}

func (r *Rules) objection(site *Site, reason Misfit) string {
	lacks := func(what, need, free string) string {
		return fmt.Sprintf("lacks %s (needs %s, has %s free)", what, need, free)
	}
	switch reason {
	case Away:
		if site.Node.GetNode().GetState() == nodeJoining {
			return "has yet to connect"
		}
		return "is unreachable"
	case Draining:
		return "is draining"
	case Unqualified:
		return unmet(r.Spec.Placement, site.Node)
	case LacksKind:
		return "lacks " + site.Node.GetNode().ActorHost().Lack(r.Spec.Template.Actor)
	case LacksDriver:
		driver := r.Spec.Template.Driver()
		return fmt.Sprintf("has no %s driver (%s)", driver, site.Node.GetNode().DriverProblem(driver))
	case LacksVolume:
		return "has " + r.MissingVolume(site)
	case Alone:
		return "has no task of " + r.MissingPartner(site) + " (with)"
	case Rivalled:
		return "runs " + units.List(r.RivalsOn(site)) + " (conflicts)"
	case LacksDevices:
		want := r.MissingDevices(site)
		return lacks(want.Kind, units.CPU(want.Millis), units.CPU(site.Usable(want)))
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

// UnmetBy returns the first constraint that a node fails, or nil if it fails none or has the wrong name.
func UnmetBy(placement *messages.Placement, node *plumbing.Provider) *messages.Constraint {
	at := slices.IndexFunc(placement.Constraints, func(c *messages.Constraint) bool { return !plumbing.MeetsConstraint(c, node) })
	if at < 0 || placement.Node != "" && placement.Node != node.GetName() {
		return nil
	}
	return placement.Constraints[at]
}

// unmet says how a node fails a placement that does not admit it.
func unmet(placement *messages.Placement, node *plumbing.Provider) string {
	constraint := UnmetBy(placement, node)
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
func (r *Rules) MissingPartner(site *Site) string {
	for i, partner := range r.Partners {
		if !r.snapshot.Hosts(site, partner) {
			return r.Spec.Placement.With[i]
		}
	}
	return ""
}

// MissingVolume says what a site has, or has not, that keeps it from giving a task its volumes. It returns
// nothing if it can.
func (r *Rules) MissingVolume(site *Site) string {
	node, template := site.Node.GetNode(), r.Spec.Template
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
func (r *Rules) MissingDevices(site *Site) DeviceNeed {
	for _, want := range r.Need.Devices {
		if !site.hasDevices(want) {
			return want
		}
	}
	return DeviceNeed{}
}

// TakenPort returns the first static port that is in use on a site, or zero.
func (r *Rules) TakenPort(site *Site) uint32 {
	for _, port := range r.Need.Ports {
		if port.Number != 0 && site.holdsPort(port.Number) {
			return port.Number
		}
	}
	return 0
}

// Usable returns how much of a kind of device could go to such a need: the idle devices, or for a
// share the most that is free of any one.
func (r *Room) Usable(want DeviceNeed) (millis int64) {
	free := r.FreeDevices(want.Kind, nil)
	if want.Millis < messages.WholeDevice {
		return slices.Max(append(free, 0))
	}
	for _, left := range free {
		millis += left / messages.WholeDevice * messages.WholeDevice
	}
	return millis
}
