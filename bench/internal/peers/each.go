//go:build linux

package peers

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
)

// eachCPUs is what the node offers, and so the job's default concurrency. xargs runs as many at once.
const eachCPUs = 2

// echoList is a list of items, each of which is given to a run of echo.
type echoList struct {
	lab  *lab.Lab
	path string
	// lines is in order, and each has its newline.
	lines []string
}

func newEchoList(l *lab.Lab) (*echoList, error) {
	list := &echoList{lab: l, path: filepath.Join(l.Dir, "items.txt")}
	for i := range l.Size(5000, 50) {
		list.lines = append(list.lines, fmt.Sprintf("item-%05d\n", i))
	}
	return list, os.WriteFile(list.path, []byte(strings.Join(list.lines, "")), 0o600)
}

// timeEchoes fails unless the command prints every item once, and nothing else.
func (e *echoList) timeEchoes(command *exec.Cmd) (float64, error) {
	var output strings.Builder
	command.Dir = e.lab.Dir
	took, err := timeCommand(command, &output)
	if err != nil {
		return 0, err
	}
	if printed := slices.Sorted(strings.Lines(output.String())); !slices.Equal(printed, e.lines) {
		const format = "%s printed %d lines, which are not the %d items"
		return 0, fmt.Errorf(format, filepath.Base(command.Path), len(printed), len(e.lines))
	}
	return took, nil
}

func (e *echoList) xargs(ctx context.Context, _ int) (float64, error) {
	return e.timeEchoes(exec.CommandContext(ctx, "xargs", "-a", e.path, "-n1", fmt.Sprint("-P", eachCPUs), "echo"))
}

func (e *echoList) troupe(ctx context.Context, flags ...string) (float64, error) {
	args := append([]string{"run", "--no-prefix", "--each", e.path}, flags...)
	args = append(args, "--", "echo", "${TROUPE_ITEM}")
	return e.timeEchoes(exec.CommandContext(ctx, e.lab.Troupe, args...))
}

func (e *echoList) local(ctx context.Context, _ int) (float64, error) {
	return e.troupe(ctx, "--local", fmt.Sprint("--cpu=", eachCPUs))
}

// durable has a new data directory for each sample, or the run would find its work done.
func (e *echoList) durable(ctx context.Context, sample int) (float64, error) {
	dir := filepath.Join(e.lab.Dir, fmt.Sprint("state", sample))
	return e.troupe(ctx, "--local", fmt.Sprint("--cpu=", eachCPUs), "--data-dir", dir)
}

func eachLocal(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	list, err := newEchoList(l)
	if err != nil {
		return nil, err
	}
	return inTurns(ctx, l, "each_local", list.local, list.xargs)
}

func eachDurable(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	list, err := newEchoList(l)
	if err != nil {
		return nil, err
	}
	return inTurns(ctx, l, "each_durable", list.durable, list.xargs)
}

func eachCluster(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	list, err := newEchoList(l)
	if err != nil {
		return nil, err
	}
	t := &troupe{lab: l, agentCPUs: eachCPUs}
	if _, _, err := startPair(ctx, t, t.Program()); err != nil {
		return nil, err
	}
	onCluster := func(ctx context.Context, _ int) (float64, error) { return list.troupe(ctx, t.configFlag()) }
	return inTurns(ctx, l, "each_cluster", onCluster, list.xargs)
}

// eachSlowDisk is eachDurable with the syncs of an ordinary disk.
func eachSlowDisk(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	list, err := newEchoList(l)
	if err != nil {
		return nil, err
	}
	slowly := func(ctx context.Context, sample int) (took float64, _ error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		syncs, err := delaySyncs(ctx, 5*time.Millisecond, func() (err error) {
			took, err = list.durable(ctx, sample)
			return err
		})
		if err == nil && syncs.Load() == 0 {
			return 0, errors.New("a job has run without a sync that could be delayed")
		}
		return took, err
	}
	return inTurns(ctx, l, "each_slow_disk", slowly, list.xargs)
}
