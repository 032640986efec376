//go:build linux

package scale

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/messages"
)

// nodeLoss has 200,000 tasks on 5,000 nodes. All the nodes dial again at once, and then a fifth go silent.
func nodeLoss(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	c, err := newCluster(ctx, l, "loss", l.Size(5000, 10), lossFlags(l)...)
	if err != nil {
		return nil, err
	}
	services, each := l.Size(200, 4), l.Size(1000, 10)
	tasks := services * each
	if _, err := c.fill(ctx, services, each); err != nil {
		return nil, err
	}
	reconnect, err := timed(func() error { return c.redial(ctx) })
	if err = errors.Join(err, c.audit(ctx, tasks)); err != nil {
		return nil, err
	}

	var lost int
	replace, err := timed(func() error {
		if _, err := c.simNodes.Tell(fmt.Sprint("silence ", c.nodes/5)); err != nil {
			return err
		}
		err := c.simNodes.Until(ctx, "the silence", func(counts lab.Counts) bool {
			lost = tasks - counts.Running
			return counts.Connected == c.nodes-c.nodes/5
		})
		if err != nil {
			return err
		}
		return c.awaitRunning(ctx, tasks)
	})
	if err = errors.Join(err, c.audit(ctx, tasks+lost)); err != nil {
		return nil, err
	}
	return []lab.Row{row("node_loss", "s", replace.Seconds()), row("node_reconnect", "s", reconnect.Seconds())}, nil
}

// redial returns once every node has dropped its link and has a new one.
func (c *cluster) redial(ctx context.Context) error {
	before, err := c.simNodes.Tell("count")
	if err == nil {
		_, err = c.simNodes.Tell("redial")
	}
	if err != nil {
		return err
	}
	return c.simNodes.Until(ctx, "new links", func(counts lab.Counts) bool {
		return counts.Links >= before.Links+c.nodes && counts.Connected == c.nodes
	})
}

// flapping runs ten global services on 5,000 nodes. A fifth of the nodes repeatedly disconnect and return without their
// tasks, the last time after long enough to be marked unreachable. It returns the longest time that a new job took
// meanwhile.
func flapping(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	c, err := newCluster(ctx, l, "flapping", l.Size(5000, 10), lossFlags(l)...)
	if err != nil {
		return nil, err
	}
	specs := servicesOf(10, 0)
	for _, spec := range specs {
		spec.Mode, spec.Count = messages.Mode_MODE_GLOBAL, nil
	}
	if err := errors.Join(c.apply(ctx, specs...), c.awaitRunning(ctx, len(specs)*c.nodes)); err != nil {
		return nil, err
	}
	var longest time.Duration
	for flap, last := 0, l.Size(8, 1); flap <= last; flap++ {
		_, err := c.simNodes.Tell(fmt.Sprint("silence ", c.nodes/5))
		if err == nil && flap == last {
			err = c.awaitRunning(ctx, len(specs)*(c.nodes-c.nodes/5))
		}
		if err == nil {
			_, err = c.simNodes.Tell("resume")
		}
		if err != nil {
			return nil, err
		}
		// By then the nodes are returning, and reporting their losses.
		time.Sleep(time.Duration(l.Size(500, 50)) * time.Millisecond)
		took, err := c.oneTask(ctx, fmt.Sprint("job", flap))
		if err != nil {
			return nil, err
		}
		longest = max(longest, took)
	}
	settled, err := timed(func() error {
		return errors.Join(c.awaitLinks(ctx), c.awaitRunning(ctx, len(specs)*c.nodes))
	})
	return []lab.Row{
		milliseconds("flapping", longest), milliseconds("flapping_settled", settled),
	}, errors.Join(err, c.auditRoom(ctx))
}

// lossFlags shortens the node timeout in a tiny run.
func lossFlags(l *lab.Lab) []string {
	if l.Tiny {
		return []string{"--node-timeout", "1s"}
	}
	return nil
}
