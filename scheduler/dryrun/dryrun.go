// Package dryrun runs the real decisions on a private registry, with nodes that do as they are told.
//
// [Preview] says what an apply would do to a copy of a cluster's registry, and a [Simulation] places tasks on
// imagined nodes. Of the voters, only pools, ports and secrets have a say.
package dryrun

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/evict"
	"github.com/troupe/troupe/scheduler/explain"
	"github.com/troupe/troupe/scheduler/place"
	"github.com/troupe/troupe/scheduler/reconcile"
)

// cluster is a private registry in which every operation is a commit.
type cluster struct {
	writer   *registry.Writer
	snapshot *registry.Snapshot
	now      time.Time
	planner  *place.Planner
	granter  *place.Granter
	// endBatch is the writer's EndBatch, or EndBatchInPlace, which is cheaper but spoils the snapshot before.
	endBatch func(*registry.Writer, uint64) (*plumbing.Effects, *registry.Snapshot)
	// onCommit is told of every commit, if it is set.
	onCommit func(*plumbing.Effects)
	// budget is how many more tasks may be placed.
	budget int
	// supplied holds the secrets that count as present although they are not stored, as NAMESPACE/NAME.
	supplied map[string]bool
}

func newCluster(writer *registry.Writer, now time.Time, budget int) *cluster {
	_, snapshot := writer.EndBatch(1)
	return &cluster{
		writer: writer, snapshot: snapshot, now: now, planner: place.NewPlanner(0), granter: place.NewGranter(),
		endBatch: (*registry.Writer).EndBatch, budget: budget,
	}
}

func (c *cluster) commit(op *plumbing.Operation) *plumbing.Outcome {
	outcome := c.writer.Apply(op, c.now)
	if c.writer.Size() > 0 {
		var effects *plumbing.Effects
		effects, c.snapshot = c.endBatch(c.writer, c.snapshot.Version()+1)
		if c.onCommit != nil {
			c.onCommit(effects)
		}
	}
	return outcome
}

func (c *cluster) apply(request *messages.ApplyRequest) *plumbing.Outcome {
	return c.commit(&plumbing.Operation{Kind: &plumbing.Operation_Apply{Apply: request}})
}

func (c *cluster) commitPass(changes *plumbing.Reconcile) *plumbing.Outcome {
	return c.commit(&plumbing.Operation{Kind: &plumbing.Operation_Reconcile{Reconcile: changes}})
}

// commitPlan reports whether any of a plan was stored.
func (c *cluster) commitPlan(plan *plumbing.Plan) bool {
	accepted, _ := place.Judge(c.snapshot, &place.InFlight{}, plan)
	if accepted == nil {
		return false
	}
	before := c.snapshot
	c.commit(&plumbing.Operation{Kind: &plumbing.Operation_Place{Place: accepted}})
	c.budget -= len(accepted.Placements) + len(accepted.Moves)
	return c.snapshot != before
}

// missingSecrets names the secrets for which a service's new tasks would wait.
func (c *cluster) missingSecrets(spec *messages.ServiceSpec) []string {
	isSupplied := func(name string) bool { return c.supplied[spec.Namespace+"/"+name] }
	return slices.DeleteFunc(c.snapshot.AbsentSecrets(spec), isSupplied)
}

// placeTasks plans a service's waiting tasks from a slot on, and reports whether any was placed.
func (c *cluster) placeTasks(id, fromSlot uint64) bool {
	service := c.snapshot.PlacementRules(id)
	if service == nil || service.All.Unplaced == service.All.HeldUnplaced || len(c.missingSecrets(service.Spec)) > 0 {
		return false
	}
	portReason, firstOnly := explain.Ports(c.snapshot, service.Service)
	var candidates []*plumbing.Candidate
	for task := range c.snapshot.Tasks(id, fromSlot) {
		if !task.Placeable() || portReason != "" && (!firstOnly || !task.Replacement) {
			continue
		}
		grants, exhausted := c.granter.Grant(c.snapshot, task.Id, service.ForTask(task).Claims(task))
		if exhausted != "" {
			break
		}
		candidates = append(candidates, &plumbing.Candidate{Task: task, Grants: grants})
	}
	plan := c.planner.Plan(service, candidates, nil)
	for _, candidate := range candidates {
		c.granter.Release(candidate.Task.Id)
	}
	c.planner.Drop(plan)
	return plan != nil && c.commitPlan(plan)
}

// runService gives a service the tasks that it should have, and places those that fit.
func (c *cluster) runService(id uint64) {
	if change, _ := place.PublishPorts(c.snapshot, c.snapshot.Service(id)); change != nil {
		c.commit(&plumbing.Operation{Kind: &plumbing.Operation_Publish{Publish: change}})
	}
	reconciler := reconcile.NewDryRun(id)
	for placed := true; c.budget > 0; {
		changes, _ := reconciler.Pass(c.snapshot, c.now)
		changed := changes != nil && c.commitPass(changes).Failure == nil
		// What did not fit is planned again only after a change.
		if placed || changed {
			placed = c.placeTasks(id, 0)
		}
		if !placed && !changed {
			return
		}
	}
}

// run goes on until nothing more happens, or the budget is spent. Tasks that are told to start run, those told
// to stop end, and the rules are kept. It begins with these services, and takes in those whose tasks change.
func (c *cluster) run(services []uint64) {
	watcher := evict.NewRuleWatcher(c.snapshot, services)
	included := make(map[uint64]bool)
	for _, service := range services {
		included[service] = true
	}
	var changedTasks []*messages.Task
	c.onCommit = func(effects *plumbing.Effects) {
		watcher.Observe(c.snapshot, effects, c.now)
		changedTasks = append(changedTasks, effects.Put.Tasks...)
		for _, task := range effects.Put.Tasks {
			if !included[task.Service] {
				included[task.Service] = true
				services = append(services, task.Service)
			}
		}
	}
	byPriority := func(a, b uint64) int {
		return cmp.Compare(c.snapshot.SpecOf(b).GetPriority(), c.snapshot.SpecOf(a).GetPriority())
	}

	for c.budget > 0 {
		before := c.snapshot.Version()
		for _, service := range slices.SortedStableFunc(slices.Values(services), byPriority) {
			c.runService(service)
		}
		tasks := changedTasks
		changedTasks = nil
		c.report(tasks)
		c.now = c.now.Add(reconcile.Probation)

		ops, wake := watcher.Round(c.snapshot, c.now)
		for _, op := range ops {
			if plan := op.GetPlace(); plan != nil {
				c.commitPlan(plan)
			} else {
				c.commit(op)
			}
		}
		if c.snapshot.Version() == before {
			if wake.IsZero() {
				return
			}
			c.now = wake
			c.budget--
		}
	}
}

// report commits, in one batch, what the nodes would say of tasks that have changed.
func (c *cluster) report(tasks []*messages.Task) {
	for _, task := range tasks {
		if !task.Live() || task.Desired == messages.DesiredState_DESIRED_STATE_HOLD {
			continue
		}
		status := &messages.TaskStatus{
			Task: task.Ref(), State: messages.TaskState_TASK_STATE_RUNNING, StartedAt: c.now.UnixNano(),
			Restarts: task.Restarts, Health: messages.Health_HEALTH_HEALTHY,
		}
		if !task.LiveAndWanted() {
			status.State = messages.TaskState_TASK_STATE_STOPPED
		}
		report := &plumbing.Report{Node: task.Node, Statuses: []*messages.TaskStatus{status}}
		c.writer.Apply(&plumbing.Operation{Kind: &plumbing.Operation_Report{Report: report}}, c.now)
	}
	c.commit(&plumbing.Operation{})
}

// previewLimit bounds the placements of a preview, and so its cost.
const previewLimit = 20_000

// Preview says what a valid request would do. Ties between nodes may fall otherwise when it is applied,
// and it does not wait for what services come after.
func Preview(
	before *registry.Snapshot, preview *messages.PreviewRequest, now time.Time,
) (*messages.PreviewResponse, *messages.Failure) {
	c := newCluster(registry.NewWriterFrom(before), now, previewLimit)
	c.supplied = make(map[string]bool)
	for _, secret := range preview.SuppliedSecrets {
		c.supplied[secret] = true
	}
	request := cmp.Or(preview.Apply, &messages.ApplyRequest{})
	outcome := c.apply(&messages.ApplyRequest{
		Pools: request.Pools, Services: request.Services, RerunStale: request.RerunStale,
	})
	if outcome.Failure != nil {
		return nil, outcome.Failure
	}
	applied := c.snapshot
	var services []uint64
	for _, change := range outcome.Changes[len(request.Pools):] {
		services = append(services, change.Id)
	}
	stale := applied.StaleJobs(services)
	c.run(services)

	response := &messages.PreviewResponse{Truncated: c.budget <= 0}
	for i, change := range outcome.Changes {
		forecast := &messages.Forecast{Change: change}
		if i < len(request.Pools) {
			forecast.OldPool = before.Provider(change.Id).GetPool()
			forecast.NewPool = applied.Provider(change.Id).GetPool()
		} else {
			compareSpecs(forecast, before, applied)
			forecast.StaleAfter = stale[change.Id]
			compareTasks(forecast, before, c.snapshot)
			forecast.Waits = c.waits(change.Id, response.Truncated)
		}
		if change.Action == "created" {
			change.Id = 0
		}
		response.Forecasts = append(response.Forecasts, forecast)
	}
	for event := range c.snapshot.Events(applied.Meta().GetLastEvent()) {
		if slices.Contains([]string{"task.preempted", "task.moved", "task.evicted", "gang.stopped"}, event.Kind) {
			response.Consequences = append(response.Consequences,
				&messages.Event{Kind: event.Kind, Namespace: event.Namespace, Name: event.Name, Message: event.Message})
		}
	}
	return response, nil
}

// waits says why a service's tasks wait at the end of a run.
func (c *cluster) waits(id uint64, cutShort bool) []*messages.Wait {
	service := c.snapshot.PlacementRules(id)
	missing := c.missingSecrets(service.Spec)
	if len(missing) == 0 || service.All.Unplaced == service.All.HeldUnplaced {
		return explain.Forecast(service, cutShort)
	}
	return []*messages.Wait{{
		Stage:  explain.StageSecrets,
		Count:  uint64(service.All.Unplaced - service.All.HeldUnplaced),
		Reason: explain.MissingSecrets(service.Spec.Namespace, missing),
	}}
}

// compareSpecs says how a service's spec and items differ between two snapshots.
func compareSpecs(forecast *messages.Forecast, before, after *registry.Snapshot) {
	id := forecast.Change.Id
	old, next := before.Service(id), after.Service(id)
	forecast.OldSpec, forecast.NewSpec = before.Spec(old), after.Spec(next)
	forecast.BeginsAgain = old != nil && old.Iteration != next.Iteration && forecast.NewSpec.Schedule == nil
	if old != nil && !forecast.BeginsAgain {
		forecast.Reruns = countReruns(before.ServiceView(id), after.ServiceView(id))
	}
	removed := make(map[string]bool)
	for item := range before.Items(id) {
		removed[item] = true
	}
	for item := range after.Items(id) {
		if !removed[item] {
			forecast.ItemsAdded++
		}
		delete(removed, item)
	}
	forecast.ItemsRemoved = uint64(len(removed))
}

// countReruns counts the slots of a job that had run, and are open again.
func countReruns(before, after *registry.ServiceView) (slots uint64) {
	for slot := range before.FinishedSlots(0) {
		if before.Spec.IsJob() && after.IsOpen(slot) && !before.Snapshot().IsBlocked(before.Id, slot) {
			slots++
		}
	}
	return slots
}

// compareTasks counts the service's tasks that were stopped, and those that were placed on each node.
func compareTasks(forecast *messages.Forecast, before, after *registry.Snapshot) {
	placed := make(map[string]uint64)
	for task := range after.Tasks(forecast.Change.Id, 0) {
		switch was := before.Task(task.Service, task.Slot, task.Id); {
		case was != nil && was.LiveAndWanted() && !task.LiveAndWanted():
			forecast.Stopped++
		case was.GetNode() == 0 && task.LiveAndWanted():
			placed[after.Provider(task.Node).Name]++
		}
	}
	for _, node := range slices.Sorted(maps.Keys(placed)) {
		forecast.Landings = append(forecast.Landings, &messages.Landing{Node: node, Tasks: placed[node]})
	}
}
