//go:build linux

package scale

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/messages"
)

// backlog queues 180,000 tasks of a second each for 336 slots, and watches the first half minute.
func backlog(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	const slotsPerNode, takes = 16, time.Second
	c, err := newCluster(ctx, l, "backlog", l.Size(21, 1))
	if err != nil {
		return nil, err
	}
	spec := jobOf("queue", 180_000, takes)
	spec.Template.Resources.CpuMillis = nodeCPU / slotsPerNode
	slots := c.nodes * slotsPerNode
	err = errors.Join(c.apply(ctx, spec), c.simNodes.Until(ctx, "full slots", func(counts lab.Counts) bool {
		return counts.Running == slots
	}))
	if err != nil {
		return nil, err
	}
	var early float64
	samples, running, slowest := l.Size(1000, 10), 0, time.Duration(0)
	for sample := range samples {
		counts, err := c.simNodes.Tell("count")
		took, statusErr := timed(func() error {
			_, err := c.status(ctx, spec.Name)
			return err
		})
		if err == nil && sample == samples/3 {
			early, err = c.memory("VmHWM")
		}
		if err := errors.Join(err, statusErr); err != nil {
			return nil, err
		}
		running, slowest = running+counts.Running, max(slowest, took)
		time.Sleep(29 * time.Millisecond)
	}
	peak, err := c.memory("VmHWM")
	if err == nil && running < samples*slots/2 {
		err = fmt.Errorf("only %d of %d slots were in use", running/samples, slots)
	}
	l.Logf("  peak memory went from %.0f to %.0f MiB", early, peak)
	err = errors.Join(err, lab.Gauge{Name: "memory", Unit: "MiB"}.Check(early, peak))
	return []lab.Row{
		row("backlog", "% of slots in use", 100*float64(running)/float64(samples*slots)),
		row("backlog_memory", "MiB", peak), milliseconds("backlog_slowest_status", slowest),
	}, err
}

// churn applies, runs and removes jobs. It fails if the server still grows, or writes once it is idle.
func churn(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	c, err := newCluster(ctx, l, "churn", l.Size(100, 5))
	if err != nil {
		return nil, err
	}
	// etcd adds a log file of 61 MiB, and deletes the one before some seconds later.
	dataDir := lab.DiskGauge("churn_data_dir", c.Dir)
	dataDir.Sawtooth = true
	tasks, each := 0, l.Size(500, 10)
	rows, err := l.Level([]lab.Gauge{
		{Name: "churn_memory", Unit: "MiB", Read: func() (float64, error) { return c.memory("VmRSS") }},
		{Name: "churn_goroutines", Unit: "goroutines", Read: func() (float64, error) { return c.goroutines(ctx) }},
		dataDir,
		lab.DiskGauge("churn_etcd_db", filepath.Join(c.Dir, "etcd", "member", "snap", "db")),
	}, func() error {
		tasks += each
		return c.runAndRemove(ctx, jobOf(fmt.Sprint("job", tasks), each, 100*time.Millisecond))
	})
	c.profile(ctx, "churn-heap", "heap?gc=1")
	if err != nil {
		return nil, err
	}
	rows = append([]lab.Row{row("churn", "tasks", float64(tasks))}, rows...)
	return rows, errors.Join(c.audit(ctx, tasks), c.checkIdle(ctx, time.Duration(l.Size(20_000, 200))*time.Millisecond))
}

func (c *cluster) runAndRemove(ctx context.Context, job *messages.ServiceSpec) error {
	if err := c.apply(ctx, job); err != nil {
		return err
	}
	var id uint64
	err := lab.Until(ctx, 20*time.Millisecond, job.Name, func() (bool, error) {
		status, err := c.status(ctx, job.Name)
		id = status.GetId()
		return status.GetState() == messages.ServiceState_SERVICE_STATE_SUCCEEDED, err
	})
	if err != nil {
		return err
	}
	_, err = c.Act(ctx, &messages.ActRequest{
		Actions: []*messages.Action{{Name: job.Name, Verb: messages.Verb_VERB_REMOVE}},
	})
	if err != nil {
		return err
	}
	return lab.Until(ctx, 5*time.Millisecond, "its removal", func() (bool, error) {
		listing, err := c.ListServices(ctx, &messages.ListServicesRequest{Ids: []uint64{id}})
		return len(listing.GetServices()) == 0, err
	})
}

func (c *cluster) goroutines(ctx context.Context) (count float64, err error) {
	profile, err := c.Profile(ctx, "goroutine?debug=1")
	if err == nil {
		_, err = fmt.Fscanf(bytes.NewReader(profile), "goroutine profile: total %f", &count)
	}
	return count, err
}

func (c *cluster) version(ctx context.Context) (uint64, error) {
	listing, err := c.ListServers(ctx, &messages.ListServersRequest{})
	return listing.GetVersion(), err
}

func (c *cluster) checkIdle(ctx context.Context, watch time.Duration) error {
	before, err := c.version(ctx)
	time.Sleep(watch)
	after, afterErr := c.version(ctx)
	err = errors.Join(err, afterErr)
	if err == nil && after != before {
		err = fmt.Errorf("an idle cluster made %d commits in %v", after-before, watch)
	}
	return err
}
