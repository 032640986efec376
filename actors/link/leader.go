package link

import (
	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// ServeFollower returns the leader's end of a follower's link. It passes each request to the gateway,
// for as long as the follower is a member, and sends Disconnect to its parent once it is of no more use.
func ServeFollower(conn Conn, peer Peer, handle *registry.Handle, gateway *actor.PID) kit.Actor {
	return &leaderEnd{conn: conn, peer: peer, handle: handle, gateway: gateway}
}

type leaderEnd struct {
	conn    Conn
	peer    Peer
	handle  *registry.Handle
	gateway *actor.PID
	// silence closes the link if no heartbeat comes, and refused is set once a refusal has been logged.
	silence *kit.Pending
	refused bool
}

func (l *leaderEnd) Start(c *kit.Context) {
	l.silence = c.After(helloTimeout, l.conn.Close)
	listen(c, l.conn, func() bool { return true }, func(frame *plumbing.FollowerFrame, _ int) error {
		l.serve(c, frame)
		return nil
	}, func(err error) { c.SendAs(c.Self(), c.Parent(), &plumbing.Disconnect{Reason: err.Error()}) })
}

func (*leaderEnd) Receive(*kit.Context, proto.Message) {}

func (l *leaderEnd) Stop(*kit.Context) { l.conn.Close() }

func (l *leaderEnd) serve(c *kit.Context, frame *plumbing.FollowerFrame) {
	answer := func(message proto.Message) {
		reply := &plumbing.LeaderFrame{Call: frame.Call}
		if !pack(reply, message) {
			pack(reply, messages.Failf(outcomeUnknown, "%T cannot be sent to a follower", message))
		}
		send(c, l.conn, reply)
	}
	request := unpack(frame)
	failure := l.handle.Snapshot().CheckServer(l.peer.Key)
	switch {
	case frame.GetHeartbeat() != nil:
		l.silence.Cancel()
		l.silence = c.After(helloTimeout, l.conn.Close)
		answer(request)
	case failure != nil:
		if !l.refused {
			c.Log().Warn("refused a server's request", "error", failure)
		}
		l.refused = true
		answer(failure)
	case request == nil:
		if frame.Call != 0 {
			answer(unknownRequest())
		}
	default:
		// In an envelope, no message can be taken for one of those that control the gateway.
		envelope := &plumbing.Envelope{Message: request, Caller: frame.Caller}
		kit.Ask(c, l.gateway, envelope, callTimeout, func(response proto.Message, err error) {
			if err != nil {
				response = messages.AsFailure(err)
			}
			answer(response)
		})
	}
}
