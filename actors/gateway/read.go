package gateway

import (
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	maxWatch       = 10 * time.Second
	explainTimeout = 2 * time.Second
)

// read gives the reader a snapshot with every write that was acknowledged before the call began.
func (g *gateway) read(c call, stale bool, reader func(*registry.Snapshot)) {
	if stale {
		reader(g.Registry.Snapshot())
		return
	}
	g.submit(c, &messages.Operation{}, func(outcome *messages.Outcome) {
		if outcome.Failure != nil {
			c.answer(messages.Failf(unavailable, "the server cannot confirm that it is up to date: %v", outcome.Failure))
			return
		}
		reader(g.Registry.Snapshot())
	})
}

type watch struct {
	until    func(*registry.Snapshot) bool
	then     func()
	deadline *kit.Pending
}

// await calls then once the condition holds or the time is up.
func (g *gateway) await(c call, limit time.Duration, until func(*registry.Snapshot) bool, then func()) {
	if until(g.Registry.Snapshot()) {
		then()
		return
	}
	if limit <= 0 || limit > maxWatch {
		limit = maxWatch
	}
	g.arrivals++
	id := g.arrivals
	g.watches.Set(id, &watch{until, then, c.After(limit, func() {
		g.watches.Delete(id)
		then()
	})})
}

func (g *gateway) checkWatches() {
	if g.watches.Len() == 0 {
		return
	}
	snapshot := g.Registry.Snapshot()
	ids, watches := g.watches.KeyValues()
	for i, w := range watches {
		if w.until(snapshot) {
			g.watches.Delete(ids[i])
			w.deadline.Cancel()
			w.then()
		}
	}
}

// explain gets the reasons that are not in the registry, for the services that have unplaced tasks.
// If the actors that know them do not answer, the rest of the read is still worth having.
func (g *gateway) explain(c call, services []*registry.Standing, then func(map[uint64]*messages.Explanation)) {
	question := &messages.Explain{}
	for _, service := range services {
		if service.All.Unplaced > service.All.Held {
			question.Explanations = append(question.Explanations, &messages.Explanation{Service: service.Id})
		}
	}
	if len(question.Explanations) == 0 {
		then(nil)
		return
	}
	kit.Ask(c.Context, g.leaders(g.Ballot), question, explainTimeout, func(answer *messages.Explain, _ error) {
		explanations := make(map[uint64]*messages.Explanation)
		for _, explanation := range answer.GetExplanations() {
			explanations[explanation.Service] = explanation
		}
		then(explanations)
	})
}

func (g *gateway) getQueues(c call) {
	kit.Ask(c.Context, g.leaders(g.Ballot), &messages.Explain{Queues: &messages.Queues{}}, explainTimeout, func(answer *messages.Explain, err error) {
		if err != nil {
			c.answer(messages.Failf(unavailable, "the leader's queues: %v", err))
			return
		}
		c.answer(&messages.GetQueuesResponse{Queues: answer.Queues})
	})
}
