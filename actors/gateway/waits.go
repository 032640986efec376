package gateway

import (
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

const onItsWay = "is on its way to a node"

// waitsOf accounts for every open slot that has no running task of this iteration. The reasons that
// someone may have to act on come first.
func waitsOf(snapshot *registry.Snapshot, service *registry.ServiceView, explanation *plumbing.Explanation, open int64, now time.Time) []*messages.Wait {
	var waits []*messages.Wait
	add := func(stage string, count int64, reason func() string) {
		if count > 0 {
			waits = append(waits, &messages.Wait{Stage: stage, Count: uint64(count), Reason: reason()})
		}
	}
	say := func(format string, args ...any) func() string {
		return func() string { return fmt.Sprintf(format, args...) }
	}
	current := service.Current
	blocker, never := service.Blocker()
	if blocker != "" && !never {
		blocker += troubleAhead(snapshot, service, now)
	}

	unexplained := current.Unplaced - current.HeldUnplaced
	for _, wait := range explanation.GetWaits() {
		if wait.Stage == "after" && blocker != "" {
			// The voter's numbers are those of its vote, and these are today's.
			wait = &messages.Wait{Stage: wait.Stage, Count: wait.Count, Reason: blocker}
		}
		if wait.Stage == "pools" && outgrownPool(snapshot, service) != "" {
			wait = &messages.Wait{Stage: wait.Stage, Count: wait.Count, Reason: wait.Reason, NeverFits: true}
		}
		waits = append(waits, wait)
		unexplained -= int64(wait.Count)
	}
	explained := len(waits)
	add("restart", current.HeldUnplaced, func() string { return firstDelay(snapshot, service, now) })

	// What is left has no task yet.
	rest := open - current.Active()
	old := min(service.All.Live-current.Live+current.Stopping, rest+current.Stopping)
	serving := min(service.All.Healthy-current.Healthy, old)
	switch {
	case blocker != "" && !service.Spec.IsJob() && !service.IsRollback() && service.All.Stopping == 0:
		add("after", old, say("%s", blocker))
	case service.UsesSuccessors() && service.Rollout != nil:
		add("stopping", old-max(serving, 0), say("waits for %s to stop", units.Count(uint64(max(old-serving, 0)), "earlier task")))
		add("update", serving, func() string { return whyKept(service) })
	default:
		add("stopping", old, say("waits for %s to stop", units.Count(uint64(max(old, 0)), "earlier task")))
	}
	rest -= old - current.Stopping
	switch {
	case service.Spec.Gang && current.Live > 0:
		add("stopping", rest, say("has ended, and waits for the rest of its gang"))
	case service.Spec.Gang && old > 0:
		// A gang that has grown gets no new task while any of the old ones is there.
		waits[len(waits)-1].Count += uint64(max(rest, 0))
	case service.ConcurrencyLeft() <= 0:
		add("concurrency", rest, say("its concurrency of %d is in use", service.Spec.Concurrency))
	case explained > 0 && rest > 0:
		// They are behind the window of unplaced tasks, and wait for the same thing.
		first := waits[0]
		waits[0] = &messages.Wait{Stage: first.Stage, Count: first.Count + uint64(rest), Reason: first.Reason, NeverFits: first.NeverFits}
	default:
		unexplained += max(rest, 0)
	}
	add("starting", unexplained, say(onItsWay))
	add("starting", current.Live-current.Running-current.Stopping-current.HeldOnNode, func() string {
		return firstProgress(snapshot, service, explanation.GetDetailed())
	})
	add("health", current.Running-current.Healthy, func() string { return firstAilment(snapshot, service) })
	if service.OnProbation && len(waits) == 0 && service.Complete() {
		add("starting", current.Healthy, say("has just started, and is given a moment to show that it stays up"))
	}
	if !service.Spec.Loaded {
		add("stopping", current.HeldOnNode, say("has its node, and starts once the tasks whose place it takes have stopped"))
	}

	if service.Spec.IsGlobal() && open+service.Succeeded+service.Failed == 0 {
		waits = append(waits, &messages.Wait{Stage: "placement", Reason: "the cluster has no node that is ready"})
		if snapshot.NodeCount() > 0 {
			waits[len(waits)-1] = scheduler.Explain(snapshot, snapshot.Rules(service.Id), nil)
		}
	}
	return waits
}

// whyKept says why an update has yet to replace a slot's task.
func whyKept(service *registry.ServiceView) string {
	switch rollout := service.Rollout; {
	case rollout.Paused():
		return fmt.Sprintf("keeps its earlier task, because the update to revision %d is paused", rollout.To)
	case rollout.AwaitsFirstTask:
		minHealthy := units.Duration(service.Spec.Update.MinHealthyTime())
		return "keeps its earlier task until the first new one has been healthy for " + minHealthy
	}
	return "keeps its earlier task until its turn comes"
}

// firstProgress returns what the first task says that is on a node, and has yet to run there.
func firstProgress(snapshot *registry.Snapshot, service *registry.ServiceView, inFull bool) string {
	// A large job has many tasks to look through, and processes seldom take long enough to tell.
	const fewSlots = 256
	if inFull || service.Spec.Template.Container != nil || service.Slots <= fewSlots {
		for task := range snapshot.Tasks(service.Id, 0) {
			if task.State < messages.TaskState_TASK_STATE_RUNNING && task.Staying() && task.Reason != "" {
				return snapshot.Provider(task.Node).GetName() + ": " + task.Reason
			}
		}
	}
	return "is being started on its node"
}

func firstAilment(snapshot *registry.Snapshot, service *registry.ServiceView) string {
	for task := range snapshot.Tasks(service.Id, 0) {
		if task.State == messages.TaskState_TASK_STATE_RUNNING && task.Staying() && !task.Healthy() && task.Reason != "" {
			return fmt.Sprintf("slot %d: %s", task.Slot, task.Reason)
		}
	}
	return "has yet to pass its health check"
}

// outgrownPool names a pool that is smaller than the gang that claims it.
func outgrownPool(snapshot *registry.Snapshot, service *registry.ServiceView) string {
	for _, pool := range service.Spec.Template.Claims {
		if service.Spec.Gang && snapshot.Pool(pool).GetPool().Size() < service.Slots {
			return pool
		}
	}
	return ""
}

// troubleAhead names a dependency that keeps failing, which would otherwise look merely slow.
func troubleAhead(snapshot *registry.Snapshot, service *registry.ServiceView, now time.Time) string {
	for _, name := range service.Spec.After {
		if other := snapshot.ServiceView(snapshot.ServiceNamed(service.Namespace, name).GetId()); other != nil && other.Current.HeldUnplaced > 0 {
			return fmt.Sprintf("; %s: %s", name, firstDelay(snapshot, other, now))
		}
	}
	return ""
}

// detailOf adds the numbers to the news that a service has failed or is stopped.
func detailOf(snapshot *registry.Snapshot, service *registry.ServiceView) string {
	var detail string
	if service.Outcome == messages.ServiceState_SERVICE_STATE_FAILED {
		open := service.OpenSlotCount()
		detail = fmt.Sprintf(": %d of %s failed", service.Failed, units.Count(uint64(open+service.Succeeded+service.Failed), "slot"))
		if open > 0 {
			detail += fmt.Sprintf(", so it gave up (max_failures) with %d not run", open)
		}
	}
	if task := snapshot.FirstFailure(service.Id); task != nil {
		detail += fmt.Sprintf("; slot %d: %s", task.Slot, task.Reason)
	}
	if stopping := service.All.Stopping; stopping > 0 {
		detail += fmt.Sprintf("; %s told to stop and not yet ended, with a grace of %s",
			units.Count(uint64(stopping), "task"), units.Duration(service.Spec.Template.Stop.Grace.AsDuration()))
	}
	return detail
}

func firstDelay(snapshot *registry.Snapshot, service *registry.ServiceView, now time.Time) string {
	var before *messages.Task
	for task := range snapshot.Tasks(service.Id, 0) {
		if task.Node == 0 && task.Desired == messages.DesiredState_DESIRED_STATE_HOLD {
			reason := fmt.Sprintf("slot %d %s", task.Slot, delayOf(snapshot, task, now))
			if before.GetSlot() == task.Slot && before.GetReason() != "" {
				reason += " (the last attempt: " + before.Reason + ")"
			}
			return reason
		}
		before = task
	}
	return "waits out a restart delay"
}

func delayOf(snapshot *registry.Snapshot, task *messages.Task, now time.Time) string {
	until, restored := snapshot.ServiceView(task.Service).NotBefore(task.Slot)
	reason := fmt.Sprintf("starts attempt %d in %s", task.Attempt, units.Duration(max(time.Unix(0, until).Sub(now), 0)))
	if restored {
		reason += ", once the leases from before the restore have run out"
	}
	return reason
}

// whyUnplaced returns the state and the reason of a task that has no node. Only the leader knows
// whether it is pending.
func whyUnplaced(snapshot *registry.Snapshot, task *messages.Task, explanation *plumbing.Explanation, now time.Time) (messages.TaskState, string) {
	if task.Desired == messages.DesiredState_DESIRED_STATE_HOLD {
		return task.State, delayOf(snapshot, task, now)
	}
	if reason, held := explanation.GetHeldBack()[task.Id]; held {
		return task.State, reason
	}
	for _, wait := range explanation.GetWaits() {
		if wait.Stage == "placement" {
			return messages.TaskState_TASK_STATE_PENDING, wait.Reason
		}
	}
	return task.State, onItsWay
}
