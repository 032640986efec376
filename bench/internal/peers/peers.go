//go:build linux

// Package peers has the benchmarks that run real tasks, and those that give Troupe and a peer the same work.
package peers

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/bench/internal/nomad"
	"github.com/troupe/troupe/bench/internal/scale"
)

// sampleLimit is far more than one cluster needs for its part of a benchmark.
const sampleLimit = 5 * time.Minute

// cluster is what the benchmarks need of Troupe and of Nomad.
type cluster interface {
	Program() string
	// StartServers returns the first of them, once they all serve and vote.
	StartServers(ctx context.Context, count int) (*lab.Process, error)
	// StartAgent does not wait.
	StartAgent(ctx context.Context, program string) error
	AgentReady(context.Context) (bool, error)
	// Connect returns a client that shares no connection with another.
	Connect() (lab.Submit, error)
	// Leader returns the leader's process, for the caller to kill.
	Leader(context.Context) (*lab.Process, error)
	// Stored counts the services and jobs.
	Stored(context.Context) (int, error)
	Tasks(ctx context.Context, name string) (running, succeeded int, err error)
}

// suite holds the path of Nomad's binary, which is empty if there is none.
type suite struct{ nomad string }

// Benchmarks returns those of this package. With the path of Nomad, the process must be isolated.
func Benchmarks(nomad string) []lab.Benchmark {
	s := suite{nomad}
	return append([]lab.Benchmark{
		{Name: "placement", Run: s.placement},
		{Name: "short_tasks", Run: shortTasks},
		s.compared(startLatency, 1, column{"start_latency", "ms", median}),
		s.compared(restart, 1, column{"restart", "ms", median}),
		s.compared(submissions, 3, column{"submissions", "/s", median}),
		// Now and then Nomad's start stalls for several seconds, often enough to reach a median.
		s.compared(coldStart, 5, column{"cold_start", "ms", slices.Min[[]float64]}),
		s.compared(failover, 7, column{"failover", "ms", median}),
		s.compared(taskMemory, 1, column{"task_memory", "KiB", median}),
		s.compared(idleMemory, 1, column{"idle_memory", "MiB", median}, column{"idle_memory_agent", "MiB", median}),
		{Name: "forwarder", Run: forwarder},
		{Name: "slow_disk", Extra: true, Run: slowDisk},
		{Name: "noisy_neighbour", Extra: true, Run: noisyNeighbour},
		{Name: "agent_churn", Extra: true, Run: agentChurn},
	}, commandBenchmarks...)
}

// sampler takes one sample from a cluster that has no process yet. It returns a figure for each column of its
// benchmark.
type sampler func(context.Context, *lab.Lab, cluster) ([]float64, error)

// column describes one row of the results, and how its figure is computed from the samples.
type column struct {
	name, unit string
	pick       func([]float64) float64
}

// compared returns a benchmark that takes several samples. Troupe and Nomad take turns, so that a change in the
// machine's load affects both.
func (s suite) compared(measure sampler, repeats int, columns ...column) lab.Benchmark {
	var others []string
	for _, column := range columns[1:] {
		others = append(others, column.name)
	}
	return lab.Benchmark{Name: columns[0].name, Aliases: others,
		Run: func(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
			ours, theirs := make([][]float64, len(columns)), make([][]float64, len(columns))
			side := func(name string, samples [][]float64, open func(*lab.Lab) cluster) error {
				return within(ctx, l, name, func(ctx context.Context, l *lab.Lab) error {
					figures, err := measure(ctx, l, open(l))
					for i, figure := range figures {
						samples[i] = append(samples[i], figure)
					}
					return err
				})
			}
			for range l.Size(repeats, 1) {
				err := side("Troupe", ours, func(l *lab.Lab) cluster { return &troupe{lab: l} })
				if err == nil && s.nomad != "" {
					err = side("Nomad", theirs, func(l *lab.Lab) cluster { return nomad.New(l, s.nomad) })
				}
				if err != nil {
					return nil, err
				}
			}
			rows := make([]lab.Row, len(columns))
			for i, column := range columns {
				rows[i] = column.row(l, ours[i], theirs[i])
			}
			return rows, nil
		}}
}

// within does one side's work in a lab of its own, which is gone before the other side begins.
func within(ctx context.Context, l *lab.Lab, side string, work func(context.Context, *lab.Lab) error) error {
	ctx, cancel := context.WithTimeout(ctx, sampleLimit)
	defer cancel()
	if err := l.InSublab(func(l *lab.Lab) error { return work(ctx, l) }); err != nil {
		return fmt.Errorf("%s: %w", side, err)
	}
	return nil
}

func (c column) row(l *lab.Lab, ours, theirs []float64) lab.Row {
	return l.Row(c.name, c.unit, c.pick, ours, theirs)
}

func (s suite) placement(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	var ours, theirs []float64
	for range l.Size(3, 1) {
		err := within(ctx, l, "Troupe", func(ctx context.Context, l *lab.Lab) error {
			rate, err := scale.Placement(ctx, l)
			ours = append(ours, rate)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	// Nomad's run is long enough to need no repeat.
	if s.nomad != "" {
		err := within(ctx, l, "Nomad", func(ctx context.Context, l *lab.Lab) error {
			rate, err := nomad.Placement(ctx, l, s.nomad, l.Size(1000, 20), l.Size(100, 5), l.Size(100, 10))
			theirs = append(theirs, rate)
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return []lab.Row{column{"placement", "/s", median}.row(l, ours, theirs)}, nil
}

var median = lab.Median[float64]

func milliseconds(took time.Duration) float64 { return float64(took) / float64(time.Millisecond) }
