//go:build linux

package peers

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
)

// commandBenchmarks time what people type: each is a whole command, beside its peer in the same run.
var commandBenchmarks = []lab.Benchmark{
	{Name: "each_local", Run: eachLocal},
	{Name: "each_durable", Run: eachDurable},
	{Name: "each_cluster", Run: eachCluster},
	{Name: "output", Run: outputRow},
	{Name: "send", Aliases: []string{"send_unchanged"}, Run: sendRows("send", sendBytes, sendFiles)},
	{Name: "each_slow_disk", Extra: true, Run: eachSlowDisk},
	{Name: "send_large", Extra: true, Run: sendRows("send_large", sendBytes, 0)},
	{Name: "send_small", Extra: true, Run: sendRows("send_small", 0, sendFiles)},
}

// timeCommand runs a command with its standard output in a pipe, and returns the milliseconds until it has ended.
func timeCommand(command *exec.Cmd, stdout io.Writer) (float64, error) {
	var stderr bytes.Buffer
	command.Stdout = stdout
	command.Stderr = &stderr
	began := time.Now()
	if err := command.Run(); err != nil {
		const shown = 2000
		last := stderr.Bytes()[max(stderr.Len()-shown, 0):]
		return 0, fmt.Errorf("%s: %w: %s", filepath.Base(command.Path), err, last)
	}
	return milliseconds(time.Since(began)), nil
}

// timedRun does one side's work for a sample, checks the result, and returns the milliseconds that the work took.
type timedRun func(ctx context.Context, sample int) (float64, error)

// inTurns returns a row with the medians of Troupe and its peer. They take turns, so that a change in the machine's
// load affects both.
func inTurns(ctx context.Context, l *lab.Lab, name string, troupe, peer timedRun) ([]lab.Row, error) {
	ctx, cancel := context.WithTimeout(ctx, sampleLimit)
	defer cancel()
	var ours, theirs []float64
	for sample := range l.Size(3, 1) {
		our, err := troupe(ctx, sample)
		if err != nil {
			return nil, err
		}
		their, err := peer(ctx, sample)
		if err != nil {
			return nil, err
		}
		ours, theirs = append(ours, our), append(theirs, their)
	}
	return []lab.Row{column{name, "ms", median}.row(l, ours, theirs)}, nil
}

// configFlag names the cluster to a command.
func (t *troupe) configFlag() string {
	return "--config=" + filepath.Join(t.servers[0].Dir, "admin.yaml")
}
