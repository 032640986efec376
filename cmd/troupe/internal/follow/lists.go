package follow

import (
	"context"

	"github.com/troupe/troupe/cmd/troupe/internal/query"
	"github.com/troupe/troupe/internal/delivery"
	"github.com/troupe/troupe/messages"
)

// jobName tells a job from those of other namespaces.
type jobName struct{ namespace, name string }

// declaration is what a run says of one job.
type declaration struct {
	*messages.ServiceDeclaration
	created bool
}

// declarations has a run's jobs, and those of the cluster through which they take their items.
type declarations map[jobName]declaration

// findLists returns, by job, the lists whose order is to be kept and may not be that of the slots.
func (r *Run) findLists(ctx context.Context, changes []*messages.Change) (map[uint64]*delivery.List, error) {
	lists := map[uint64]*delivery.List{}
	if !r.Format.KeepOrder || r.Quiet {
		return lists, nil
	}
	known := declarations{}
	changes = filter(changes, func(change *messages.Change) bool { return change.Kind != "pool" })
	for i, change := range changes[:min(len(changes), len(r.Declared))] {
		known[jobName{change.Namespace, change.Name}] = declaration{r.Declared[i], change.Action == "created"}
	}
	for _, job := range filter(r.initial, RunsOnce) {
		owner, err := known.listOwner(ctx, r.Client, jobName{job.Namespace, job.Name})
		if err != nil {
			return nil, err
		}
		// A new job's slots are numbered by its list.
		if !owner.created && len(owner.GetItems()) > 1 {
			lists[job.Id] = &delivery.List{Items: owner.Items, SlotLimit: job.Desired + job.ItemsRemoved}
		}
	}
	return lists, nil
}

// listOwner returns the job whose items a job has, which may be itself. It has no items if it is not the run's.
func (known declarations) listOwner(ctx context.Context, client query.Client, job jobName) (declaration, error) {
	for seen := map[jobName]bool{}; !seen[job]; job.name = known[job].Spec.ItemsFrom {
		seen[job] = true
		if _, found := known[job]; !found {
			statuses, _, err := query.Services(ctx, client, &messages.ListServicesRequest{
				Namespace: job.namespace, Names: []string{job.name}, WithSpecs: true,
			})
			if err != nil || len(statuses) == 0 {
				return declaration{}, err
			}
			known[job] = declaration{ServiceDeclaration: &messages.ServiceDeclaration{Spec: statuses[0].Spec}}
		}
		if known[job].Spec.GetItemsFrom() == "" {
			break
		}
	}
	return known[job], nil
}
