package dryrun

import (
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/explain"
)

// previewLimit bounds the placements of a preview, and so its cost.
const previewLimit = 20_000

// Preview says what a valid request would do. Ties between nodes may fall otherwise when it is applied,
// and it does not wait for what services come after.
func Preview(
	before *registry.Snapshot, request *messages.ApplyRequest, now time.Time,
) (*messages.PreviewResponse, *messages.Failure) {
	c := newCluster(registry.NewWriterFrom(before), now, previewLimit)
	outcome := c.apply(&messages.ApplyRequest{Pools: request.Pools, Services: request.Services})
	if outcome.Failure != nil {
		return nil, outcome.Failure
	}
	applied := c.snapshot
	var services []uint64
	for _, change := range outcome.Changes[len(request.Pools):] {
		services = append(services, change.Id)
	}
	c.run(services)

	response := &messages.PreviewResponse{Truncated: c.budget <= 0}
	for i, change := range outcome.Changes {
		forecast := &messages.Forecast{Change: change}
		if i < len(request.Pools) {
			forecast.OldPool = before.Provider(change.Id).GetPool()
			forecast.NewPool = applied.Provider(change.Id).GetPool()
		} else {
			compareSpecs(forecast, before, applied)
			compareTasks(forecast, before, c.snapshot)
			forecast.Waits = explain.Forecast(c.snapshot.Rules(change.Id), response.Truncated)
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

// compareSpecs says how a service's spec and items differ between two snapshots.
func compareSpecs(forecast *messages.Forecast, before, after *registry.Snapshot) {
	id := forecast.Change.Id
	old, next := before.Service(id), after.Service(id)
	forecast.OldSpec, forecast.NewSpec = before.Spec(old), after.Spec(next)
	forecast.BeginsAgain = old != nil && old.Iteration != next.Iteration && forecast.NewSpec.Schedule == nil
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

// compareTasks counts the service's tasks that were stopped, and those that were placed on each node.
func compareTasks(forecast *messages.Forecast, before, after *registry.Snapshot) {
	placed := make(map[string]uint64)
	for task := range after.Tasks(forecast.Change.Id, 0) {
		switch was := before.Task(task.Service, task.Slot, task.Id); {
		case was != nil && was.Staying() && !task.Staying():
			forecast.Stopped++
		case was.GetNode() == 0 && task.Staying():
			placed[after.Provider(task.Node).Name]++
		}
	}
	for _, node := range slices.Sorted(maps.Keys(placed)) {
		forecast.Landings = append(forecast.Landings, &messages.Landing{Node: node, Tasks: placed[node]})
	}
}
