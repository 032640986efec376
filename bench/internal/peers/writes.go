//go:build linux

package peers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
)

// untimedCalls is how many calls a client makes first, to open its connections. Troupe's client opens its stream of
// writes on the second.
const untimedCalls = 2

func submissions(ctx context.Context, l *lab.Lab, c cluster) (_ []float64, err error) {
	if _, err := c.StartServers(ctx, 1); err != nil {
		return nil, err
	}
	clients, each := make([]lab.Submit, 32), l.Size(200, 3)
	for i := range clients {
		if clients[i], err = c.Connect(); err != nil {
			return nil, err
		}
		for n := range untimedCalls {
			if err := clients[i](ctx, sleepers(fmt.Sprintf("first%d-%d", i, n), 0)); err != nil {
				return nil, err
			}
		}
	}

	began, failures := time.Now(), make([]error, len(clients))
	var running sync.WaitGroup
	for i, submit := range clients {
		running.Go(func() {
			for n := 0; n < each && failures[i] == nil; n++ {
				failures[i] = submit(ctx, sleepers(fmt.Sprintf("s%d-%d", i, n), 0))
			}
		})
	}
	running.Wait()
	took := time.Since(began)
	if err := errors.Join(failures...); err != nil {
		return nil, err
	}
	return []float64{float64(len(clients)*each) / took.Seconds()}, checkStored(ctx, c, len(clients)*(each+untimedCalls))
}

func failover(ctx context.Context, l *lab.Lab, c cluster) ([]float64, error) {
	if _, err := c.StartServers(ctx, 3); err != nil {
		return nil, err
	}
	if err := rest(ctx, l, time.Second); err != nil {
		return nil, err
	}
	leader, err := c.Leader(ctx)
	if err != nil {
		return nil, err
	}
	submit, err := c.Connect()
	if err != nil {
		return nil, err
	}
	if err := submit(ctx, sleepers("before", 0)); err != nil {
		return nil, err
	}
	killed := time.Now()
	leader.Kill()
	if err := submit(ctx, sleepers("after", 0)); err != nil {
		return nil, err
	}
	return []float64{milliseconds(time.Since(killed))}, checkStored(ctx, c, 2)
}
