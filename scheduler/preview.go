package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// previewLimit bounds the placements of a preview, and so its cost.
const previewLimit = 20_000

// Preview rehearses a request that has passed its Validate. Ties between nodes may fall otherwise when
// it is applied, and it does not wait for what services come after.
func Preview(before *registry.Snapshot, request *messages.ApplyRequest, now time.Time) (*messages.PreviewResponse, *messages.Failure) {
	r := NewRehearsal(before, now)
	r.budget = previewLimit
	outcome := r.Do(&plumbing.Operation{Kind: &plumbing.Operation_Apply{Apply: &messages.ApplyRequest{Pools: request.Pools, Services: request.Services}}})
	if outcome.Failure != nil {
		return nil, outcome.Failure
	}
	applied, pools := r.snapshot, len(request.Pools)
	var services []uint64
	for _, change := range outcome.Changes[pools:] {
		services = append(services, change.Id)
	}
	r.playOut(services)

	response := &messages.PreviewResponse{Truncated: r.budget <= 0}
	for i, change := range outcome.Changes {
		forecast := &messages.Forecast{Change: change}
		if i < pools {
			forecast.OldPool, forecast.NewPool = before.Provider(change.Id).GetPool(), applied.Provider(change.Id).GetPool()
		} else {
			compare(forecast, before, applied)
			foresee(forecast, before, r.snapshot, response.Truncated)
		}
		if change.Action == "created" {
			change.Id = 0
		}
		response.Forecasts = append(response.Forecasts, forecast)
	}
	for event := range r.snapshot.Events(applied.Meta().GetLastEvent()) {
		if slices.Contains([]string{"task.preempted", "task.moved", "task.evicted", "gang.stopped"}, event.Kind) {
			response.Consequences = append(response.Consequences, &messages.Event{Kind: event.Kind, Namespace: event.Namespace, Name: event.Name, Message: event.Message})
		}
	}
	return response, nil
}

// compare says how a service differs between two snapshots.
func compare(forecast *messages.Forecast, before, after *registry.Snapshot) {
	id := forecast.Change.Id
	old, next := before.Service(id), after.Service(id)
	forecast.OldSpec, forecast.NewSpec = before.Spec(old), after.Spec(next)
	forecast.BeginsAgain = old != nil && old.Iteration != next.Iteration && forecast.NewSpec.Schedule == nil
	gone := make(map[string]bool)
	for item := range before.Items(id) {
		gone[item] = true
	}
	for item := range after.Items(id) {
		if !gone[item] {
			forecast.ItemsAdded++
		}
		delete(gone, item)
	}
	forecast.ItemsRemoved = uint64(len(gone))
}

// foresee says what has become of a service's tasks.
func foresee(forecast *messages.Forecast, before, after *registry.Snapshot, truncated bool) {
	id := forecast.Change.Id
	landings := make(map[string]uint64)
	for task := range after.Tasks(id, 0) {
		switch was := before.Task(id, task.Slot, task.Id); {
		case was != nil && was.Staying() && !task.Staying():
			forecast.Stopped++
		case was.GetNode() == 0 && task.Staying():
			landings[after.Provider(task.Node).Name]++
		}
	}
	for _, node := range slices.Sorted(maps.Keys(landings)) {
		forecast.Landings = append(forecast.Landings, &messages.Landing{Node: node, Tasks: landings[node]})
	}

	service := after.Rules(id)
	if !service.MayStartTasks() {
		return
	}
	add := func(wait *messages.Wait, slots int64) {
		wait.Count = uint64(slots)
		if slots > 0 {
			forecast.Waits = append(forecast.Waits, wait)
		}
	}
	unhoused := max(service.TasksToPlace()-service.All.HeldUnplaced, 0)
	if service.Current.Successors > 0 {
		// The update has stuck, and the tasks that it has not reached wait behind it.
		unhoused += max(service.All.Live-service.Current.Live, service.Current.Successors)
	}
	if unhoused > 0 && !truncated {
		add(whyUnhoused(after, service), unhoused)
	}
	if _, obstacle := Publish(after, service.Service); obstacle != "" && unhoused == 0 {
		add(&messages.Wait{Stage: "ports", Reason: obstacle}, service.OpenSlotCount())
	}
	add(&messages.Wait{Stage: "restart", Reason: "waits out a restart delay"}, service.All.HeldUnplaced)
	if limit := service.Spec.Concurrency; limit > 0 {
		add(&messages.Wait{Stage: "concurrency", Reason: fmt.Sprintf("its concurrency of %d is in use", limit)}, service.OpenSlotCount()-int64(limit))
	}
	if service.Spec.IsGlobal() && service.OpenSlotCount()+service.Succeeded+service.Failed == 0 {
		forecast.Waits = append(forecast.Waits, Explain(after, service, nil))
	}
}

func whyUnhoused(snapshot *registry.Snapshot, service *registry.ServiceRules) *messages.Wait {
	if reason, _ := AwaitsPorts(snapshot, service.Service); reason != "" {
		return &messages.Wait{Stage: "ports", Reason: reason}
	}
	if pool, need := NewGranter().Shortage(snapshot, service.ServiceView); pool != "" {
		return &messages.Wait{Stage: "pools", Reason: WhyExhausted(snapshot, pool, need)}
	}
	if blocker, _ := service.Blocker(); blocker != "" && service.All.Unplaced == 0 {
		return &messages.Wait{Stage: "after", Reason: blocker}
	}
	return Explain(snapshot, service, nil)
}
