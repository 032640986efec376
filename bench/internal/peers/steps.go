//go:build linux

package peers

import (
	"context"
	"fmt"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
)

const pollTime = 5 * time.Millisecond

// startPair starts a server, and an agent from a binary. It returns once the agent can be given tasks.
func startPair(
	ctx context.Context, c cluster, agentProgram string,
) (server *lab.Process, submit lab.Submit, err error) {
	if server, err = c.StartServers(ctx, 1); err != nil {
		return nil, nil, err
	}
	if err = c.StartAgent(ctx, agentProgram); err != nil {
		return nil, nil, err
	}
	if err = lab.Until(ctx, pollTime, "the agent", func() (bool, error) { return c.AgentReady(ctx) }); err != nil {
		return nil, nil, err
	}
	submit, err = c.Connect()
	return server, submit, err
}

// await waits until the servers know that a job's tasks have all succeeded, or a service's all run.
func await(ctx context.Context, c cluster, work lab.Work) error {
	return lab.Until(ctx, pollTime, "the tasks of "+work.Name, func() (bool, error) {
		running, succeeded, err := c.Tasks(ctx, work.Name)
		if work.Job {
			return succeeded == work.Count, err
		}
		return running == work.Count, err
	})
}

func launch(ctx context.Context, c cluster, submit lab.Submit, work lab.Work) error {
	if err := submit(ctx, work); err != nil {
		return err
	}
	return await(ctx, c, work)
}

func checkStored(ctx context.Context, c cluster, want int) error {
	stored, err := c.Stored(ctx)
	if err == nil && stored != want {
		err = fmt.Errorf("%d services are stored, of %d that were acknowledged", stored, want)
	}
	return err
}

const sleeper = "sleep"

func sleepers(name string, count int) lab.Work {
	return lab.Work{Name: name, Argv: []string{"/bin/" + sleeper, "3600"}, Count: count}
}

// rest leaves a cluster idle for a time, or for a tenth of that in a tiny run.
func rest(ctx context.Context, l *lab.Lab, full time.Duration) error {
	select {
	case <-time.After(full / time.Duration(l.Size(1, 10))):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
