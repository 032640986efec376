//go:build linux

package scale

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/messages"
)

// millionRecovery fills one server, asks it questions and restarts it, and then adds two more and kills the leader.
func millionRecovery(ctx context.Context, l *lab.Lab) (rows []lab.Row, err error) {
	c, err := newCluster(ctx, l, "s1", l.Size(5000, 20))
	if err != nil {
		return nil, err
	}
	services, each := l.Size(1000, 10), l.Size(1000, 10)
	tasks := services * each
	endProfile := c.profileCPU(ctx, "million")
	if err := c.apply(ctx, servicesOf(services, each)...); err != nil {
		return nil, err
	}
	for _, step := range []struct {
		name    string
		prepare func() error
		measure func() (time.Duration, error)
	}{
		{"million_new_job", func() error {
			return c.simNodes.Until(ctx, "a tenth to run", func(counts lab.Counts) bool {
				return counts.Running >= tasks/10
			})
		}, func() (time.Duration, error) { return c.oneTask(ctx, "late") }},
		{"million_status_one", func() error {
			defer endProfile()
			return c.awaitRunning(ctx, tasks)
		}, medianOf(func() error {
			_, err := c.status(ctx, "s0")
			return err
		})},
		{"million_status_all", nil, medianOf(func() error {
			_, err := c.stored(ctx)
			return err
		})},
		{"million_tasks_page", nil, medianOf(func() error {
			_, err := c.ListTasks(ctx, &messages.ListTasksRequest{})
			return err
		})},
		{"million_restart", nil, func() (time.Duration, error) { return c.restart(ctx) }},
		{"million_relink", nil, func() (time.Duration, error) {
			defer c.profileCPU(ctx, "relink")()
			before, _ := c.simNodes.Tell("count")
			defer func() {
				after, _ := c.simNodes.Tell("count")
				l.Logf("%d nodes opened %d links", c.nodes, after.Links-before.Links)
			}()
			return timed(func() error { return c.awaitLinks(ctx) })
		}},
		{"million_failover", nil, func() (time.Duration, error) { return c.failOver(ctx) }},
	} {
		if step.prepare != nil {
			if err := step.prepare(); err != nil {
				return nil, err
			}
		}
		took, err := step.measure()
		if err != nil {
			return nil, fmt.Errorf("%s: %w", step.name, err)
		}
		l.Logf("%s: %v", step.name, took)
		rows = append(rows, milliseconds(step.name, took))
	}
	if err := c.awaitRunning(ctx, tasks); err != nil {
		return nil, err
	}
	return rows, c.audit(ctx, tasks+1)
}

func medianOf(call func() error) func() (time.Duration, error) {
	return func() (time.Duration, error) {
		times := make([]time.Duration, 9)
		for i := range times {
			var err error
			if times[i], err = timed(call); err != nil {
				return 0, err
			}
		}
		return lab.Median(times), nil
	}
}

func (c *cluster) awaitLinks(ctx context.Context) error {
	return c.simNodes.Until(ctx, "the nodes to connect", func(counts lab.Counts) bool {
		return counts.Connected == c.nodes
	})
}

// write returns once the cluster has acknowledged a write.
func (c *cluster) write(ctx context.Context, name string) error {
	return c.apply(ctx, specOf(name, messages.Mode_MODE_REPLICATED, 0))
}

// restart returns the time from starting a killed server to its first write.
func (c *cluster) restart(ctx context.Context) (time.Duration, error) {
	c.Kill()
	return timed(func() error { return errors.Join(c.Start(), c.write(ctx, "restarted")) })
}

// failOver returns the time from killing the leader of three servers to the next write. Afterwards c refers to a
// surviving server.
func (c *cluster) failOver(ctx context.Context) (time.Duration, error) {
	token, err := c.JoinToken(ctx, messages.Role_ROLE_SERVER)
	servers := []*lab.Server{c.Server}
	for _, name := range []string{"s2", "s3"} {
		var joined *lab.Server
		if err == nil {
			joined, err = c.lab.Server(ctx, name, "--join", token)
		}
		if err != nil {
			return 0, err
		}
		servers = append(servers, joined)
	}
	var leader string
	err = lab.Until(ctx, 100*time.Millisecond, "three voters", func() (bool, error) {
		listing, err := servers[2].ListServers(ctx, &messages.ListServersRequest{})
		voters := 0
		for _, server := range listing.GetServers() {
			if server.Leader {
				leader = server.Name
			}
			if server.Voter {
				voters++
			}
		}
		return voters == len(servers) && leader != "", err
	})
	if err != nil {
		return 0, err
	}
	if err := c.awaitLinks(ctx); err != nil {
		return 0, err
	}
	at := slices.IndexFunc(servers, func(server *lab.Server) bool { return server.Name == leader })
	c.Server = servers[len(servers)-1-at/2]
	return timed(func() error {
		servers[at].Kill()
		return c.write(ctx, "failed-over")
	})
}
