package fit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Violation is a task that breaks a rule of placement where it is.
type Violation struct {
	Task *messages.Task
	// Reason is stored with the task when it is stopped.
	Reason string
	// MissingPartner names the service under `with` that is not there, if that is the rule.
	MissingPartner string
}

type taskWithSpec struct {
	task *messages.Task
	spec *messages.ServiceSpec
}

// Violations returns the tasks that must leave a node for every rule to hold there.
func Violations(cluster Cluster, node uint64) (violations []Violation) {
	provider := cluster.NodeResources(node).Provider
	if provider == nil {
		return nil
	}
	var admitted []taskWithSpec
	for task := range cluster.TasksOn(node) {
		if !task.LiveAndWanted() {
			continue
		}
		spec := cluster.SpecOf(task.Service)
		if spec.Stopped || cluster.Service(task.Service).Removed {
			continue
		}
		if !plumbing.MeetsPlacement(spec.Placement, provider) {
			reason := provider.Name + " " + DescribeUnmet(spec.Placement, provider)
			violations = append(violations, Violation{Task: task, Reason: reason})
			continue
		}
		for _, partner := range spec.Placement.With {
			if cluster.CountsOn(cluster.ServiceID(spec.Namespace, partner), node).Live == 0 {
				reason := partner + " has left " + provider.Name + " (with)"
				violations = append(violations, Violation{Task: task, Reason: reason, MissingPartner: partner})
				break
			}
		}
		admitted = append(admitted, taskWithSpec{task, spec})
	}
	return append(violations, conflictsAmong(admitted)...)
}

// conflictsAmong takes a node's tasks oldest first. Of two that conflict it returns the one of lower priority, or
// else the younger.
func conflictsAmong(tasks []taskWithSpec) (violations []Violation) {
	if !slices.ContainsFunc(tasks, func(t taskWithSpec) bool { return len(t.spec.Placement.Conflicts) > 0 }) {
		return nil
	}
	slices.SortStableFunc(tasks, func(a, b taskWithSpec) int { return cmp.Compare(b.spec.Priority, a.spec.Priority) })
	var kept []*messages.ServiceSpec
	for _, t := range tasks {
		if at := slices.IndexFunc(kept, t.spec.Conflicts); at >= 0 {
			why := "is older"
			if kept[at].Priority > t.spec.Priority {
				why = "has a higher priority"
			}
			reason := "it conflicts with a task of " + kept[at].Name + ", which " + why
			violations = append(violations, Violation{Task: t.task, Reason: reason})
		} else if !slices.Contains(kept, t.spec) {
			kept = append(kept, t.spec)
		}
	}
	return violations
}

// DescribeUnmet says how a node fails a placement that does not admit it, in words that follow the node's name.
func DescribeUnmet(placement *messages.Placement, node *plumbing.Provider) string {
	constraint := FailedConstraint(placement, node)
	if constraint == nil {
		return "is not " + placement.Node + " (node)"
	}
	has := "it has no " + strings.TrimPrefix(constraint.Key, "labels.") + " label"
	if value, ok := node.Attribute(constraint.Key); ok {
		has = fmt.Sprintf("it has %q", value)
	}
	return fmt.Sprintf("fails %s (%s)", constraint.Text(), has)
}
