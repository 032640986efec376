package broker

//nolint:depguard // Order and wake-ups lie between the broker and its neighbours, so its tests use the real ones.
import (
	"time"

	"github.com/troupe/troupe/actors/arbiter"
	"github.com/troupe/troupe/actors/ballot"
	"github.com/troupe/troupe/actors/internal/rig"
	planning "github.com/troupe/troupe/actors/planner"
	"github.com/troupe/troupe/actors/reconciler"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/reconcile"
)

// fixture is a broker among its real neighbours. The tests play the nodes.
type fixture struct {
	*rig.Rig
	broker *broker
	asker  *rig.Probe
}

func newFixture(r *rig.Rig) *fixture {
	b, client := &fixture{Rig: r, asker: r.Probe("asker")}, r.Registry
	judge := r.Spawn("arbiter", func() kit.Actor { return arbiter.New(client, 16) })
	config := Config{
		Registry: client, Ballot: r.PID("ballot"), Arbiter: judge, Planners: 3,
		NewPlanner: func() kit.Actor { return planning.New(client.Handle, judge) },
	}
	pid := r.Spawn("broker", func() kit.Actor {
		b.broker = New(config).(*broker)
		return b.broker
	})
	r.Spawn("ballot", func() kit.Actor { return ballot.New(client, pid, nil, nil) })
	r.Spawn("services", func() kit.Actor {
		return reconciler.New(client, nil, reconcile.History{PerSlot: 2, PerService: 100}, false)
	})
	return b
}

// live counts the placed tasks of each service.
func (b *fixture) live(services ...uint64) []int {
	var counts []int
	for _, service := range services {
		counts = append(counts, len(b.Live(service)))
	}
	return counts
}

// runOrder ends the only placed task n times, and returns whose task it was each time.
func (b *fixture) runOrder(n int, services ...uint64) []uint64 {
	b.T.Helper()
	var order []uint64
	for range n {
		var tasks []*messages.Task
		for _, service := range services {
			tasks = append(tasks, b.Live(service)...)
		}
		rig.Equal(b.Rig, "placed tasks", len(tasks), 1)
		order = append(order, tasks[0].Service)
		b.Succeed(tasks[0])
	}
	return order
}

func (b *fixture) explain(question *plumbing.Explain) *plumbing.Explain {
	b.Send(b.asker.PID, b.PID("ballot"), question)
	return rig.One[*plumbing.Explain](b.Rig, b.asker)
}

func (b *fixture) queues() *messages.Queues {
	return b.explain(&plumbing.Explain{Queues: &messages.Queues{}}).Queues
}

// atRest expects nothing at all to happen in an hour.
func (b *fixture) atRest() {
	b.T.Helper()
	before := b.Deliveries
	b.Advance(time.Hour)
	rig.Equal(b.Rig, "deliveries at rest", b.Deliveries-before, 0)
}
