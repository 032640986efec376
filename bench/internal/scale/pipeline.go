//go:build linux

package scale

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/messages"
)

// batching returns how many submissions share a commit, as more clients send them.
func batching(ctx context.Context, l *lab.Lab) (rows []lab.Row, err error) {
	server, err := l.Server(ctx, "batching")
	if err != nil {
		return nil, err
	}
	c, each := &cluster{Server: server, lab: l}, l.Size(100, 3)
	for _, clients := range []int{1, 8, 64, 512}[:l.Size(4, 2)] {
		before, err := c.version(ctx)
		errs := make([]error, clients)
		var senders sync.WaitGroup
		for client := range clients {
			senders.Go(func() {
				for i := 0; i < each && errs[client] == nil; i++ {
					errs[client] = c.write(ctx, fmt.Sprint("s", clients, "-", client, "-", i))
				}
			})
		}
		senders.Wait()
		after, afterErr := c.version(ctx)
		if err := errors.Join(append(errs, err, afterErr)...); err != nil {
			return nil, err
		}
		for client := range clients {
			if _, err := c.status(ctx, fmt.Sprint("s", clients, "-", client, "-", each-1)); err != nil {
				return nil, err
			}
		}
		rows = append(rows, row(fmt.Sprint("batching_", clients, "_clients"), "writes/commit",
			float64(clients*each)/float64(after-before)))
	}
	return rows, nil
}

// collisions returns the share of placements that the arbiter refuses, as planners are added. The work
// fills the cluster to nine tenths, with each strategy. A server has a planner for each processor.
func collisions(ctx context.Context, l *lab.Lab) (rows []lab.Row, err error) {
	const variable = "GOMAXPROCS"
	defer os.Setenv(variable, os.Getenv(variable))
	for _, planners := range []int{2, 4, 8}[:l.Size(3, 1)] {
		for _, strategy := range []string{"spread", "pack"} {
			name := fmt.Sprint("collisions_", strategy, "_", planners)
			if err := os.Setenv(variable, strconv.Itoa(planners)); err != nil {
				return nil, err
			}
			c, err := newCluster(ctx, l, name, l.Size(500, 5))
			if err != nil {
				return nil, err
			}
			specs := servicesOf(c.nodes*9/10, 16)
			for _, spec := range specs {
				spec.Template.Resources.CpuMillis = nodeCPU / 16
				if strategy == "pack" {
					spec.Placement = &messages.Placement{Strategy: messages.Strategy_STRATEGY_PACK}
				}
			}
			_, err = c.placementRate(ctx, specs)
			queues, queuesErr := c.queues(ctx)
			c.close()
			if errors.Join(err, queuesErr) != nil {
				return nil, errors.Join(err, queuesErr)
			}
			rows = append(rows, row(name, "% refused",
				100*float64(queues.PlacementsRefused)/float64(queues.PlacementsRefused+queues.PlacementsCommitted)))
		}
	}
	return rows, nil
}
