package reconciler

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

const (
	// A pass that creates more than largePass tasks waits for one of maxTurns.
	largePass, maxTurns = 256, 4
	// turnTime ends a turn whose pass was never stored, and turnWait a wait that was never answered.
	turnTime = time.Second
	turnWait = 2 * time.Minute
)

// turns keeps a thousand large services from queueing all their tasks at the registrar at once, where
// every placement and report would wait behind them.
type turns struct {
	taken map[uint64]*kit.Pending
	line  []request
}

type request struct {
	turn   *messages.Turn
	sender *actor.PID
}

func (t *turns) ask(c *kit.Context, turn *messages.Turn) {
	t.line = append(t.line, request{turn, c.Sender()})
	t.give(c)
}

func (t *turns) give(c *kit.Context) {
	if t.taken == nil {
		t.taken = make(map[uint64]*kit.Pending)
	}
	for ; len(t.line) > 0 && len(t.taken) < maxTurns; t.line = t.line[1:] {
		service := t.line[0].turn.Service
		t.taken[service].Cancel()
		t.taken[service] = c.After(turnTime, func() { t.end(c, service) })
		c.Send(t.line[0].sender, t.line[0].turn)
	}
}

func (t *turns) end(c *kit.Context, service uint64) {
	if deadline, held := t.taken[service]; held {
		deadline.Cancel()
		delete(t.taken, service)
		t.give(c)
	}
}
