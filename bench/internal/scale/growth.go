//go:build linux

package scale

import (
	"context"
	"fmt"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/messages"
)

// series is one row of a benchmark whose rows are compared with each other.
type series struct {
	name   string
	sample func(context.Context, *lab.Lab) (float64, error)
}

// inTurns returns the median of each series. The series take turns, so that a slow minute of the machine affects them
// all.
func inTurns(ctx context.Context, l *lab.Lab, turns int, unit string, all ...series) (rows []lab.Row, err error) {
	samples := make([][]float64, len(all))
	for range l.Size(turns, 1) {
		for i, s := range all {
			err := l.InSublab(func(l *lab.Lab) error {
				sample, err := s.sample(ctx, l)
				samples[i] = append(samples[i], sample)
				return err
			})
			if err != nil {
				return nil, fmt.Errorf("%s: %w", s.name, err)
			}
		}
	}
	for i, s := range all {
		l.Logf("  %s, samples in %s: %.1f", s.name, unit, samples[i])
		rows = append(rows, row(s.name, unit, lab.Median(samples[i])))
	}
	return rows, nil
}

// cost measures the microseconds for each task, from its submission until it is reported running, on a new cluster.
func cost(name string, nodes, services, each int) series {
	return series{name, func(ctx context.Context, l *lab.Lab) (float64, error) {
		c, err := newCluster(ctx, l, name, nodes)
		if err != nil {
			return 0, err
		}
		endProfile := c.profileCPU(ctx, name)
		seconds, err := c.fill(ctx, services, each)
		endProfile()
		if err == nil {
			err = c.audit(ctx, services*each)
		}
		return seconds * float64(time.Second/time.Microsecond) / float64(services*each), err
	}}
}

// taskCost grows the cluster with the work: services of 1,000, and 200 tasks for each node.
func taskCost(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	var sizes []series
	each := l.Size(1000, 2)
	for _, services := range []int{10, 100, 1000}[:l.Size(3, 1)] {
		sizes = append(sizes, cost(fmt.Sprint("task_cost_", services*each), max(services*each/200, 1), services, each))
	}
	return inTurns(ctx, l, 3, "µs", sizes...)
}

// serviceCost has services of one task, on 500 nodes.
func serviceCost(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	var sizes []series
	for _, services := range []int{l.Size(1000, 20), 10_000, 100_000}[:l.Size(3, 1)] {
		sizes = append(sizes, cost(fmt.Sprint("service_cost_", services), l.Size(500, 5), services, 1))
	}
	return inTurns(ctx, l, 3, "µs", sizes...)
}

// rules does the work of Placement with rules and without them.
func rules(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	return inTurns(ctx, l, 7, "tasks/s", series{"rules", ruledPlacement}, series{"rules_off", Placement})
}

// ruledPlacement lets each service use half of the zones, and has it conflict with itself and with one other.
func ruledPlacement(ctx context.Context, l *lab.Lab) (float64, error) {
	c, err := newCluster(ctx, l, "rules", l.Size(1000, 60))
	if err != nil {
		return 0, err
	}
	specs := servicesOf(l.Size(100, 4), l.Size(100, 10))
	for i, spec := range specs {
		zones := &messages.Constraint{
			Key: "labels.zone", Values: []string{"z0", "z1", "z2", "z3", "z4"}, Negated: i%4 > 1,
		}
		spec.Placement = &messages.Placement{
			Constraints: []*messages.Constraint{zones}, Conflicts: []string{spec.Name, specs[i^1].Name},
		}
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
			return 0, fmt.Errorf("%s and the service that it conflicts with are on %d nodes of their zones, not %d",
				specs[i].Name, len(hosts), want)
		}
	}
	return ruled, nil
}
