//go:build linux

package peers

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
)

const (
	shouter = "yes"
	mib     = 1 << 20
	// logBound is the documented 32 MiB of a service's log, the file that is begun before the oldest goes, and room for
	// the task's other files.
	logBound = 36*mib + 256<<10
)

// noisyNeighbour runs idle tasks beside one that writes lines as fast as it can.
func noisyNeighbour(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, sampleLimit)
	defer cancel()
	t, idle := &troupe{lab: l}, l.Size(200, 20)
	n, err := startNode(ctx, l, t)
	if err != nil {
		return nil, err
	}
	b, err := newStartPipe(ctx, l)
	if err != nil {
		return nil, err
	}
	before, err := n.run(ctx, sleepers("first", 1), 1)
	if err != nil {
		return nil, err
	}
	if err := launch(ctx, t, n.submit, sleepers("idle", idle)); err != nil {
		return nil, err
	}
	rate, peak, err := runNoisyTask(ctx, n, b, filepath.Join(t.agentDir(), "tasks"))
	if err != nil {
		return nil, err
	}
	after, err := n.footprint(1 + idle)
	if err != nil {
		return nil, err
	}
	latency, err := timeStarts(ctx, t, n.submit, b, l.Size(31, 3))
	return []lab.Row{
		{Name: "noisy_neighbour", Unit: "KiB", Troupe: float64(after.kib-before.kib) / float64(idle+1)},
		{Name: "noisy_neighbour_output", Unit: "MiB/s", Troupe: rate / mib},
		{Name: "noisy_neighbour_disk", Unit: "MiB", Troupe: float64(peak) / mib},
		{Name: "noisy_neighbour_start", Unit: "ms", Troupe: latency},
	}, errors.Join(err, checkThreads(before, after, idle+1))
}

// runNoisyTask starts the noisy task, and watches until it has written many times what a log may hold. It returns the
// bytes written a second, and the most that the tasks' folder grew by.
func runNoisyTask(ctx context.Context, n *node, b *startPipe, dir string) (rate float64, peak int64, err error) {
	quiet, err := lab.DiskUsage(dir)
	if err != nil {
		return 0, 0, err
	}
	pid, began, err := b.timeStart(ctx, n.submit,
		b.announced(lab.Work{Name: "noisy", Argv: []string{shouter, strings.Repeat("x", 79)}, Count: 1}))
	if err != nil {
		return 0, 0, err
	}
	var written int64
	err = lab.Until(ctx, 50*time.Millisecond, "the output", func() (_ bool, err error) {
		if written, err = lab.ProcField(pid, "io", "wchar"); err != nil {
			return false, err
		}
		used, err := lab.DiskUsage(dir)
		peak = max(peak, used-quiet)
		if peak > logBound {
			return false, fmt.Errorf("one task's files have grown to %d bytes", peak)
		}
		return written >= int64(n.lab.Size(2048, 64))*mib, err
	})
	if err == nil && peak < mib {
		err = fmt.Errorf("%d bytes were written, but no log has grown in %s", written, dir)
	}
	return float64(written) / time.Since(began).Seconds(), peak, err
}
