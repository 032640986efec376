package scale

import (
	"context"
	"fmt"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/messages"
)

// costOf returns the microseconds for each task, from submit to reported running, on a new cluster.
func costOf(ctx context.Context, l *lab.Lab, name string, nodes, services, each int) (lab.Row, error) {
	c, err := newCluster(ctx, l, name, nodes)
	if err != nil {
		return lab.Row{}, err
	}
	defer c.close()
	go c.profile(ctx, name, "profile?seconds=5")
	seconds, err := c.fill(ctx, services, each)
	if err == nil {
		err = c.audit(ctx, services*each)
	}
	return row(name, "µs", seconds*float64(time.Second/time.Microsecond)/float64(services*each)), err
}

// taskCost grows the cluster with the work: services of 1,000, and 200 tasks for each node.
func taskCost(ctx context.Context, l *lab.Lab) (rows []lab.Row, err error) {
	each := l.Size(1000, 2)
	for _, services := range []int{10, 100, 1000}[:l.Size(3, 1)] {
		cost, err := costOf(ctx, l, fmt.Sprint("task_cost_", services*each), max(services*each/200, 1), services, each)
		if err != nil {
			return nil, err
		}
		rows = append(rows, cost)
	}
	return rows, nil
}

// serviceCost has services of one task, on 500 nodes.
func serviceCost(ctx context.Context, l *lab.Lab) (rows []lab.Row, err error) {
	for _, services := range []int{l.Size(1000, 20), 10_000, 100_000}[:l.Size(3, 1)] {
		cost, err := costOf(ctx, l, fmt.Sprint("service_cost_", services), l.Size(500, 5), services, 1)
		if err != nil {
			return nil, err
		}
		rows = append(rows, cost)
	}
	return rows, nil
}

// rules does the work of Placement without rules and then with them: each service may use half of the
// zones, and conflicts with itself and with one other.
func rules(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	plain, err := Placement(ctx, l)
	if err != nil {
		return nil, err
	}
	c, err := newCluster(ctx, l, "rules", l.Size(1000, 60))
	if err != nil {
		return nil, err
	}
	specs := servicesOf(l.Size(100, 4), l.Size(100, 10))
	for i, spec := range specs {
		zones := &messages.Constraint{Key: "labels.zone", Values: []string{"z0", "z1", "z2", "z3", "z4"}, Negated: i%4 > 1}
		spec.Placement = &messages.Placement{Constraints: []*messages.Constraint{zones}, Conflicts: []string{spec.Name, specs[i^1].Name}}
	}
	ruled, err := c.placementRate(ctx, specs)
	if err != nil {
		return nil, err
	}
	for i := 0; i < len(specs); i += 2 {
		hosts := map[string]bool{}
		for _, spec := range specs[i : i+2] {
			listing, err := c.ListTasks(ctx, &messages.ListTasksRequest{Name: spec.Name})
			if err != nil {
				return nil, err
			}
			// A node's zone is the last digit of its name.
			for _, task := range listing.Tasks {
				if upper := task.Node[len(task.Node)-1] > '4'; upper == spec.Placement.Constraints[0].Negated {
					hosts[task.Node] = true
				}
			}
		}
		if want := 2 * int(specs[i].GetCount()); len(hosts) != want {
			return nil, fmt.Errorf("%s and its rival are on %d nodes of their zones, not %d", specs[i].Name, len(hosts), want)
		}
	}
	return []lab.Row{row("rules", "tasks/s", ruled), row("rules_off", "tasks/s", plain)}, nil
}
