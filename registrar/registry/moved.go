package registry

import (
	"fmt"
	"strings"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

//nolint:all // Forwarders.
type (
	Amount          = fit.Amount
	DeviceNeed      = fit.DeviceNeed
	Need            = fit.Need
	NodeResources   = fit.NodeResources
	NodeCounts      = fit.NodeCounts
	ProjectedNode   = fit.ProjectedNode
	DevicesAndPorts = fit.DevicesAndPorts
	Violation       = fit.Violation
	FitFailure      = fit.Failure
)

const (
	Unreachable     = fit.Unreachable
	Draining        = fit.Draining
	FailsConstraint = fit.FailsConstraint
	LacksDriver     = fit.LacksDriver
	LacksActorKind  = fit.LacksActorKind
	LacksVolume     = fit.LacksVolume
	LacksPartner    = fit.LacksPartner
	HasConflict     = fit.HasConflict
	LacksDevices    = fit.LacksDevices
	LacksCPU        = fit.LacksCPU
	LacksMemory     = fit.LacksMemory
	PortTaken       = fit.PortTaken
	PreemptionGap   = fit.PreemptionGap
)

var (
	AmountOf         = fit.AmountOf
	NeedOf           = fit.NeedOf
	FailedConstraint = fit.FailedConstraint
)

func (s *Snapshot) HasTaskOn(node *ProjectedNode, service uint64) bool {
	return fit.HasTaskOn(s, node, service)
}
func (s *Snapshot) Violations(node uint64) []Violation { return fit.Violations(s, node) }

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
		return fit.DescribeUnmet(r.Spec.Placement, site.Provider)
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

// RolloutFailure says how the service's last update failed, or returns nothing.
func (v *ServiceView) RolloutFailure() string {
	switch r := v.Rollout; r.GetState() {
	case paused:
		return fmt.Sprintf("has paused its update to revision %d: %s", r.To, r.Reason)
	case rollingBack:
		return fmt.Sprintf("is being rolled back to revision %d, because revision %d failed: %s", r.From,
			r.To, r.Reason)
	case rolledBack:
		return fmt.Sprintf("was rolled back to revision %d, because revision %d failed: %s", r.From, r.To, r.Reason)
	}
	return ""
}

func (v *ServiceView) StuckReason() string {
	switch {
	case !v.Stuck():
		return ""
	case v.Trouble() != NoTrouble:
		return v.Name + " " + v.ownTrouble()
	case v.AbsentPartner() != "":
		return fmt.Sprintf("%s runs only beside %s (with), which does not exist", v.Name, v.AbsentPartner())
	}
	return v.BlockedBy().text()
}

func (v *ServiceView) ownTrouble() string {
	switch v.Trouble() {
	case TroubleFailed:
		return "has failed"
	case TroubleRemoved:
		return "was removed"
	case TroubleStopped:
		return "is stopped"
	case TroublePaused:
		return v.RolloutFailure()
	case TroubleSlotsFailed:
		return fmt.Sprintf("has given up on %d of %d slots", v.Failed, v.OpenSlotCount()+v.Succeeded+v.Failed)
	}
	return ""
}

func (v *ServiceView) Blocker() (reason string, never bool) {
	blocker := v.BlockedBy()
	return blocker.text(), blocker.Permanent()
}

func (b *Blocker) text() (reason string) {
	if b == nil {
		return ""
	}
	after, other := b.Name, b.Service
	switch b.Cause {
	case BlockMissing:
		return fmt.Sprintf("waits for %s, which does not exist", after)
	case BlockRolledBack:
		return fmt.Sprintf("waits for %s, which %s", after, other.RolloutFailure())
	case BlockTrouble:
		return fmt.Sprintf("waits for %s, which %s", after, other.ownTrouble())
	case BlockLoaded:
		return fmt.Sprintf("waits for %s, which is loaded and has not been started", after)
	case BlockIndirect:
		return fmt.Sprintf("waits for %s, which %s", after, b.Next.text())
	default:
		switch open := other.OpenSlotCount(); {
		case other.Outcome == scheduled:
			reason = fmt.Sprintf("waits for the first run of %s, which has a schedule: troupe rerun runs it now", after)
		case other.Spec.IsJob():
			reason = fmt.Sprintf("waits for %s to succeed (%d of %d done)", after, other.Succeeded,
				open+other.Succeeded+other.Failed)
		case other.Current.Running > open:
			reason = fmt.Sprintf("waits for %s, which still has %s that it no longer needs or cannot reach", after,
				units.Count(int(other.Current.Running-open), "task"))
		case other.Spec.Template.Health != nil:
			reason = fmt.Sprintf("waits for %s to be healthy (%d of %d pass their check)", after,
				other.Current.Healthy, open)
		case other.OnProbation && other.Complete():
			reason = fmt.Sprintf("waits for %s, which has just started, to stay up", after)
		default:
			reason = fmt.Sprintf("waits for %s to be healthy (%d of %d running)", after, other.Current.Running, open)
		}
	}
	return reason
}

func (s *Snapshot) MissingSecrets(spec *messages.ServiceSpec) string {
	missing := s.AbsentSecrets(spec)
	if len(missing) == 0 {
		return ""
	}
	advice := "troupe secret set " + missing[0]
	if spec.Namespace != messages.DefaultNamespace {
		advice += " -n " + spec.Namespace
	}
	if len(missing) == 1 {
		return "secret " + missing[0] + " does not exist: run `" + advice + "`"
	}
	return "secrets " + strings.Join(missing, ", ") + " do not exist: run `" + advice + "`, and so on"
}

func (v *ServiceView) RestoreHolds(tasks []*messages.Task) (reasons []string) {
	for _, held := range v.HeldByRestore(tasks) {
		reason := ""
		if held {
			reason = v.snapshot.VolumesUnknown()
		}
		reasons = append(reasons, reason)
	}
	return reasons
}
