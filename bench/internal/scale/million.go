//go:build linux

package scale

import (
	"context"

	"github.com/troupe/troupe/bench/internal/lab"
)

// fill applies so many services, and returns how many seconds it takes until all their tasks are
// reported running.
func (c *cluster) fill(ctx context.Context, services, each int) (float64, error) {
	took, err := timed(func() error {
		if err := c.apply(ctx, servicesOf(services, each)...); err != nil {
			return err
		}
		return c.awaitRunning(ctx, services*each)
	})
	return took.Seconds(), err
}

func million(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	c, err := newCluster(ctx, l, "million", l.Size(5000, 20))
	if err != nil {
		return nil, err
	}
	services, each := l.Size(1000, 10), l.Size(1000, 10)
	endProfile := c.profileCPU(ctx, "million")
	seconds, err := c.fill(ctx, services, each)
	endProfile()
	if err != nil {
		return nil, err
	}
	peak, err := c.memory("VmHWM")
	if err != nil {
		return nil, err
	}
	c.profile(ctx, "million-heap", "heap?gc=1")
	return []lab.Row{row("million", "s", seconds), row("million_memory", "MiB", peak)}, c.audit(ctx, services*each)
}
