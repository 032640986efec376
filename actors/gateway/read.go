package gateway

import (
	"cmp"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	maxWatch       = 10 * time.Second
	explainTimeout = 2 * time.Second
	// maxWaiting bounds the requests that wait for a change or for output.
	maxWaiting = 8192
)

// read gives the reader a snapshot. Unless stale is set, it has every write that was acknowledged before the call.
func (g *gateway) read(c call, stale bool, reader func(*registry.Snapshot)) {
	if stale {
		reader(g.Registry.Snapshot())
		return
	}
	g.submit(c, &plumbing.Operation{}, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			const format = "the server cannot confirm that it is up to date: %v"
			c.answer(messages.Failf(unavailable, format, outcome.Failure))
			return
		}
		reader(g.Registry.Snapshot())
	})
}

// fromSnapshot makes the handler of a read that is a quick function of a snapshot. It heeds the request's field stale.
func fromSnapshot[R proto.Message](respond func(*registry.Snapshot, R) proto.Message) func(*gateway, call, R) {
	return func(g *gateway, c call, request R) {
		asked, canBeStale := any(request).(interface{ GetStale() bool })
		stale := canBeStale && asked.GetStale()
		g.read(c, stale, func(snapshot *registry.Snapshot) { c.answer(respond(snapshot, request)) })
	}
}

// readAfter is read for a request with a watch. It first waits until the registry is past the watch's version.
func (g *gateway) readAfter(c call, watch *messages.Watch, stale bool, reader func(*registry.Snapshot)) {
	changed := func(snapshot *registry.Snapshot) bool { return watch == nil || snapshot.Version() > watch.AfterVersion }
	g.await(c, watch.GetTimeout().AsDuration(), changed, func() { g.read(c, stale, reader) })
}

// startWaiting counts a call as waiting instead of active until it is resumed, so that watchers do not crowd out
// other requests. If too many are waiting it answers the call, and returns nil.
func (g *gateway) startWaiting(c call) (resume func()) {
	if g.waiting >= maxWaiting {
		c.answer(messages.Failf(overloaded, "the server has %d requests that wait for changes or output", maxWaiting))
		return nil
	}
	g.active--
	g.waiting++
	return func() {
		g.active++
		g.waiting--
	}
}

type watch struct {
	until    func(*registry.Snapshot) bool
	then     func()
	deadline *kit.Pending
}

// await runs the function then once the condition holds or the time is up.
func (g *gateway) await(c call, limit time.Duration, until func(*registry.Snapshot) bool, then func()) {
	if until(g.Registry.Snapshot()) {
		then()
		return
	}
	resume := g.startWaiting(c)
	if resume == nil {
		return
	}
	answer := func() {
		resume()
		then()
	}
	if limit <= 0 || limit > maxWatch {
		limit = maxWatch
	}
	g.lastKey++
	id := g.lastKey
	g.watches.Set(id, &watch{until, answer, c.After(limit, func() {
		g.watches.Delete(id)
		answer()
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
func (g *gateway) explain(c call, services []*registry.ServiceView, then func(map[uint64]*plumbing.Explanation)) {
	question := &plumbing.Explain{}
	for _, service := range services {
		if service.All.Unplaced > service.All.HeldUnplaced {
			question.Explanations = append(question.Explanations, &plumbing.Explanation{Service: service.Id})
		}
	}
	if len(question.Explanations) == 0 {
		then(nil)
		return
	}
	g.askBallot(c, question, func(answer *plumbing.Explain, _ error) {
		explanations := make(map[uint64]*plumbing.Explanation)
		for _, explanation := range answer.GetExplanations() {
			explanations[explanation.Service] = explanation
		}
		then(explanations)
	})
}

// askBallot asks the leader's ballot, which passes the question on to the broker and the arbiter.
func (g *gateway) askBallot(c call, question *plumbing.Explain, done func(*plumbing.Explain, error)) {
	kit.Ask(c.Context, g.leaderActor(g.Ballot), question, explainTimeout, done)
}

// relayExplain answers a follower's question about the reasons that only the leader's actors know.
func (g *gateway) relayExplain(c call, question *plumbing.Explain) {
	g.ask(c, g.Ballot, question, c.answer)
}

func (g *gateway) getQueues(c call, _ *messages.GetQueuesRequest) {
	g.askBallot(c, &plumbing.Explain{Queues: &messages.Queues{}}, func(answer *plumbing.Explain, err error) {
		if err != nil {
			c.answer(messages.Failf(unavailable, "the leader's queues: %v", err))
			return
		}
		c.answer(&messages.GetQueuesResponse{Queues: answer.Queues})
	})
}

// A page token says where the next page begins. That place need not exist any more, so only its form is checked.

const nodeTokenPrefix = "node:"

func badPageToken() *messages.Failure {
	return messages.Failf(invalid, "the page token is not one that this server gave for this listing: "+
		"pass the last response's next_page_token, or none")
}

// pageSize returns the size that a request asks for, within the largest. Zero asks for the largest.
func pageSize(asked, largest uint32) int { return int(min(cmp.Or(asked, largest), largest)) }

// checkPosition refuses what positionOf could not have given for the listing.
func checkPosition(position, namespace string, all bool) *messages.Failure {
	from, name, _ := strings.Cut(position, "/")
	inScope := all || from == cmp.Or(namespace, messages.DefaultNamespace)
	if position != "" && (!inScope || validate.Name(from) != nil || validate.Name(name) != nil) {
		return badPageToken()
	}
	return nil
}

// firstNode returns the name at which a page of nodes begins.
func firstNode(token string) (string, *messages.Failure) {
	name, prefixed := strings.CutPrefix(token, nodeTokenPrefix)
	if token != "" && (!prefixed || validate.Name(name) != nil) {
		return "", badPageToken()
	}
	return name, nil
}
