package registry

import (
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// ServiceRules decides where a service's tasks may go, in one snapshot. Planners, the arbiter and the writer
// all ask it, so they cannot disagree. It is not safe for concurrent use.
type ServiceRules struct {
	*ServiceView
	Need Need
	// Partners has the ID of each service under `with`, or zero for one that does not exist. Followers
	// are the services that name this one there, and Replaced those that it names under `replaces`.
	Partners, Dependents, Replaced []uint64

	rivals, disliked, replacers group
	// earlierRevision is set by For, if it has put that revision's template in the spec.
	earlierRevision uint32
	// externalVolumes names those that a node must have.
	externalVolumes []string
}

// Rules returns the rules of a service by ID, or nil.
func (s *Snapshot) Rules(id uint64) *ServiceRules {
	service := s.ServiceView(id)
	if service == nil {
		return nil
	}
	own := service.Spec.Placement
	r := &ServiceRules{ServiceView: service, Need: NeedOf(service.Spec.Template)}
	for _, mount := range service.Spec.Template.Mounts() {
		if mount.External {
			r.externalVolumes = append(r.externalVolumes, mount.GetVolume())
		}
	}
	for _, partner := range own.With {
		r.Partners = append(r.Partners, s.serviceIDs.get(name{service.Namespace, partner}))
	}
	for _, replaced := range own.Replaces {
		if other := s.serviceIDs.get(name{service.Namespace, replaced}); other != 0 {
			r.Replaced = append(r.Replaced, other)
		}
	}

	note := func(into *[]uint64, other uint64, applies bool) {
		if applies {
			*into = append(*into, other)
		}
	}
	r.rivals.members, r.disliked.members = s.matching(service.Namespace, own.Conflicts), s.matching(service.Namespace, own.Avoid)
	for other, spec := range s.ServicesReferringTo(service.Namespace, service.Name) {
		theirs := spec.Placement
		note(&r.rivals.members, other, messages.Matches(theirs.Conflicts, service.Name))
		note(&r.disliked.members, other, messages.Matches(theirs.Avoid, service.Name))
		note(&r.replacers.members, other, slices.Contains(theirs.Replaces, service.Name))
		note(&r.Dependents, other, slices.Contains(theirs.With, service.Name))
	}
	for _, members := range []*[]uint64{&r.rivals.members, &r.disliked.members, &r.replacers.members, &r.Dependents} {
		slices.Sort(*members)
		*members = slices.Compact(*members)
	}
	return r
}

// DependsOnOthers reports whether the rules of other services, or their tasks, can keep this one off a node.
func (r *ServiceRules) DependsOnOthers() bool {
	return len(r.rivals.members)+len(r.Partners) > 0 || len(r.Spec.Placement.Replaces) > 0
}

// FitFailure is a set of reasons why a node cannot take a task.
type FitFailure uint16

// The reasons, in the order in which they are worth telling.
const (
	Unreachable FitFailure = 1 << iota
	Draining
	FailsConstraint
	LacksDriver
	LacksActorKind
	LacksVolume
	LacksPartner
	HasConflict
	LacksDevices
	LacksCPU
	LacksMemory
	PortTaken
)

// First returns the lowest of the reasons.
func (m FitFailure) First() FitFailure { return m & -m }

// FitFailure returns every reason why a site cannot take another task.
func (r *ServiceRules) FitFailure(site *ProjectedNode) (misfit FitFailure) {
	note := func(reason FitFailure, applies bool) {
		if applies {
			misfit |= reason
		}
	}
	free := site.Free()
	note(Unreachable, !site.Reachable)
	note(Draining, site.Reachable && !site.Schedulable)
	note(FailsConstraint, !plumbing.MeetsPlacement(r.Spec.Placement, site.Provider))
	note(LacksDriver, !site.runs(r.Spec.Template.Driver()))
	if wanted := r.Spec.Template.Actor; wanted != nil && misfit&LacksDriver == 0 {
		note(LacksActorKind, !site.Provider.GetNode().ActorHost().Offers(wanted))
	}
	note(LacksVolume, misfit&LacksDriver == 0 && r.MissingVolume(site) != "")
	note(LacksCPU, r.Need.CPU > 0 && r.Need.CPU > free.CPU)
	note(LacksMemory, r.Need.Memory > 0 && r.Need.Memory > free.Memory)
	for _, want := range r.Need.Devices {
		note(LacksDevices, !site.hasDevices(want))
	}
	for _, port := range r.Need.Ports {
		note(PortTaken, port.Number != 0 && site.holdsPort(port.Number) || port.Number == 0 && site.portsLeft() < len(r.Need.Ports))
	}
	for _, partner := range r.Partners {
		note(LacksPartner, !r.snapshot.HasTaskOn(site, partner))
	}
	note(HasConflict, r.rivals.tasksOn(r.snapshot, site) > 0)
	return misfit
}

// Fits reports whether a site can take another task.
func (r *ServiceRules) Fits(site *ProjectedNode) bool {
	return site.Schedulable && site.HasRoomFor(r.Need) && r.FitFailure(site) == 0
}

// AvoidedTasksOn counts the tasks on a site that the service would rather not be beside.
func (r *ServiceRules) AvoidedTasksOn(site *ProjectedNode) int64 {
	return r.disliked.tasksOn(r.snapshot, site)
}

// HasReplacerOn reports whether a site has a task of a service that replaces this one.
func (r *ServiceRules) HasReplacerOn(site *ProjectedNode) bool {
	return r.replacers.tasksOn(r.snapshot, site) > 0
}

// ConflictingOn names the services on a site that conflict with this one.
func (r *ServiceRules) ConflictingOn(site *ProjectedNode) []string {
	return r.rivals.namesOn(r.snapshot, site)
}

// AvoidedOn names the services on a site that this one avoids, or that avoid it.
func (r *ServiceRules) AvoidedOn(site *ProjectedNode) []string {
	return r.disliked.namesOn(r.snapshot, site)
}

// ReplacersOn names the services on a site that replace this one.
func (r *ServiceRules) ReplacersOn(site *ProjectedNode) []string {
	return r.replacers.namesOn(r.snapshot, site)
}

// PreemptionGap is how much lower the priority of a victim must be.
const PreemptionGap = 10

// MayPreempt reports whether the service may stop a task to take its room.
func (r *ServiceRules) MayPreempt(task *messages.Task) bool {
	return r.Spec.Preempt && r.snapshot.Spec(r.snapshot.Service(task.Service)).GetPriority()+PreemptionGap <= r.Spec.Priority
}
