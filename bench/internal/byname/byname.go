//go:build linux

// Package byname has the benchmarks of actors that are called by name, across processes. Most give the same work to
// Proto.Actor's own cluster. Package actornode is what runs in those processes.
package byname

import (
	"context"
	"fmt"
	"os/exec"
	"time"

	"github.com/troupe/troupe/bench/internal/actornode"
	"github.com/troupe/troupe/bench/internal/lab"
)

// Benchmarks are those of this package.
var Benchmarks = []lab.Benchmark{
	comparison{name: "actor_calls", kind: actornode.Echo, callers: 64, rounds: 300}.benchmark(),
	comparison{name: "actor_latency", kind: actornode.Echo, callers: 1, rounds: 20}.benchmark(),
	comparison{name: "actor_activations", kind: actornode.Echo, callers: 64, newActors: 50_000}.benchmark(),
	comparison{
		name: "actor_durable_calls", kind: actornode.Counter, callers: 1024, rounds: 200, adds: true,
	}.benchmark(),
	comparison{name: "actor_reads", kind: actornode.Counter, callers: 64, rounds: 200}.benchmark(),
	{Name: "actor_million", Aliases: millionRows, Run: million},
	{Name: "actor_failover", Run: failover},
}

// comparison is a benchmark that gives Troupe and its peer the same load.
type comparison struct {
	name, kind string
	callers    int
	// It times so many rounds over the identities that are active, or else one call to each of some new ones.
	rounds, newActors int
	adds              bool
}

func (c comparison) benchmark() lab.Benchmark { return lab.Benchmark{Name: c.name, Run: c.run} }

// run has the two take turns, each time with new processes, so that a change in the machine's load affects both.
func (c comparison) run(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	withPeer := true
	if _, err := exec.LookPath(redisProgram); err != nil && c.kind == actornode.Counter {
		l.Logf("  the peer is left out, since it needs Redis: %v", err)
		withPeer = false
	}
	var ours, theirs []float64
	for range l.Size(3, 1) {
		figure, err := c.sample(ctx, l, func(l *lab.Lab) (*pair, error) { return startTroupe(ctx, l) })
		if err != nil {
			return nil, fmt.Errorf("Troupe: %w", err) //nolint:staticcheck // It is a name.
		}
		ours = append(ours, figure)
		if withPeer {
			figure, err = c.sample(ctx, l, func(l *lab.Lab) (*pair, error) { return startStock(ctx, l, c.kind) })
			if err != nil {
				return nil, fmt.Errorf("the stock cluster: %w", err)
			}
			theirs = append(theirs, figure)
		}
	}
	unit := "/s"
	if c.callers == 1 {
		unit = "µs"
	}
	return []lab.Row{l.Row(c.name, unit, lab.Median, ours, theirs)}, nil
}

func (c comparison) sample(
	ctx context.Context, l *lab.Lab, start func(*lab.Lab) (*pair, error),
) (figure float64, err error) {
	err = l.InSublab(func(l *lab.Lab) error {
		p, err := start(l)
		if err != nil {
			return err
		}
		timing, err := c.measure(ctx, p)
		figure = perSecond(timing)
		if c.callers == 1 {
			figure = float64(timing.Median) / float64(time.Microsecond)
		}
		return err
	})
	return figure, err
}

// measure first makes some untimed calls, which open the connections and start the actors.
func (c comparison) measure(ctx context.Context, p *pair) (timing actornode.Timing, err error) {
	l := p.lab
	warmUp := actornode.Load{
		Kind: c.kind, Callers: c.callers, Identities: l.Size(1000, 100), Rounds: l.Size(10, 1), Adds: true,
	}
	if _, err := p.caller.run(warmUp); err != nil {
		return timing, err
	}
	load := warmUp
	load.Rounds, load.Adds, load.Count = l.Size(c.rounds, 3), c.adds, warmUp.Rounds
	if c.newActors > 0 {
		load.First, load.Identities, load.Rounds = warmUp.Identities, l.Size(c.newActors, 500), 1
	}
	timing, err = p.timed(c.name, load)
	if err != nil {
		return timing, err
	}
	if _, err := p.expectActors(load.First + load.Identities); err != nil || !c.adds {
		return timing, err
	}
	return timing, p.expectStored(ctx, readsAfter(load))
}

// readsAfter returns a load that reads what a load of additions has left.
func readsAfter(additions actornode.Load) actornode.Load {
	reads := additions
	reads.Adds, reads.Rounds, reads.Count = false, 1, additions.Count+additions.Rounds
	return reads
}

func perSecond(timing actornode.Timing) float64 { return float64(timing.Calls) / timing.Took.Seconds() }
