package scale

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/messages"
)

// levelled is how much a peak may still grow once it is said to have levelled off.
const levelled = 1.5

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
	if err := errors.Join(c.apply(ctx, spec), c.crowd.Until(ctx, "full slots", func(counts lab.Counts) bool { return counts.Running == slots })); err != nil {
		return nil, err
	}
	var early float64
	samples, running, slowest := l.Size(1000, 10), 0, time.Duration(0)
	for sample := range samples {
		counts, err := c.crowd.Tell("count")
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
	if err == nil && (peak > levelled*early || running < samples*slots/2) {
		err = fmt.Errorf("memory went from %.0f to %.0f MiB, with %d of %d slots in use", early, peak, running/samples, slots)
	}
	return []lab.Row{
		row("backlog", "% of slots in use", 100*float64(running)/float64(samples*slots)),
		row("backlog_memory", "MiB", peak), milliseconds("backlog_slowest_status", slowest),
	}, err
}

// churn applies, runs and removes jobs for ten minutes. It gives each figure's peak in the middle two
// minutes and in the last two, and fails if one still grows or the cluster writes once it is idle.
func churn(ctx context.Context, l *lab.Lab) (rows []lab.Row, err error) {
	c, err := newCluster(ctx, l, "churn", l.Size(100, 5))
	if err != nil {
		return nil, err
	}
	const fifths = 5
	var peaks [fifths][4]float64
	tasks, each := 0, l.Size(500, 10)
	length := time.Duration(l.Size(600, 1)) * time.Second
	for fifth := range peaks {
		for end := time.Now().Add(length / fifths); time.Now().Before(end); tasks += each {
			if err := c.runAndRemove(ctx, jobOf(fmt.Sprint("job", tasks), each, 100*time.Millisecond)); err != nil {
				return nil, err
			}
			now, err := c.footprint(ctx)
			if err != nil {
				return nil, err
			}
			for i, figure := range now {
				peaks[fifth][i] = max(peaks[fifth][i], figure)
			}
		}
		l.Logf("churn: %d tasks, %.0f", tasks, peaks[fifth])
		c.profile(ctx, fmt.Sprint("churn-heap-", fifth), "heap?gc=1")
	}
	rows = []lab.Row{row("churn", "tasks", float64(tasks))}
	for i, figure := range [][2]string{{"memory", "MiB"}, {"goroutines", "goroutines"}, {"data_dir", "MiB"}, {"etcd_db", "MiB"}} {
		if middle, end := peaks[fifths/2][i], peaks[fifths-1][i]; end > levelled*middle && !l.Tiny {
			return nil, fmt.Errorf("%s has not levelled off: %.0f, and then %.0f", figure[0], middle, end)
		}
		rows = append(rows, row("churn_"+figure[0]+"_middle", figure[1], peaks[fifths/2][i]), row("churn_"+figure[0]+"_end", figure[1], peaks[fifths-1][i]))
	}
	return rows, errors.Join(c.audit(ctx, tasks), c.checkIdle(ctx, time.Duration(l.Size(20_000, 200))*time.Millisecond))
}

func (c *cluster) runAndRemove(ctx context.Context, job *messages.ServiceSpec) error {
	if err := c.apply(ctx, job); err != nil {
		return err
	}
	var id uint64
	if err := lab.Until(ctx, 20*time.Millisecond, job.Name, func() (bool, error) {
		status, err := c.status(ctx, job.Name)
		id = status.GetId()
		return status.GetState() == messages.ServiceState_SERVICE_STATE_SUCCEEDED, err
	}); err != nil {
		return err
	}
	if _, err := c.Act(ctx, &messages.ActRequest{Actions: []*messages.Action{{Name: job.Name, Verb: messages.Verb_VERB_REMOVE}}}); err != nil {
		return err
	}
	return lab.Until(ctx, 5*time.Millisecond, "its removal", func() (bool, error) {
		listing, err := c.ListServices(ctx, &messages.ListServicesRequest{Ids: []uint64{id}})
		return len(listing.GetServices()) == 0, err
	})
}

// footprint returns the server's memory, its goroutines, its data directory and etcd's database.
func (c *cluster) footprint(ctx context.Context) (figures [4]float64, err error) {
	if figures[0], err = c.memory("VmRSS"); err != nil {
		return figures, err
	}
	goroutines, err := c.Profile(ctx, "goroutine?debug=1")
	if err == nil {
		_, err = fmt.Fscanf(bytes.NewReader(goroutines), "goroutine profile: total %f", &figures[1])
	}
	return figures, errors.Join(err, filepath.WalkDir(c.Dir, func(_ string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
		if figures[2] += float64(info.Size()) / mib; entry.Name() == "db" {
			figures[3] = float64(info.Size()) / mib
		}
		return nil
	}))
}

func (c *cluster) version(ctx context.Context) (uint64, error) {
	listing, err := c.ListServers(ctx, &messages.ListServersRequest{})
	return listing.GetVersion(), err
}

func (c *cluster) checkIdle(ctx context.Context, watch time.Duration) error {
	before, err := c.version(ctx)
	time.Sleep(watch)
	after, afterErr := c.version(ctx)
	if err = errors.Join(err, afterErr); err == nil && after != before {
		err = fmt.Errorf("an idle cluster made %d commits in %v", after-before, watch)
	}
	return err
}
