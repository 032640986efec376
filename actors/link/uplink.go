package link

import (
	"context"
	"errors"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	uplinkHeartbeat = 500 * time.Millisecond
	// uplinkMisses is how many heartbeats may go unanswered. The agent's first link is the quicker to give up.
	uplinkMisses = 10
	// uplinkPatience is how long a node keeps its shards while this link is broken and its first one works.
	uplinkPatience = 10 * time.Second
	// maxUplinkCalls bounds the requests that wait for the link or for their answers.
	maxUplinkCalls = 8192
)

// UplinkConfig describes an agent's end of its actors link.
type UplinkConfig struct {
	Dialer Dialer
	// AgentEnd returns the end of the agent's first link, or nil if that has yet to start.
	AgentEnd func() *actor.PID
	// Courier gets ActorRoutes. It and Host, which may be nil, get Resend when what they asked may have been lost.
	Courier, Host *actor.PID
	// TokenID and TokenSecret are those of the token for the gateway, if there is one.
	TokenID     string
	TokenSecret []byte
}

// NewUplink returns an agent's end of its actors link. It passes WatchActors and requests to the leader, and answers
// each request exactly once. A request for the gateway comes in an Envelope. Its parent gets each LeaderFound.
//
// It dials at the first need, and from then on whichever leader has admitted the agent. It keeps its link when the
// agent's first one ends, so that shards can store their state while the agent stops.
func NewUplink(config UplinkConfig) kit.Actor { return &uplink{UplinkConfig: config} }

type uplink struct {
	UplinkConfig
	// leader is nil while the agent has none.
	leader *plumbing.LeaderFound
	needed bool
	// flow is set from the dial on, and up from the Welcome.
	flow *flow
	up   bool
	// timer is the dial, the pause before one, or the next heartbeat.
	timer                *kit.Pending
	unanswered, failures int
	// problem is why the last link has ended.
	problem error
	// broken runs from the end of a link that worked. If none works again in time, down is set.
	broken *kit.Pending
	down   bool
	// hostMissed is set once a request has failed for want of the link.
	hostMissed bool

	// calls has the requests that have not been answered, by number. They have all been sent if the link is up.
	calls    btree.Map[uint64, *uplinkCall]
	lastCall uint64
	// subscribers has the number of each subscriber's call.
	subscribers map[string]uint64
}

type uplinkCall struct {
	frame  *plumbing.ActorsFrame
	sender *actor.PID
	// timer ends the wait for the link. In a subscription it is later the wait for the subscriber.
	timer *kit.Pending
}

func (u *uplink) Start(c *kit.Context) {
	u.subscribers = make(map[string]uint64)
	u.problem = errors.New("none has admitted it")
	for _, pid := range []*actor.PID{u.AgentEnd(), u.Courier, u.Host} {
		c.Send(pid, &plumbing.Resend{})
	}
}

func (u *uplink) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.LeaderFound:
		u.follow(c, message)
	case *plumbing.Disconnect:
		u.leader = nil
		u.setDown(c, false)
	case *plumbing.WatchActors:
		u.watch(c, message)
	case *plumbing.Envelope:
		u.askGateway(c, message.Message)
	case *actor.Terminated:
		u.unsubscribe(c, message.Who)
	case *actor.DeadLetterResponse:
	default:
		u.request(c, message)
	}
}

func (u *uplink) Stop(c *kit.Context) {
	u.disconnect(c, errors.New("the agent is stopping"))
	u.failAll(c, u.noLeader())
}

func (u *uplink) follow(c *kit.Context, leader *plumbing.LeaderFound) {
	if leader == u.leader {
		return
	}
	c.Send(c.Parent(), leader)
	u.disconnect(c, errors.New("the leader has changed"))
	u.leader, u.failures = leader, 0
	u.setDown(c, false)
	if leader.Outdated {
		u.failAll(c, errOutdated())
	}
	u.dial(c)
}

func errOutdated() *messages.Failure {
	return messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT,
		"the leader is of an older version, which serves neither actors by name nor an agent's requests: "+
			"upgrade the servers")
}

func (u *uplink) noLeader() *messages.Failure {
	return messages.Failf(unavailable, "this node has no link to a leader: %v", u.problem)
}

// watch drops a watch while the link is down, since the courier is then sent Resend.
func (u *uplink) watch(c *kit.Context, watch *plumbing.WatchActors) {
	switch {
	case u.up:
		u.send(c, &plumbing.ActorsFrame{Kind: &plumbing.ActorsFrame_Watch{Watch: watch}})
	case watch.Cancel:
	case u.leader.GetOutdated():
		ended := &plumbing.ActorRoutes{Namespace: watch.Namespace, Service: watch.Service, Failure: errOutdated()}
		c.Send(u.Courier, ended)
	default:
		u.need(c)
	}
}

// request passes on the message in hand, and returns the number of its call, or zero if it was refused.
func (u *uplink) request(c *kit.Context, request proto.Message) uint64 {
	u.lastCall++
	number := u.lastCall
	call := &uplinkCall{frame: &plumbing.ActorsFrame{Call: number}, sender: c.Sender()}
	switch {
	case !u.up && u.leader.GetOutdated():
		c.Respond(errOutdated())
		return 0
	case u.calls.Len() >= maxUplinkCalls:
		c.Respond(messages.Failf(overloaded, "this node has %d requests to the leader under way", maxUplinkCalls))
		return 0
	case !pack(call.frame, request):
		c.Respond(messages.Failf(invalid, "this %T cannot be encoded", request))
		return 0
	}
	u.calls.Set(number, call)
	if u.up {
		u.dispatch(c, call)
		return number
	}
	call.timer = c.After(holdTime, func() {
		u.hostMissed = true
		u.answer(c, number, u.noLeader())
	})
	u.need(c)
	return number
}

func (u *uplink) dispatch(c *kit.Context, call *uplinkCall) {
	call.timer.Cancel()
	u.send(c, call.frame)
	call.frame = nil
}

func (u *uplink) send(c *kit.Context, frame *plumbing.ActorsFrame) {
	u.flow.send(c, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Actors{Actors: frame}})
}

// answer ends a call, if it has not ended.
func (u *uplink) answer(c *kit.Context, number uint64, answer proto.Message) {
	if call := u.forget(number); call != nil {
		c.Send(call.sender, answer)
	}
}

func (u *uplink) forget(number uint64) *uplinkCall {
	call, found := u.calls.Delete(number)
	if !found {
		return nil
	}
	call.timer.Cancel()
	if len(u.subscribers) > 0 && u.subscribers[keyOf(call.sender)] == number {
		delete(u.subscribers, keyOf(call.sender))
	}
	return call
}

func (u *uplink) failAll(c *kit.Context, failure *messages.Failure) {
	for _, number := range u.calls.Keys() {
		u.hostMissed = true
		u.answer(c, number, failure)
	}
}

func (u *uplink) need(c *kit.Context) {
	u.needed = true
	if !u.timer.Waiting() {
		u.dial(c)
	}
}

func (u *uplink) dial(c *kit.Context) {
	leader := u.leader
	if !u.needed || leader == nil || leader.Outdated {
		return
	}
	dial := func(ctx context.Context) (Conn, error) { return dialUnlessCancelled(ctx, u.Dialer, leader.Address) }
	u.timer = kit.Go(c, "dial "+leader.Address, dialTimeout, dial, func(conn Conn, err error) {
		if err != nil {
			u.drop(c, err)
			return
		}
		own := &flow{conn: conn, bulk: true, onRead: func() { u.unanswered = 0 }}
		u.flow, u.unanswered = own, 0
		hello := proto.CloneOf(leader.Hello)
		hello.TokenId, hello.TokenSecret = u.TokenID, u.TokenSecret
		own.sendFirst(c, own.wrapped(hello))
		u.timer = c.After(uplinkHeartbeat, func() { u.heartbeat(c) })
		current := func() bool { return u.flow == own }
		receive(c, own, current, func(f *plumbing.ServerFrame) { u.handle(c, f) }, func(err error) { u.drop(c, err) })
	})
}

func (u *uplink) heartbeat(c *kit.Context) {
	u.unanswered++
	if u.unanswered > uplinkMisses {
		u.drop(c, errors.New("the leader has gone silent"))
		return
	}
	if u.up {
		u.flow.sendFirst(c, u.flow.wrapped(&plumbing.Heartbeat{}))
	}
	if u.unanswered > 1 {
		c.Send(u.AgentEnd(), &plumbing.LeaderSilent{})
	}
	u.timer = c.After(uplinkHeartbeat, func() { u.heartbeat(c) })
}

func (u *uplink) handle(c *kit.Context, frame *plumbing.ServerFrame) {
	switch kind := frame.Kind.(type) {
	case *plumbing.ServerFrame_Welcome:
		u.onWelcome(c, kind.Welcome)
	case *plumbing.ServerFrame_Refused:
		u.drop(c, kind.Refused)
	case *plumbing.ServerFrame_Heartbeat:
		u.failures = 0
		u.setDown(c, false)
	case *plumbing.ServerFrame_Actors:
		switch answer := unpack(kind.Actors).(type) {
		case *plumbing.ActorRoutes:
			c.Send(u.Courier, answer)
		case *messages.Notification:
			u.notify(c, kind.Actors.Call, answer)
		case nil:
			u.answer(c, kind.Actors.Call, messages.Failf(outcomeUnknown, "the leader's answer is of a newer version"))
		default:
			u.answer(c, kind.Actors.Call, answer)
		}
	}
}

func (u *uplink) onWelcome(c *kit.Context, welcome *plumbing.Welcome) {
	if u.up {
		return
	}
	u.up = true
	u.flow.agree(welcome.Protocol)
	for _, call := range u.calls.Values() {
		u.dispatch(c, call)
	}
	c.Send(u.Courier, &plumbing.Resend{})
	if u.hostMissed {
		c.Send(u.Host, &plumbing.Resend{})
	}
	u.hostMissed = false
}

func (u *uplink) drop(c *kit.Context, reason error) {
	c.Log().Debug("the actors link has ended", "reason", reason)
	u.disconnect(c, reason)
	u.problem = reason
	u.timer = c.After(dialBackoff.Delay(u.failures, c.Random()), func() { u.dial(c) })
	u.failures++
	if u.leader != nil && !u.down && !u.broken.Waiting() {
		u.broken = c.After(uplinkPatience, func() {
			c.Log().Warn("this node cannot open its actors link, and gives up its shards", "reason", u.problem)
			u.setDown(c, true)
		})
	}
}

// setDown has the heartbeats of the agent's first link tell the leader.
func (u *uplink) setDown(c *kit.Context, down bool) {
	u.broken.Cancel()
	if u.down != down {
		u.down = down
		c.Send(u.AgentEnd(), &plumbing.ActorsLinkState{Down: down})
	}
}

func (u *uplink) disconnect(c *kit.Context, reason error) {
	u.timer.Cancel()
	if u.flow != nil {
		u.flow.close()
	}
	if u.up {
		u.problem = reason
		u.failAll(c, messages.Failf(outcomeUnknown, "lost the link to the leader: %v", reason))
	}
	u.flow, u.up = nil, false
}
