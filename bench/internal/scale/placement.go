//go:build linux

package scale

import (
	"context"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/messages"
)

// Benchmarks are those of this package that have no peer.
var Benchmarks = []lab.Benchmark{
	{Name: "million", Aliases: []string{"million_memory"}, Run: million},
	{Name: "task_cost", Extra: true, Run: taskCost},
	{Name: "service_cost", Extra: true, Run: serviceCost},
	{Name: "rules", Extra: true, Run: rules},
	{Name: "million_recovery", Extra: true, Run: millionRecovery},
	{Name: "node_loss", Extra: true, Run: nodeLoss},
	{Name: "flapping", Extra: true, Run: flapping},
	{Name: "backlog", Extra: true, Run: backlog},
	{Name: "churn", Extra: true, Run: churn},
	{Name: "batching", Extra: true, Run: batching},
	{Name: "collisions", Extra: true, Run: collisions},
}

// Placement returns the placements a second, from submit to committed, of 100 services of 100 on 1,000
// nodes, or in a tiny run of 5 of 10 on 20.
func Placement(ctx context.Context, l *lab.Lab) (float64, error) {
	c, err := newCluster(ctx, l, "placement", l.Size(1000, 20))
	if err != nil {
		return 0, err
	}
	defer c.close()
	return c.placementRate(ctx, servicesOf(l.Size(100, 5), l.Size(100, 10)))
}

func (c *cluster) placementRate(ctx context.Context, specs []*messages.ServiceSpec) (float64, error) {
	tasks := len(specs) * int(specs[0].GetCount())
	took, err := timed(func() error {
		if err := c.apply(ctx, specs...); err != nil {
			return err
		}
		return lab.Until(ctx, 2*time.Millisecond, "the placements", func() (bool, error) {
			queues, err := c.queues(ctx)
			return int(queues.GetPlacementsCommitted()) >= tasks, err
		})
	})
	if err == nil {
		err = c.awaitRunning(ctx, tasks)
	}
	if err == nil {
		err = c.audit(ctx, tasks)
	}
	return float64(tasks) / took.Seconds(), err
}
