package reconciler

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

const (
	// A pass that creates more than largePass tasks waits for one of maxTurns.
	largePass, maxTurns = 256, 4
	// turnTime ends a turn whose pass was never stored, and turnWait a wait that was never answered.
	turnTime = time.Second
	turnWait = 2 * time.Minute
)

// turns keeps a thousand large services from queueing all their tasks at the registrar at once, where
// every placement and report would wait behind them. They go by priority.
type turns struct {
	handle   *registry.Handle
	taken    map[uint64]*kit.Pending
	line     scheduler.Queue[request]
	arrivals uint64
}

type request struct {
	turn   *plumbing.CreatePermit
	sender *actor.PID
}

func newTurns(handle *registry.Handle) turns {
	return turns{handle: handle, taken: make(map[uint64]*kit.Pending), line: scheduler.NewQueue[request]()}
}

func (t *turns) ask(c *kit.Context, turn *plumbing.CreatePermit) {
	snapshot := t.handle.Snapshot()
	t.arrivals++
	t.line.Push(scheduler.Rank{Priority: snapshot.Spec(snapshot.Service(turn.Service)).GetPriority(), Turn: t.arrivals}, request{turn, c.Sender()})
	t.give(c)
}

func (t *turns) give(c *kit.Context) {
	for t.line.Len() > 0 && len(t.taken) < maxTurns {
		next, _ := t.line.Pop()
		// A pass for a service that has changed since has been given up, or will be refused, and takes no turn.
		if service := next.turn.Service; t.handle.Snapshot().Service(service).GetGeneration() == next.turn.Generation {
			t.taken[service].Cancel()
			t.taken[service] = c.After(turnTime, func() { t.end(c, service) })
		}
		c.Send(next.sender, next.turn)
	}
}

func (t *turns) end(c *kit.Context, service uint64) {
	if deadline, held := t.taken[service]; held {
		deadline.Cancel()
		delete(t.taken, service)
		t.give(c)
	}
}
