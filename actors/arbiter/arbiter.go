// Package arbiter decides which of the planners' plans hold.
//
// Plans queue by priority, and then in order of arrival. Each is judged against committed state and
// the plans in flight, while those are being stored. What holds goes to the registrar, and the planner
// hears what did not, with a version that shows why.
package arbiter

import (
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/scheduler"
	"github.com/troupe/troupe/scheduler/place"
)

const maxQueued = 1024

// New returns an arbiter that has up to depth plans in flight.
func New(registry registrar.Client, depth int) kit.Actor {
	return &arbiter{registry: registry, depth: depth, queue: scheduler.NewQueue[*submission]()}
}

type arbiter struct {
	registry registrar.Client
	depth    int

	queue    scheduler.Queue[*submission]
	arrivals uint64
	// judged holds the plans that have been judged and not yet answered. They are answered in this order. So a plan
	// that lost its room to one in flight is refused only once that is stored, and its planner can see why.
	judged   []*submission
	inFlight place.InFlight

	totals messages.Queues
	waited time.Duration
}

type submission struct {
	plan    *plumbing.Plan
	sender  *actor.PID
	arrived time.Time
	outcome *plumbing.Outcome
	storing bool
}

func (*arbiter) Start(*kit.Context) {}

func (a *arbiter) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Plan:
		if a.queue.Len() >= maxQueued {
			c.Respond(failed(messages.FailureCode_FAILURE_CODE_OVERLOADED, "the plan queue is full"))
			return
		}
		a.arrivals++
		rank := scheduler.Rank{Priority: message.Priority, Sequence: a.arrivals}
		a.queue.Push(rank, &submission{plan: message, sender: c.Sender(), arrived: c.Now()})
		a.advance(c)
	case *plumbing.Explain:
		c.Respond(a.explain(message))
	}
}

// Stop fails every plan that is not answered yet. The arbiter exists only on the leader.
func (a *arbiter) Stop(c *kit.Context) {
	for _, s := range a.judged {
		const unknown = messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN
		c.Send(s.sender, failed(unknown, "the arbiter stopped while the plan was in flight"))
	}
	for _, s := range a.queue.All() {
		c.Send(s.sender, failed(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "the plan queue was flushed"))
	}
}

func failed(code messages.FailureCode, message string) *plumbing.Outcome {
	return &plumbing.Outcome{Failure: &messages.Failure{Code: code, Message: message}}
}

func (a *arbiter) advance(c *kit.Context) {
	for {
		for len(a.judged) > 0 && !a.judged[0].storing {
			a.answer(c, a.judged[0])
			a.judged = slices.Delete(a.judged, 0, 1)
		}
		if len(a.judged) >= a.depth {
			return
		}
		next, ok := a.queue.Pop()
		if !ok {
			return
		}
		a.judge(c, next)
	}
}

func (a *arbiter) judge(c *kit.Context, s *submission) {
	a.totals.PlansJudged++
	if len(a.judged) > 0 {
		a.totals.PlansPipelined++
	}
	a.waited += c.Now().Sub(s.arrived)
	a.judged = append(a.judged, s)

	accepted, refusals := place.Judge(a.registry.Snapshot(), &a.inFlight, s.plan)
	s.outcome = &plumbing.Outcome{Refusals: refusals}
	if accepted == nil {
		if s.plan.AllAtOnce && len(refusals) > 0 {
			s.outcome.Failure = refusals[0].Failure
		}
		return
	}
	s.storing = true
	op := &plumbing.Operation{Kind: &plumbing.Operation_Place{Place: accepted}}
	a.registry.Submit(c, op, func(stored *plumbing.Outcome) {
		a.inFlight.Drop(accepted)
		s.storing = false
		s.outcome.Failure = stored.Failure
		s.outcome.Refusals = append(s.outcome.Refusals, stored.Refusals...)
		a.advance(c)
	})
}

func (a *arbiter) answer(c *kit.Context, s *submission) {
	refused := len(s.outcome.Refusals)
	all := len(s.plan.Placements) + len(s.plan.Moves)
	if s.outcome.Failure != nil {
		refused = all
	}
	a.totals.PlacementsRefused += uint64(refused)
	a.totals.PlacementsCommitted += uint64(all - refused)
	s.outcome.Version = a.registry.Snapshot().Version()
	c.Send(s.sender, s.outcome)
}

func (a *arbiter) explain(question *plumbing.Explain) *plumbing.Explain {
	if question.Queues == nil {
		return question
	}
	queues := proto.CloneOf(question.Queues)
	proto.Merge(queues, &a.totals)
	queues.PlansQueued = uint64(a.queue.Len())
	queues.PlansInFlight = uint64(len(a.judged))
	queues.PlanWait = durationpb.New(a.waited)
	return &plumbing.Explain{Explanations: question.Explanations, Queues: queues}
}
