package nomad

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
)

// Placement returns the placements a second, from submit to committed, of some services on fake nodes.
func Placement(ctx context.Context, l *lab.Lab, program string, nodes, services, each int) (float64, error) {
	c := New(l, program)
	c.patient = true
	server, err := c.StartServers(ctx, 1)
	if err != nil {
		return 0, err
	}
	if err := c.registerNodes(ctx, nodes); err != nil {
		return 0, err
	}

	// No call takes several jobs, so they are all sent at once.
	began, failures := time.Now(), make([]error, services)
	var clients sync.WaitGroup
	for i := range services {
		work := lab.Work{Name: fmt.Sprint("s", i), Argv: []string{"/bin/sleep", "1000000"}, Count: each}
		clients.Go(func() { failures[i] = register(ctx, c.reads, c.servers[0], work) })
	}
	clients.Wait()
	if err := errors.Join(failures...); err != nil {
		return 0, err
	}
	// Each listing costs the server time, and a tenth of a second between them adds little to the total.
	err = lab.Until(ctx, 100*time.Millisecond, "the placements", func() (bool, error) {
		placed, err := c.starting(ctx)
		return placed >= services*each, errors.Join(err, server.Alive())
	})
	if err != nil {
		return 0, err
	}
	took := time.Since(began)
	return float64(services*each) / took.Seconds(), c.audit(ctx, services*each)
}

func (c *Cluster) starting(ctx context.Context) (count int, err error) {
	jobs, err := get[[]struct{ JobSummary summary }](ctx, c, c.servers[0], "/v1/jobs")
	for _, job := range jobs {
		for _, group := range job.JobSummary.Summary {
			count += group.Starting
		}
	}
	return count, err
}

// audit checks that there are so many allocations, no more, and that no node has more than it holds.
func (c *Cluster) audit(ctx context.Context, want int) error {
	const room = min(nodeCores*coreMHz/lab.TaskCPUMillis, nodeMemoryMiB/lab.TaskMemoryMiB)
	allocations, err := get[[]struct{ NodeName string }](ctx, c, c.servers[0], "/v1/allocations?task_states=false")
	if err != nil {
		return err
	}
	if len(allocations) != want {
		return fmt.Errorf("there are %d allocations, not %d", len(allocations), want)
	}
	held := map[string]int{}
	for _, allocation := range allocations {
		held[allocation.NodeName]++
		if held[allocation.NodeName] > room {
			return fmt.Errorf("%s is overcommitted", allocation.NodeName)
		}
	}
	return nil
}
