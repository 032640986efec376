//go:build linux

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
	endProfile := c.profileCPU(ctx, name)
	seconds, err := c.fill(ctx, services, each)
	endProfile()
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

// rules does the work of Placement without rules and with them, in turns.
func rules(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	var rates [2][]float64
	for range l.Size(7, 1) {
		for i, work := range []func(context.Context, *lab.Lab) (float64, error){ruledPlacement, Placement} {
			if err := l.Trial(func(l *lab.Lab) error {
				rate, err := work(ctx, l)
				rates[i] = append(rates[i], rate)
				return err
			}); err != nil {
				return nil, err
			}
		}
	}
	l.Logf("  samples in tasks/s: with rules %.0f, without %.0f", rates[0], rates[1])
	return []lab.Row{row("rules", "tasks/s", lab.Median(rates[0])), row("rules_off", "tasks/s", lab.Median(rates[1]))}, nil
}

// ruledPlacement lets each service use half of the zones, and has it conflict with itself and with one other.
func ruledPlacement(ctx context.Context, l *lab.Lab) (float64, error) {
	c, err := newCluster(ctx, l, "rules", l.Size(1000, 60))
	if err != nil {
		return 0, err
	}
	specs := servicesOf(l.Size(100, 4), l.Size(100, 10))
	for i, spec := range specs {
		zones := &messages.Constraint{Key: "labels.zone", Values: []string{"z0", "z1", "z2", "z3", "z4"}, Negated: i%4 > 1}
		spec.Placement = &messages.Placement{Constraints: []*messages.Constraint{zones}, Conflicts: []string{spec.Name, specs[i^1].Name}}
	}
	ruled, err := c.placementRate(ctx, specs)
	if err != nil {
		return 0, err
	}
	for i := 0; i < len(specs); i += 2 {
		hosts := map[string]bool{}
		for _, spec := range specs[i : i+2] {
			listing, err := c.ListTasks(ctx, &messages.ListTasksRequest{Name: spec.Name})
			if err != nil {
				return 0, err
			}
			// A node's zone is the last digit of its name.
			for _, task := range listing.Tasks {
				if upper := task.Node[len(task.Node)-1] > '4'; upper == spec.Placement.Constraints[0].Negated {
					hosts[task.Node] = true
				}
			}
		}
		if want := 2 * int(specs[i].GetCount()); len(hosts) != want {
			return 0, fmt.Errorf("%s and its rival are on %d nodes of their zones, not %d", specs[i].Name, len(hosts), want)
		}
	}
	return ruled, nil
}
