package link

import (
	"strconv"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// A subscription over an actors link is a call that has many answers, and that only a Failure ends. The gateway sends
// the next notification once the subscriber on the node has handled the last, as it does for one beside it.

// subscriberTimeout outlasts the gateway's own patience with a subscriber.
const subscriberTimeout = 11 * time.Minute

func keyOf(pid *actor.PID) string { return pid.GetAddress() + "/" + pid.GetId() }

func (u *uplink) askGateway(c *kit.Context, request proto.Message) {
	switch request.(type) {
	case *messages.UnsubscribeRequest:
		u.unsubscribe(c, c.Sender())
	case *messages.SubscribeRequest:
		if c.Sender() == nil {
			return
		}
		u.unsubscribe(c, c.Sender())
		if number := u.request(c, request); number != 0 {
			u.subscribers[keyOf(c.Sender())] = number
			c.Watch(c.Sender())
		}
	default:
		u.request(c, request)
	}
}

func (u *uplink) unsubscribe(c *kit.Context, subscriber *actor.PID) {
	number := u.subscribers[keyOf(subscriber)]
	if u.forget(number) != nil && u.up {
		u.continueCall(c, number, &messages.UnsubscribeRequest{})
	}
}

func (u *uplink) continueCall(c *kit.Context, number uint64, message proto.Message) {
	frame := &plumbing.ActorsFrame{Call: number}
	pack(frame, message)
	u.send(c, frame)
}

func (u *uplink) notify(c *kit.Context, number uint64, notification *messages.Notification) {
	call, found := u.calls.Get(number)
	if !found {
		return
	}
	c.Send(call.sender, notification)
	call.timer = kit.Ask(c, call.sender, &actor.Touch{}, subscriberTimeout, func(_ *actor.Touched, err error) {
		if err != nil {
			u.unsubscribe(c, call.sender)
		} else {
			u.continueCall(c, number, &plumbing.NotificationTaken{})
		}
	})
}

// subscribe starts the leader's stand-in for a subscriber on the node.
func (e *actorsEnd) subscribe(c *kit.Context, number uint64, request *plumbing.Envelope) {
	e.subscriptions++
	gateway := e.Gateway
	e.subscribers[number] = c.Spawn("subscriber-"+strconv.Itoa(e.subscriptions), func() kit.Actor {
		return &subscriber{number: number, request: request, gateway: gateway}
	})
}

func (e *actorsEnd) unsubscribe(c *kit.Context, number uint64) {
	if pid := e.subscribers[number]; pid != nil {
		c.StopChild(pid)
	}
	delete(e.subscribers, number)
}

// relay sends the node what a subscriber has been sent.
func (e *actorsEnd) relay(c *kit.Context, frame *plumbing.ActorsFrame) {
	if frame.GetFailure() != nil {
		e.unsubscribe(c, frame.Call)
	}
	e.sendFrame(c, frame)
}

// subscriber passes each notification to its parent, and answers the gateway when the node has taken it.
type subscriber struct {
	number  uint64
	request *plumbing.Envelope
	gateway *actor.PID
	// asker waits for NotificationTaken.
	asker *actor.PID
}

func (s *subscriber) Start(c *kit.Context) { c.SendAs(c.Self(), s.gateway, s.request) }

func (s *subscriber) Receive(c *kit.Context, message proto.Message) {
	switch message.(type) {
	case *plumbing.NotificationTaken:
		c.Send(s.asker, message)
		s.asker = nil
	case *messages.Notification, *messages.Failure:
		s.asker = c.Sender()
		c.Send(c.Parent(), answerFrame(s.number, message))
	}
}
