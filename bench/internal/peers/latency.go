//go:build linux

package peers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
)

func startLatency(ctx context.Context, l *lab.Lab, c cluster) ([]float64, error) {
	_, submit, err := startPair(ctx, c, c.Program())
	if err != nil {
		return nil, err
	}
	b, err := newStartPipe(ctx, l)
	if err != nil {
		return nil, err
	}
	took, err := timeStarts(ctx, c, submit, b, l.Size(31, 3))
	return []float64{took}, err
}

// timeStarts runs jobs of one task, each after the last has succeeded, and returns the median of the
// milliseconds from submit to start.
func timeStarts(ctx context.Context, c cluster, submit lab.Submit, b *startPipe, count int) (float64, error) {
	var times []float64
	for i := range count {
		job, began := b.job(fmt.Sprint("job", i)), time.Now()
		_, started, err := b.timeStart(ctx, submit, job)
		if err == nil {
			err = await(ctx, c, job)
		}
		if err != nil {
			return 0, err
		}
		times = append(times, milliseconds(started.Sub(began)))
	}
	return median(times), nil
}

func restart(ctx context.Context, l *lab.Lab, c cluster) ([]float64, error) {
	_, submit, err := startPair(ctx, c, c.Program())
	if err != nil {
		return nil, err
	}
	b, err := newStartPipe(ctx, l)
	if err != nil {
		return nil, err
	}
	service := b.announced(sleepers("phoenix", 1))
	pid, _, err := b.timeStart(ctx, submit, service)
	if err != nil {
		return nil, err
	}
	var times []float64
	for range l.Size(21, 3) {
		if err := settle(ctx, l, c, service, pid); err != nil {
			return nil, err
		}
		killed := time.Now()
		if err := syscall.Kill(pid, syscall.SIGKILL); err != nil {
			return nil, err
		}
		if pid, err = b.next(service); err != nil {
			return nil, err
		}
		times = append(times, milliseconds(time.Since(killed)))
	}
	return []float64{median(times)}, settle(ctx, l, c, service, pid)
}

// settle gives the agent time to report a start, and checks that the service has only this one process.
func settle(ctx context.Context, l *lab.Lab, c cluster, service lab.Work, pid int) error {
	if err := rest(ctx, l, 250*time.Millisecond); err != nil {
		return err
	}
	if err := await(ctx, c, service); err != nil {
		return err
	}
	return lab.Until(ctx, pollTime, "the task to sleep", func() (bool, error) {
		descendants, err := lab.Descendants()
		if !slices.ContainsFunc(descendants, func(r lab.Descendant) bool { return r.PID == pid }) {
			return false, errors.Join(err, fmt.Errorf("its process %d has gone", pid))
		}
		asleep := slices.DeleteFunc(descendants, func(r lab.Descendant) bool { return r.Program != sleeper || r.Ended })
		if len(asleep) > 1 {
			return false, fmt.Errorf("a service of one task has %d processes", len(asleep))
		}
		return len(asleep) == 1 && asleep[0].PID == pid, nil
	})
}

func coldStart(ctx context.Context, l *lab.Lab, c cluster) ([]float64, error) {
	b, err := newStartPipe(ctx, l)
	if err != nil {
		return nil, err
	}
	job, began := b.job("first"), time.Now()
	if _, err := c.StartServers(ctx, 1); err != nil {
		return nil, err
	}
	if err := c.StartAgent(ctx, c.Program()); err != nil {
		return nil, err
	}
	submit, err := c.Connect()
	if err != nil {
		return nil, err
	}
	_, started, err := b.timeStart(ctx, submit, job)
	if err != nil {
		return nil, err
	}
	return []float64{milliseconds(started.Sub(began))}, await(ctx, c, job)
}
