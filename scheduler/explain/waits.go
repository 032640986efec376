package explain

import (
	"cmp"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/place"
)

const awaitsTurn = "is queued on its node, and starts when another task of its job ends there"

type waitList []*messages.Wait

// add lists a reason if any slots wait for it.
func (w *waitList) add(stage string, slots int64, reason string) {
	if slots > 0 {
		*w = append(*w, &messages.Wait{Stage: stage, Count: uint64(slots), Reason: reason})
	}
}

// waitsOf accounts for every open slot that has no running task of this iteration. The reasons that
// someone may have to act on come first.
func waitsOf(service *registry.ServiceView, known *plumbing.Explanation, now time.Time) (waits waitList) {
	current := service.Current
	after := afterWithRestarts(service, now)
	unexplained := current.Unplaced - current.HeldUnplaced
	for _, wait := range known.GetWaits() {
		wait = proto.CloneOf(wait)
		switch wait.Stage {
		case StageAfter:
			// The voter's numbers are from the time of its vote, and these are current.
			wait.Reason = cmp.Or(after, wait.Reason)
		case StagePools:
			wait.NeverFits = poolSmallerThanGang(service) != ""
		}
		waits = append(waits, wait)
		unexplained -= int64(wait.Count)
	}
	if current.HeldUnplaced > 0 {
		waits.add(StageRestart, current.HeldUnplaced, firstDelay(service, now))
	}

	// The other slots have no task of this iteration yet. Some still have an earlier one.
	empty := service.ReadySlotCount() - current.Active()
	earlier := min(service.All.Live-current.Live, empty) + current.Stopping
	waits.addEarlierTasks(service, earlier, after)
	empty = max(empty-earlier+current.Stopping, 0)
	switch {
	case service.Spec.Gang && current.Live > 0:
		waits.add(StageStopping, empty, "has ended, and waits for the rest of its gang")
	case service.Spec.Gang && earlier > 0:
		// A gang that has grown gets no new task while any of the old ones is there.
		waits[len(waits)-1].Count += uint64(empty)
	case service.ConcurrencyLeft() <= 0:
		waits.add(StageConcurrency, empty, concurrencyInUse(service))
	case len(known.GetWaits()) > 0:
		// The reconciler creates their tasks once the unplaced ones are placed, so they wait for the same thing.
		waits[0].Count += uint64(empty)
	default:
		unexplained += empty
	}
	waits.add(StageStarting, unexplained, onItsWay)
	waits.addTasksOnNodes(service, known.GetDetailed(), now)
	waits.addUpstream(service)

	if isGlobalWithoutSlots(service) {
		wait := &messages.Wait{Stage: StagePlacement, Reason: "the cluster has no node that is ready"}
		if service.Snapshot().NodeCount() > 0 {
			wait = newReport(service.Snapshot().PlacementRules(service.Id), nil).wait
		}
		waits = append(waits, wait)
	}
	return waits
}

// addEarlierTasks accounts for so many slots that have a task which is stopping, or is of an earlier iteration.
func (w *waitList) addEarlierTasks(service *registry.ServiceView, slots int64, after string) {
	if after != "" && !service.Spec.IsJob() && !service.IsRollback() && service.All.Stopping == 0 {
		w.add(StageAfter, slots, after)
		return
	}
	var serving int64
	if service.UsesSuccessors() && service.Rollout != nil {
		serving = max(min(service.All.Healthy-service.Current.Healthy, slots), 0)
	}
	w.add(StageStopping, slots-serving, "waits for "+units.Count(int(slots-serving), "earlier task")+" to stop")
	switch {
	case serving == 0:
	case service.Rollout.Paused():
		const paused = "keeps its earlier task, because the update to revision %d is paused"
		w.add(StageUpdate, serving, fmt.Sprintf(paused, service.Rollout.To))
	case service.Rollout.AwaitsFirstTask:
		span := units.Duration(service.Spec.Update.MinHealthyTime())
		w.add(StageUpdate, serving, "keeps its earlier task until the first new one has been healthy for "+span)
	default:
		w.add(StageUpdate, serving, "keeps its earlier task until its turn comes")
	}
}

// addTasksOnNodes accounts for the tasks that have their nodes, and are not yet known to work.
func (w *waitList) addTasksOnNodes(service *registry.ServiceView, detailed bool, now time.Time) {
	current := service.Current
	starting := current.Live + current.Queued - current.Running - current.Stopping - current.HeldOnNode
	queued := min(starting, current.Queued)
	w.add(StageStarting, queued, awaitsTurn)
	if starting > queued {
		w.add(StageStarting, starting-queued, firstProgress(service, detailed))
	}
	if unhealthy := current.Running - current.Healthy; unhealthy > 0 {
		w.add(StageHealth, unhealthy, firstUnhealthy(service))
	}
	if service.OnProbation && len(*w) == 0 && service.Complete() {
		w.add(StageStarting, current.Healthy, "has just started, and is given a moment to show that it stays up")
	}
	switch {
	case service.Spec.Loaded:
	case awaitsOldLeases(service, now):
		w.add(StageRestart, current.HeldOnNode, "has its node, and starts "+afterOldLeases)
	default:
		const victims = "has its node, and starts once the tasks whose place it takes have stopped"
		w.add(StageStopping, current.HeldOnNode, victims)
	}
}

// Forecast returns the waits of a service at the end of a dry run, which has no actors to ask. If the run was cut
// short, the tasks that it did not get to are left out.
func Forecast(service *registry.ServiceRules, cutShort bool) []*messages.Wait {
	if !service.MayStartTasks() {
		return nil
	}
	var waits waitList
	unplaced := max(service.TasksToPlace()-service.All.HeldUnplaced, 0)
	if service.Current.Successors > 0 {
		// The update has stuck, and the tasks that it has not reached wait behind it.
		unplaced += max(service.All.Live-service.Current.Live, service.Current.Successors)
	}
	if unplaced > 0 && !cutShort {
		waits = append(waits, firstObstacle(service))
		waits[0].Count = uint64(unplaced)
	}
	if reason := PortRefused(service.Snapshot(), service.Service); reason != "" && unplaced == 0 {
		waits.add(StagePorts, service.OpenSlotCount(), reason)
	}
	waits.add(StageRestart, service.All.HeldUnplaced, restartDelay)
	waits.addUpstream(service.ServiceView)
	if limit := int64(service.Spec.Concurrency); limit > 0 {
		waits.add(StageConcurrency, service.ReadySlotCount()-limit, concurrencyInUse(service.ServiceView))
	}
	if isGlobalWithoutSlots(service.ServiceView) {
		waits = append(waits, newReport(service, nil).wait)
	}
	return waits
}

// firstObstacle finds from the snapshot alone what keeps a service's next task from a node.
func firstObstacle(service *registry.ServiceRules) *messages.Wait {
	if reason, _ := Ports(service.Snapshot(), service.Service); reason != "" {
		return &messages.Wait{Stage: StagePorts, Reason: reason}
	}
	if pool, need := place.NewGranter().Shortage(service.ServiceView); pool != "" {
		return &messages.Wait{Stage: StagePools, Reason: PoolExhausted(service.Snapshot(), pool, need)}
	}
	if blocker := service.BlockedBy(); blocker != nil && service.All.Unplaced == 0 {
		return &messages.Wait{Stage: StageAfter, Reason: After(blocker)}
	}
	return newReport(service, nil).wait
}

// Overdue is the reason of a successor that has not become healthy by its update's deadline.
func Overdue(service *registry.ServiceView, task *messages.Task) string {
	limit := units.Duration(service.Spec.Update.DeadlineTime())
	return "was not healthy within " + limit + ": " + whyNotHealthy(service.Snapshot(), task)
}

func whyNotHealthy(snapshot *registry.Snapshot, task *messages.Task) string {
	switch {
	case task.State == messages.TaskState_TASK_STATE_RUNNING:
		return cmp.Or(task.Reason, "its health check has not passed")
	case task.Node != 0 && snapshot.LiveVictim(task) != nil:
		return "the task whose place it takes has not stopped"
	case task.Node != 0:
		return cmp.Or(task.Reason, "it has not started on "+snapshot.Provider(task.Node).GetName())
	case !task.Placeable():
		return "it " + restartDelay
	}
	service := snapshot.PlacementRules(task.Service).ForTask(task)
	if pool := place.NewGranter().FirstShort(snapshot, service.Claims(task), 1); pool != "" {
		return PoolExhausted(snapshot, pool, 1)
	}
	if place.FitsAny(service, nil, snapshot.AllNodeResources()) {
		return "a voter has held it back"
	}
	return newReport(service, nil).wait.Reason
}

func isGlobalWithoutSlots(service *registry.ServiceView) bool {
	return service.Spec.IsGlobal() && allSlots(service) == 0
}

func concurrencyInUse(job *registry.ServiceView) string {
	return fmt.Sprintf("its concurrency of %d is in use", job.Spec.Concurrency)
}

// firstProgress returns what the first task says that is on a node, and has yet to run there.
func firstProgress(service *registry.ServiceView, detailed bool) string {
	// A large job has many tasks to look through, and processes seldom take long enough to report progress.
	const fewSlots = 256
	if detailed || service.Spec.Template.Container != nil || service.Slots <= fewSlots {
		for task := range service.Snapshot().Tasks(service.Id, 0) {
			if task.State < messages.TaskState_TASK_STATE_RUNNING && task.LiveAndWanted() && task.Reason != "" {
				return service.Snapshot().Provider(task.Node).GetName() + ": " + task.Reason
			}
		}
	}
	return "is being started on its node"
}

func firstUnhealthy(service *registry.ServiceView) string {
	for task := range service.Snapshot().Tasks(service.Id, 0) {
		running := task.State == messages.TaskState_TASK_STATE_RUNNING
		if running && task.LiveAndWanted() && !task.Healthy() && task.Reason != "" {
			return fmt.Sprintf("slot %d: %s", task.Slot, task.Reason)
		}
	}
	return "has yet to pass its health check"
}

// afterWithRestarts is After, and also names a service that keeps failing, which would otherwise look merely slow.
func afterWithRestarts(service *registry.ServiceView, now time.Time) string {
	blocker := service.BlockedBy()
	if blocker == nil || blocker.Permanent() {
		return After(blocker)
	}
	for _, name := range service.Spec.After {
		other := service.Snapshot().ServiceViewNamed(service.Namespace, name)
		if other != nil && other.Current.HeldUnplaced > 0 {
			return fmt.Sprintf("%s; %s: %s", After(blocker), name, firstDelay(other, now))
		}
	}
	return After(blocker)
}

// firstDelay describes the first slot that waits out a restart delay.
func firstDelay(service *registry.ServiceView, now time.Time) string {
	var before *messages.Task
	for task := range service.Snapshot().Tasks(service.Id, 0) {
		if task.Node == 0 && task.Desired == messages.DesiredState_DESIRED_STATE_HOLD {
			reason := fmt.Sprintf("slot %d %s", task.Slot, delayOf(service, task, now))
			if before.GetSlot() == task.Slot && before.GetReason() != "" {
				reason += " (the last attempt: " + before.Reason + ")"
			}
			return reason
		}
		before = task
	}
	return restartDelay
}

func delayOf(service *registry.ServiceView, task *messages.Task, now time.Time) string {
	until, restored := service.NotBefore(task.Slot)
	reason := fmt.Sprintf("starts attempt %d in %s", task.Attempt, units.Duration(max(time.Unix(0, until).Sub(now), 0)))
	if restored {
		reason += ", " + afterOldLeases
	}
	return reason
}

const afterOldLeases = "once the leases from before the restore have run out"

func awaitsOldLeases(service *registry.ServiceView, now time.Time) bool {
	end := service.Snapshot().OldLeasesEnd(service.Spec)
	return end != 0 && now.UnixNano() < end
}
