package registry

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Violation is a task that breaks a rule of placement where it is.
type Violation struct {
	Task   *messages.Task
	Reason string
	// MissingPartner names the service under `with` that is not there, if that is the rule.
	MissingPartner string
}

// Violations returns the tasks that must leave a node for every rule to hold there. Of two that conflict
// it is the one of lower priority, or else the younger.
func (s *Snapshot) Violations(node uint64) (breaches []Violation) {
	provider := s.NodeResources(node).Provider
	type tenant struct {
		task *messages.Task
		spec *messages.ServiceSpec
	}
	var rest []tenant
	contested := false
	for task := range s.TasksOn(node) {
		if !task.Staying() || provider == nil {
			continue
		}
		service := s.Service(task.Service)
		spec := s.Spec(service)
		missing := slices.IndexFunc(spec.Placement.With, func(partner string) bool {
			return s.CountsOn(s.serviceIDs.get(name{spec.Namespace, partner}), node).Live == 0
		})
		switch {
		case service.Removed || spec.Stopped:
			continue
		case !plumbing.MeetsPlacement(spec.Placement, provider):
			breaches = append(breaches, Violation{Task: task, Reason: provider.Name + " " + unmet(spec.Placement, provider)})
			continue
		case missing >= 0:
			partner := spec.Placement.With[missing]
			breaches = append(breaches, Violation{task, partner + " has left " + provider.Name + " (with)", partner})
		}
		rest, contested = append(rest, tenant{task, spec}), contested || len(spec.Placement.Conflicts) > 0
	}
	if !contested {
		return breaches
	}

	slices.SortStableFunc(rest, func(a, b tenant) int { return cmp.Compare(b.spec.Priority, a.spec.Priority) })
	var kept []*messages.ServiceSpec
	for _, r := range rest {
		if at := slices.IndexFunc(kept, r.spec.Conflicts); at >= 0 {
			why := "is older"
			if kept[at].Priority > r.spec.Priority {
				why = "has a higher priority"
			}
			breaches = append(breaches, Violation{Task: r.task, Reason: "it conflicts with a task of " + kept[at].Name + ", which " + why})
		} else if !slices.Contains(kept, r.spec) {
			kept = append(kept, r.spec)
		}
	}
	return breaches
}

// expel stops those of the tasks that still break a rule.
func (w *Writer) expel(node uint64, tasks []*messages.TaskRef) {
	if len(tasks) == 0 {
		return
	}
	for _, breach := range w.live.Violations(node) {
		task := w.live.taskAt(breach.Task.Ref())
		if task.Staying() && slices.ContainsFunc(tasks, func(ref *messages.TaskRef) bool { return ref.GetId() == task.Id }) {
			w.stopTask(task, breach.Reason)
			w.taskEvent("task.evicted", task, "is stopped: %s", breach.Reason)
			w.stopGangOf(task, breach.Reason)
		}
	}
}
