// Package explain answers "why does it wait". The registry, the voters and the broker hold the facts, and this
// package turns them into the reasons and remedies that users read. It changes nothing.
//
// Begin with [Status], which accounts for every slot that has no running task, each under one stage. The reasons of
// the voters (voters.go) and of the broker (placement.go) reach it in an Explanation, since only the leader's actors
// know which tasks they hold. [Why] adds a verdict on each node, and what would help.
package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// The stages at which a slot can wait. The stage of a task that a voter holds back is that voter's name.
const (
	StageAfter       = "after"
	StageRestore     = "restore"
	StagePools       = "pools"
	StagePorts       = "ports"
	StageSecrets     = "secrets"
	StagePlacement   = "placement"
	StageVolume      = "volume"
	StageConcurrency = "concurrency"
	StageRestart     = "restart"
	StageUpdate      = "update"
	StageStopping    = "stopping"
	StageStarting    = "starting"
	StageHealth      = "health"
)

// Stages lists them all. No voter of an embedding program may have one of these names.
var Stages = []string{
	StageAfter, StageRestore, StagePools, StagePorts, StageSecrets, StagePlacement, StageVolume, StageConcurrency,
	StageRestart, StageUpdate, StageStopping, StageStarting, StageHealth,
}

const (
	beingPlaced     = "is being placed"
	onItsWay        = "is on its way to a node"
	restartDelay    = "waits out a restart delay"
	resourceCPU     = "CPU"
	detailSeparator = "; "
)

// IsTransient reports whether a wait ends by itself.
func IsTransient(wait *messages.Wait) bool {
	fits := wait.Stage == StagePlacement && strings.HasPrefix(wait.Reason, beingPlaced)
	return fits || wait.Stage == StageStarting || wait.Stage == StageStopping || wait.Stage == StageUpdate
}

// LacksCPU reports whether a shortage of CPU is among the reasons for a wait.
func LacksCPU(wait *messages.Wait) bool { return strings.Contains(wait.Reason, resourceCPU) }

// WithoutSummary returns what the reason of a failed or stopped service says after its state and its counts.
func WithoutSummary(reason string) string {
	_, details, _ := strings.Cut(reason, detailSeparator)
	return details
}

// Status fills in a status's waits, its readiness and the reason for that. Known is what the leader's
// actors have said of the service, and may be nil.
func Status(status *messages.ServiceStatus, service *registry.ServiceView, known *plumbing.Explanation, now time.Time) {
	if service.MayStartTasks() {
		status.Waits = waitsOf(service, known, now)
	}
	status.Readiness = messages.Readiness_READINESS_NOT_YET
	stuck := stuckReason(service)
	awaitsFirstRun := service.Outcome == messages.ServiceState_SERVICE_STATE_SCHEDULED && stuck == ""
	ready := service.Ready() || service.FullyLoaded() || awaitsFirstRun
	switch {
	case ready:
		status.Readiness = messages.Readiness_READINESS_READY
	case stuck != "":
		status.Readiness = messages.Readiness_READINESS_NEVER
		status.Reason = stuck + failureDetail(service)
	case len(status.Waits) > 0:
		status.Reason = status.Waits[0].Reason
	}
	if service.IsStale() && ready {
		status.Reason = "it ran before " + service.StaleAfter + " ran again, and troupe run would rerun it"
	}
	if service.Rollout.RolledBack() && stuck == "" {
		status.Reason = "it " + rolloutFailure(service.Rollout)
	}
	// A service is not ready until it has its published ports.
	publishes := len(service.Published) > 0 || service.Spec.Template.Publishes()
	if ready && publishes && !service.Removed && !service.Spec.IsJob() {
		if reason, _ := Ports(service.Snapshot(), service.Service); reason != "" {
			status.Readiness = messages.Readiness_READINESS_NOT_YET
			status.Reason = reason
		}
	}
}

// Task returns the state and the reason that users see of a task. Only the leader knows whether one is pending.
func Task(
	s *registry.Snapshot, task *messages.Task, known *plumbing.Explanation, now time.Time,
) (messages.TaskState, string) {
	held := task.Desired == messages.DesiredState_DESIRED_STATE_HOLD
	switch {
	case task.Ended():
		return task.State, task.Reason
	case task.Node != 0 && !s.NodeResources(task.Node).Reachable:
		const silent = "its node does not answer, and it is replaced once "
		if s.Leased(task) && !s.SpecOf(task.Service).OnDemand() {
			return task.State, silent + "its lease and stop grace have run out"
		}
		return task.State, silent + "it is declared lost"
	case task.Node != 0 && held:
		return task.State, whyHeldOnNode(s, task, now)
	case task.Ahead && task.State == messages.TaskState_TASK_STATE_ASSIGNED && task.Reason == "":
		return task.State, awaitsTurn
	case task.Node != 0:
		return task.State, task.Reason
	case held:
		return task.State, delayOf(s.ServiceView(task.Service), task, now)
	}
	if reason, heldBack := known.GetHeldBack()[task.Id]; heldBack {
		return task.State, reason
	}
	for _, wait := range known.GetWaits() {
		if wait.Stage == StagePlacement {
			return messages.TaskState_TASK_STATE_PENDING, wait.Reason
		}
	}
	return task.State, onItsWay
}

func whyHeldOnNode(s *registry.Snapshot, task *messages.Task, now time.Time) string {
	if victim := s.LiveVictim(task); victim != nil {
		return fmt.Sprintf("starts once task %d of %s has stopped", victim.Id, s.Service(victim.Service).GetName())
	}
	switch service := s.ServiceView(task.Service); {
	case service == nil:
	case service.Spec.Loaded:
		return "is loaded, and runs once it is started"
	case awaitsOldLeases(service, now):
		return "starts " + afterOldLeases
	case service.AtConcurrency():
		return fmt.Sprintf("starts once its job is below its concurrency of %d", service.Spec.Concurrency)
	}
	return "starts once the rest of its gang can"
}

// Why adds to a service's status the verdicts of the voters and on each node, and what would help.
func Why(
	status *messages.ServiceStatus, service *registry.ServiceRules, known *plumbing.Explanation,
) *messages.WhyResponse {
	placement := newReport(service, known.Hints)
	response := &messages.WhyResponse{Status: status, Nodes: placement.verdicts(), Summary: placement.wait.Reason}
	if service.All.Unplaced > service.All.HeldUnplaced {
		response.Voters = known.Voters
	}
	add := func(remedies ...string) {
		for _, remedy := range remedies {
			if !slices.Contains(response.Remedies, remedy) {
				response.Remedies = append(response.Remedies, remedy)
			}
		}
	}
	switch {
	case service.Outcome == messages.ServiceState_SERVICE_STATE_FAILED:
		add(upstreamRemedies(service.ServiceView)...)
		retry := "troupe rerun --failed " + service.Name
		if service.Failed > service.Blocked {
			retry = fmt.Sprintf("see troupe logs %s, and then %s", service.Name, retry)
		}
		add(retry)
	case service.Spec.Stopped || service.Spec.Loaded || service.Failed > 0 && !service.Spec.IsJob():
		add("troupe start " + service.Name)
	}
	for _, wait := range status.Waits {
		switch wait.Stage {
		case StagePlacement, StageVolume:
			add(placement.remedies()...)
		case StageAfter:
			add(upstreamRemedies(service.ServiceView)...)
			for _, name := range service.Spec.After {
				if other := service.Snapshot().ServiceViewNamed(service.Namespace, name); other == nil {
					add("apply " + name + ", or leave it out of after")
				} else if !other.Ready() {
					add("see troupe why " + name)
				}
			}
		case StagePools:
			if pool := poolSmallerThanGang(service.ServiceView); pool != "" {
				add(fmt.Sprintf("enlarge pool %s to %d values, or make the gang smaller", pool, service.Slots))
			} else {
				add("enlarge the pool, or stop a task that holds one of its values")
			}
		case StageConcurrency:
			add("raise its concurrency")
		case StageRestart:
			add("see troupe logs " + service.Name + " for why its tasks end")
		}
	}
	return response
}

// stuckReason says why a service will not be ready unless someone acts, or returns nothing.
func stuckReason(service *registry.ServiceView) string {
	switch {
	case !service.Stuck():
		return ""
	case service.Trouble() != registry.NoTrouble:
		return service.Name + " " + troubleOf(service)
	case service.AbsentPartner() != "":
		return fmt.Sprintf("%s runs only beside %s (with), which does not exist", service.Name, service.AbsentPartner())
	case service.UpstreamBlocker().Permanent():
		return After(service.UpstreamBlocker())
	}
	return After(service.BlockedBy())
}

// troubleOf returns words that follow the name of a service in trouble.
func troubleOf(service *registry.ServiceView) string {
	switch service.Trouble() {
	case registry.TroubleFailed:
		return "has failed"
	case registry.TroubleRemoved:
		return "was removed"
	case registry.TroubleStopped:
		return "is stopped"
	case registry.TroublePaused:
		return rolloutFailure(service.Rollout)
	}
	return fmt.Sprintf("has given up on %d of %d slots", service.Failed, allSlots(service))
}

// rolloutFailure says how an update that is paused or undone failed.
func rolloutFailure(r *messages.Rollout) string {
	verb := "was"
	switch r.State {
	case messages.RolloutState_ROLLOUT_STATE_PAUSED:
		return fmt.Sprintf("has paused its update to revision %d: %s", r.To, r.Reason)
	case messages.RolloutState_ROLLOUT_STATE_ROLLING_BACK:
		verb = "is being"
	}
	return fmt.Sprintf("%s rolled back to revision %d, because revision %d failed: %s", verb, r.From, r.To, r.Reason)
}

// failureDetail adds the numbers to the news that a service has failed or is stopped.
func failureDetail(service *registry.ServiceView) (detail string) {
	if service.Outcome == messages.ServiceState_SERVICE_STATE_FAILED {
		detail = ": " + failedSlots(service)
	}
	if result := service.Snapshot().FirstFailure(service.Id); result.GetTask() != 0 || result.GetBlocked() {
		detail += detailSeparator + fmt.Sprintf("slot %d: %s", result.Slot, result.Reason)
	}
	if stopping := service.All.Stopping; stopping > 0 {
		detail += detailSeparator + fmt.Sprintf("%s told to stop and not yet ended, with a grace of %s",
			units.Count(int(stopping), "task"), units.Duration(service.Spec.Template.Stop.Grace.AsDuration()))
	}
	return detail
}

func allSlots(service *registry.ServiceView) int64 {
	return service.OpenSlotCount() + service.Succeeded + service.Failed
}
