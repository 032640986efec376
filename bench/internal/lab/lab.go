// Package lab starts and measures the processes of a benchmark.
package lab

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"time"
)

// Lab is where one benchmark runs. Close ends everything that it has started.
type Lab struct {
	// Troupe and SimNodes are the programs, and Dir is an empty folder for their data and logs.
	Troupe, SimNodes, Dir string
	// Tiny shrinks the work to what shows that the benchmark still runs.
	Tiny bool
	// Profiles is a folder for the server's profiles, or empty for none.
	Profiles string
	Log      io.Writer

	processes []*Process
}

// Row is one figure. Peer is nil where there is none to compare with.
type Row struct {
	Name   string   `json:"name"`
	Unit   string   `json:"unit"`
	Troupe float64  `json:"troupe"`
	Peer   *float64 `json:"peer"`
}

// Benchmark is one measurement, which runs in a lab of its own. It checks that the work was done correctly before it
// returns any figure.
type Benchmark struct {
	Name string
	// Aliases are names of its rows by which it can also be chosen.
	Aliases []string
	// Extra keeps it out of a run that does not ask for it.
	Extra bool
	Run   func(context.Context, *Lab) ([]Row, error)
}

// Size returns the first number, or the second for a tiny run.
func (l *Lab) Size(full, tiny int) int {
	if l.Tiny {
		return tiny
	}
	return full
}

// Logf writes a line of progress.
func (l *Lab) Logf(format string, args ...any) { fmt.Fprintf(l.Log, format+"\n", args...) }

// Row logs the samples of Troupe and of its peer, which may have none, and picks a figure from each.
func (l *Lab) Row(name, unit string, pick func([]float64) float64, ours, theirs []float64) Row {
	if len(ours) > 1 {
		l.Logf("  samples in %s: Troupe %.1f, peer %.1f", unit, ours, theirs)
	}
	row := Row{Name: name, Unit: unit, Troupe: pick(ours)}
	if len(theirs) > 0 {
		row.Peer = new(pick(theirs))
	}
	return row
}

// Close kills the processes that still run, the last first, and deletes their data.
func (l *Lab) Close() error {
	for _, process := range slices.Backward(l.processes) {
		process.Kill()
	}
	l.processes = nil
	return os.RemoveAll(l.Dir)
}

// Until polls a condition until it holds or fails, or the context ends.
func Until(ctx context.Context, every time.Duration, what string, done func() (bool, error)) error {
	for {
		if yes, err := done(); err != nil {
			return fmt.Errorf("waiting for %s: %w", what, err)
		} else if yes {
			return nil
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("waiting for %s: %w", what, ctx.Err())
		case <-time.After(every):
		}
	}
}

// Median returns the middle one of some samples.
func Median[T cmp.Ordered](samples []T) T {
	return slices.Sorted(slices.Values(samples))[len(samples)/2]
}
