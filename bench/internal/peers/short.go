//go:build linux

package peers

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/messages"
)

const shortProgram, shortConcurrency = "/bin/true", 32

func shortCount(l *lab.Lab) int { return l.Size(1000, 50) }

func shortTasks(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, sampleLimit)
	defer cancel()
	t := &troupe{lab: l}
	if _, _, err := startPair(ctx, t, t.Program()); err != nil {
		return nil, err
	}
	var ours, theirs []float64
	for i := range l.Size(5, 1) {
		job, err := t.timeShortJob(ctx, fmt.Sprint("short", i))
		if err != nil {
			return nil, err
		}
		xargs, err := timeXargs(ctx, shortCount(l))
		if err != nil {
			return nil, err
		}
		ours, theirs = append(ours, job), append(theirs, xargs)
	}
	return []lab.Row{column{"short_tasks", "ms", median}.row(l, ours, theirs)}, nil
}

func (t *troupe) timeShortJob(ctx context.Context, name string) (float64, error) {
	return t.timeJob(ctx, lab.Work{Name: name, Argv: []string{shortProgram}, Count: shortCount(t.lab), Job: true})
}

// timeJob returns the milliseconds from submit until the server has stored that every task succeeded.
func (t *troupe) timeJob(ctx context.Context, work lab.Work) (float64, error) {
	spec := specOf(work)
	spec.Concurrency = shortConcurrency
	began := time.Now()
	if err := apply(ctx, t.servers[0].Client, spec); err != nil {
		return 0, err
	}
	if err := await(ctx, t, work); err != nil {
		return 0, err
	}
	return milliseconds(time.Since(began)), t.checkRanOnce(ctx, work)
}

func (t *troupe) checkRanOnce(ctx context.Context, job lab.Work) error {
	listing, err := t.servers[0].ListTasks(ctx, &messages.ListTasksRequest{Name: job.Name})
	if err != nil {
		return err
	}
	slots := map[uint64]bool{}
	for _, task := range listing.Tasks {
		if task.ExitCode == nil || *task.ExitCode != 0 || slots[task.Slot] {
			return fmt.Errorf("a task did not exit with 0, or was not its slot's only one: %v", task)
		}
		slots[task.Slot] = true
	}
	if len(slots) != job.Count {
		return fmt.Errorf("%d tasks have run, not %d", len(slots), job.Count)
	}
	return nil
}

func timeXargs(ctx context.Context, count int) (float64, error) {
	command := exec.CommandContext(ctx, "xargs", "-n1", fmt.Sprint("-P", shortConcurrency), shortProgram)
	command.Stdin = strings.NewReader(strings.Repeat("x\n", count))
	began := time.Now()
	if output, err := command.CombinedOutput(); err != nil {
		return 0, fmt.Errorf("xargs: %w: %s", err, output)
	}
	return milliseconds(time.Since(began)), nil
}

// slowDisk is shortTasks with the syncs of an ordinary disk.
func slowDisk(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, sampleLimit)
	defer cancel()
	t := &troupe{lab: l}
	syncs, err := delaySyncs(ctx, 5*time.Millisecond, func() error {
		_, _, err := startPair(ctx, t, t.Program())
		return err
	})
	if err != nil {
		return nil, err
	}
	var times, counts []float64
	for i := range l.Size(3, 1) {
		before := syncs.Load()
		took, err := t.timeShortJob(ctx, fmt.Sprint("short", i))
		if err != nil {
			return nil, err
		}
		delayed := syncs.Load() - before
		if delayed == 0 {
			return nil, errors.New("a job has run without a sync that could be delayed")
		}
		times, counts = append(times, took), append(counts, float64(delayed))
	}
	return []lab.Row{
		column{"slow_disk", "ms", median}.row(l, times, nil),
		column{"slow_disk_syncs", "syncs", median}.row(l, counts, nil),
	}, nil
}
