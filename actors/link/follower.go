package link

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
)

const (
	followerHeartbeat = time.Second
	// holdTime is how long a request waits for there to be a leader. It outlasts an election.
	holdTime = 1500 * time.Millisecond
	// callTimeout outlasts the leader's own deadlines.
	callTimeout = 35 * time.Second
	noLeader    = "no quorum: this server can reach no leader"
)

var followBackoff = backoff.Policy{First: 10 * time.Millisecond, Cap: 250 * time.Millisecond}

// NewFollowerEnd returns a follower's end of its link. It passes each request that it is sent to the leader's
// gateway, and the answer back. The leader is whichever server the replica says last took the lead.
// Its parent is sent Directory whenever that link comes up or goes down, with the leader or without.
func NewFollowerEnd(replica registrar.Client, dialer Dialer, self string) kit.Actor {
	return &followerEnd{replica: replica, dialer: dialer, self: self}
}

type followerEnd struct {
	replica registrar.Client
	dialer  Dialer
	self    string
	// bulk is a child that has a link of its own, for the requests that carry output. isBulk is set in that child.
	bulk   *actor.PID
	isBulk bool

	// target is the leader that is being dialled or is connected.
	target leaderAddress
	conn   Conn
	// up is set once the other end has answered, which only a leader does.
	up         bool
	timer      *kit.Pending
	unanswered int
	failures   int
	outage     outage

	// held has the requests that wait for the link to come up, and sent has the others by their call numbers.
	held  []*forwarded
	sent  btree.Map[uint64, *forwarded]
	calls uint64
}

type leaderAddress struct{ key, address string }

// forwarded is a request that waits for the leader, or for its answer.
type forwarded struct {
	frame    *plumbing.FollowerFrame
	sender   *actor.PID
	deadline *kit.Pending
}

func (f *followerEnd) Start(c *kit.Context) { f.Receive(c, &plumbing.Resend{}) }

func (f *followerEnd) Receive(c *kit.Context, message proto.Message) {
	switch message.(type) {
	case *plumbing.Resend:
		c.SendAs(c.Self(), f.replica.PID, &plumbing.Subscribe{})
		f.followLeader(c)
		if f.bulk != nil {
			c.Send(f.bulk, message)
		}
	case *plumbing.Changes:
		f.followLeader(c)
	case *actor.DeadLetterResponse:
	default:
		if !f.isBulk && carriesOutput(message) {
			c.SendAs(c.Sender(), f.bulkEnd(c), message)
		} else {
			f.forward(c, message)
		}
	}
}

func carriesOutput(message proto.Message) bool {
	switch request, _ := plumbing.OpenEnvelope(message); request.(type) {
	case *messages.ReadOutputRequest, *plumbing.ReadLogsRequest, *messages.StepExecRequest:
		return true
	}
	return false
}

// bulkEnd starts the child at the first need. Servers are few, so its link then stays.
func (f *followerEnd) bulkEnd(c *kit.Context) *actor.PID {
	if f.bulk == nil {
		replica, dialer, self := f.replica, f.dialer, f.self
		f.bulk = c.Spawn("bulk", func() kit.Actor {
			return &followerEnd{replica: replica, dialer: dialer, self: self, isBulk: true}
		})
	}
	return f.bulk
}

func (f *followerEnd) Stop(c *kit.Context) {
	f.disconnect(c, errors.New("this server no longer follows"))
	for _, call := range f.held {
		c.Send(call.sender, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "the leader is changing"))
	}
}

// followLeader dials a new leader as soon as the registry names it, without waiting for the last to fall silent.
func (f *followerEnd) followLeader(c *kit.Context) {
	var target leaderAddress
	snapshot := f.replica.Snapshot()
	if snapshot != nil && snapshot.Leader().GetKey() != f.self {
		target = leaderAddress{snapshot.Leader().GetKey(), snapshot.Leader().GetAddress()}
	}
	if target != f.target || f.timer == nil && f.conn == nil {
		f.target = target
		f.failures = 0
		f.disconnect(c, errors.New("the leader has changed"))
		f.dial(c)
	}
}

func (f *followerEnd) dial(c *kit.Context) {
	address := f.target.address
	if address == "" || f.dialer == nil {
		return
	}
	dial := func(ctx context.Context) (Conn, error) { return f.dialer.Dial(ctx, address) }
	f.timer = kit.Go(c, "dial", dialTimeout, dial, func(conn Conn, err error) {
		if err != nil {
			f.drop(c, err)
			return
		}
		f.conn = conn
		f.unanswered = 0
		f.heartbeat(c)
		listen(c, conn, func() bool { return f.conn == conn }, func(frame *plumbing.LeaderFrame, _ int) error {
			f.handle(c, frame)
			return nil
		}, func(err error) { f.drop(c, err) })
	})
}

func (f *followerEnd) heartbeat(c *kit.Context) {
	f.unanswered++
	if f.unanswered > missedHeartbeats {
		f.drop(c, errors.New("the leader has gone silent"))
		return
	}
	send(c, f.conn, &plumbing.FollowerFrame{Kind: &plumbing.FollowerFrame_Heartbeat{Heartbeat: &plumbing.Heartbeat{}}})
	f.timer = c.After(followerHeartbeat, func() { f.heartbeat(c) })
}

func (f *followerEnd) handle(c *kit.Context, frame *plumbing.LeaderFrame) {
	f.unanswered = 0
	if call, ok := f.sent.Delete(frame.Call); ok {
		call.deadline.Cancel()
		answer := unpack(frame)
		if answer == nil {
			answer = messages.Failf(outcomeUnknown, "the leader's answer is of a newer version")
		}
		c.Send(call.sender, answer)
	}
	if f.up {
		return
	}
	f.up = true
	f.failures = 0
	if !f.isBulk {
		f.outage.end(c, "there is a leader again", f.target.address)
		c.Send(c.Parent(), &plumbing.Directory{Leader: f.target.address})
	}
	for _, call := range f.held {
		f.dispatch(c, call)
	}
	f.held = nil
}

func (f *followerEnd) forward(c *kit.Context, message proto.Message) {
	request, caller := plumbing.OpenEnvelope(message)
	f.calls++
	call := &forwarded{frame: &plumbing.FollowerFrame{Call: f.calls, Caller: caller}, sender: c.Sender()}
	packed := pack(call.frame, request)
	switch {
	case !packed:
		c.Respond(messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "%T cannot be sent to the leader", request))
	case f.up:
		f.dispatch(c, call)
	case isOptional(request) && f.dialer == nil:
		// No link will ever come, and the read that asks is answered without.
		c.Respond(messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, noLeader))
	default:
		f.held = append(f.held, call)
		call.deadline = c.After(holdTime, func() {
			f.held = slices.DeleteFunc(f.held, func(other *forwarded) bool { return other == call })
			c.Send(call.sender, messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, noLeader))
		})
	}
}

// isOptional reports whether a question only adds to a read.
func isOptional(request proto.Message) bool {
	switch request.(type) {
	case *plumbing.Explain, *plumbing.ReadActorStats:
		return true
	}
	return false
}

func (f *followerEnd) dispatch(c *kit.Context, call *forwarded) {
	call.deadline.Cancel()
	f.sent.Set(call.frame.Call, call)
	call.deadline = c.After(callTimeout, func() {
		f.sent.Delete(call.frame.Call)
		c.Send(call.sender, messages.Failf(outcomeUnknown, "the leader did not answer"))
	})
	send(c, f.conn, call.frame)
}

func (f *followerEnd) drop(c *kit.Context, reason error) {
	f.disconnect(c, reason)
	f.timer = c.After(followBackoff.Delay(f.failures, c.Random()), func() { f.dial(c) })
	f.failures++
}

func (f *followerEnd) disconnect(c *kit.Context, reason error) {
	f.timer.Cancel()
	if f.conn != nil {
		f.conn.Close()
	}
	if !f.isBulk {
		f.reportOutage(c, reason)
	}
	f.conn, f.up = nil, false
	for _, call := range f.sent.Values() {
		call.deadline.Cancel()
		c.Send(call.sender, messages.Failf(outcomeUnknown, "lost the link to the leader: %v", reason))
	}
	f.sent.Clear()
}

func (f *followerEnd) reportOutage(c *kit.Context, reason error) {
	if f.up {
		c.Send(c.Parent(), &plumbing.Directory{})
	}
	const outage = "this server can reach no leader; tasks run on, and it resumes when a majority of the servers " +
		"is back, or a full etcd has room again"
	f.outage.note(c, outage, reason)
}
