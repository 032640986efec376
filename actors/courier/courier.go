// Package courier is the caller's side of calls to actors by name. Package named has the overview.
//
//	courier.go  takes calls from any goroutine
//	calls.go    keeps each until it is answered, or its time is up
//	routes.go   follows where the actors of each service are
//	lane.go     sends the calls for one task in order, and sends them again when the task bounces them or moves
//	peer.go     keeps the connection to a node, and gathers calls into frames
package courier

import (
	"context"
	"iter"
	"sync"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	unavailable = messages.FailureCode_FAILURE_CODE_UNAVAILABLE
	unknown     = messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN

	reasonStopped = "this node has stopped"
)

// Courier implements [named.Courier]. Calls wait until its actor runs.
type Courier struct {
	dialer named.Dialer
	inbox  kit.Inbox[order]
}

// order is a new call, or the end of a caller's wait for one.
type order struct {
	call   *call
	cancel bool
}

// New returns a courier that reaches nodes through the dialer.
func New(dialer named.Dialer) *Courier { return &Courier{dialer: dialer} }

// Submit implements [named.Courier].
func (c *Courier) Submit(request named.Call, done func(named.Result)) {
	c.submit(&call{Call: request, done: done})
}

func (c *Courier) submit(next *call) {
	next.inDoubt = next.Repeat
	if failure := check(&next.Call); failure != nil {
		next.done(named.Result{Failure: failure})
	} else if !c.inbox.Put(order{call: next}) {
		next.done(next.givenUp(reasonStopped))
	}
}

func check(request *named.Call) *messages.Failure {
	if failure := named.CheckName("the name of an actor", request.Name); failure != nil {
		return failure
	}
	return named.CheckSize(request.Message)
}

// Do implements [named.Courier].
func (c *Courier) Do(ctx context.Context, request named.Call) named.Result {
	if deadline, has := ctx.Deadline(); has && request.Timeout == 0 {
		// The context ends first, so that the caller finds it ended.
		request.Timeout = time.Until(deadline) + time.Second //nolint:forbidigo // this is the caller's goroutine
	}
	wait := waits.Get().(*wait)
	defer waits.Put(wait)
	next := &call{Call: request, done: wait.done}
	if ctx.Err() != nil {
		next.inDoubt = next.Repeat
		return next.givenUp(ctx.Err().Error())
	}
	c.submit(next)
	select {
	case result := <-wait.results:
		return result
	case <-ctx.Done():
	}
	// Only the actor knows whether it has sent the call.
	c.inbox.Put(order{call: next, cancel: true})
	return <-wait.results
}

// wait brings a call's one result to its goroutine, and can then serve another.
type wait struct {
	results chan named.Result
	done    func(named.Result)
}

var waits = sync.Pool{New: func() any {
	results := make(chan named.Result, 1)
	return &wait{results: results, done: func(result named.Result) { results <- result }}
}}

// Close fails the calls that wait, and all later ones. Its actor must have stopped.
func (c *Courier) Close() {
	for _, left := range c.inbox.Close() {
		if !left.cancel {
			left.call.done(left.call.givenUp(reasonStopped))
		}
	}
}

// Actor returns a new incarnation of the courier's actor, which asks the uplink for routes.
func (c *Courier) Actor(uplink *actor.PID) kit.Actor {
	return &courier{
		Courier: c, uplink: uplink,
		calls: map[uint64]*call{}, services: map[serviceKey]*service{}, peers: map[peerKey]*peer{},
	}
}

type courier struct {
	*Courier
	c      *kit.Context
	uplink *actor.PID
	// id is new in each incarnation, so the numbers of its calls and its connections begin again.
	id                       uint64
	lastCall, lastConnection uint64

	// calls has those that are not over, by number. bytes is the size of their messages.
	calls     map[uint64]*call
	bytes     int
	deadlines deadlines
	services  map[serviceKey]*service
	peers     map[peerKey]*peer
	// unflushed has the peers whose frames have calls.
	unflushed []*peer
}

func (r *courier) Start(c *kit.Context) {
	r.c = c
	r.id = c.Random() | 1
	r.inbox.Serve(c, "calls", r.take)
}

func (r *courier) take(orders iter.Seq[order]) {
	now := r.c.Now()
	for next := range orders {
		if !next.cancel {
			r.add(next.call, now)
		} else if r.calls[next.call.number] == next.call {
			r.giveUp(next.call)
		}
	}
	r.flush()
}

func (r *courier) Receive(_ *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.ActorRoutes:
		r.applyRoutes(message)
	case *plumbing.Resend:
		r.watchAll()
	}
	r.flush()
}

func (r *courier) Stop(*kit.Context) {
	for _, open := range r.openCalls() {
		open.done(open.givenUp(reasonStopped))
	}
	r.closePeers()
}
