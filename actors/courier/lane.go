package courier

import (
	"time"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/chain"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
)

const (
	// maxSent is how many calls of a lane may await their answers. The rest wait here, and not in a mailbox.
	maxSent = 1024
	// moveGrace is how long a task that has been replaced gets to answer. Its answers come by another way than the
	// news.
	moveGrace = 250 * time.Millisecond
)

var bounceBackoff = backoff.Policy{First: 5 * time.Millisecond, Cap: 500 * time.Millisecond}

// lane has the calls to one slot of a service, in order.
type lane struct {
	service *service
	slot    string
	calls   chain.List[call]
	byActor map[string]*chain.List[call]
	// next is the first call that is to be sent, or nil. sent counts those that await an answer from task, through
	// peer.
	next *chain.Link[call]
	sent int
	task uint64
	peer *peer

	// bounced is set from a bounce until the calls that were sent behind it, which behind counts, have bounced too. The
	// lane then pauses, and sends them again. It does not wait for those ahead, whose actors may take their time.
	bounced bool
	behind  int
	// bounce is the reason of the last, and bounces counts the pauses since a call was answered.
	bounce  string
	bounces int
	// resumes is set if the next call is the first since the lane began again.
	resumes bool
	// blockedOn is the peer that it waits for, if any.
	blockedOn     *peer
	pause, moving *kit.Pending
}

func (l *lane) route() *plumbing.ActorRoute { return l.service.routes[l.slot] }

// identityOf is empty unless the lane leads to a shard.
func (l *lane) identityOf(c *call) string {
	if l.service.shards == 0 {
		return ""
	}
	return c.Name
}

func (s *service) enqueue(next *call) *lane {
	slot := s.slotOf(next.Name)
	l := s.lanes[slot]
	if l == nil {
		l = &lane{service: s, slot: slot, byActor: map[string]*chain.List[call]{}, resumes: true}
		s.lanes[slot] = l
	}
	next.lane = l
	l.calls.PushBack(&next.inLane, next)
	if l.next == nil {
		l.next = &next.inLane
	}
	next.sameActor = l.byActor[l.identityOf(next)]
	if next.sameActor == nil {
		next.sameActor = &chain.List[call]{}
		l.byActor[l.identityOf(next)] = next.sameActor
	}
	next.sameActor.PushBack(&next.inActor, next)
	return l
}

func (l *lane) remove(over *call) {
	if l.next == &over.inLane {
		l.next = l.next.Next()
	}
	l.calls.Remove(&over.inLane)
	over.sameActor.Remove(&over.inActor)
	if over.sameActor.Front() == nil {
		delete(l.byActor, l.identityOf(over))
	}
	over.lane = nil
}

func (r *courier) leaveLane(over *call) {
	l := over.lane
	l.endTry(over)
	l.remove(over)
	// The lanes of shards are few, and are kept.
	if l.calls.Front() == nil && l.service.shards == 0 {
		l.pause.Cancel()
		l.moving.Cancel()
		delete(l.service.lanes, l.slot)
	} else {
		r.pump(l)
	}
	r.unblock(l.peer)
}

// endTry notes that a call no longer awaits an answer.
func (l *lane) endTry(c *call) {
	if c.sent {
		c.sent = false
		l.sent--
		l.peer.sentBytes -= c.size()
	}
	if c.behindBounce {
		c.behindBounce = false
		l.behind--
	}
}

// noteBounce stops a lane that may have sent more calls behind one that has bounced.
func (l *lane) noteBounce(first *call) {
	l.bounced = true
	for link := first.inLane.Next(); link != nil && link != l.next; link = link.Next() {
		if link.Value.sent {
			link.Value.behindBounce = true
			l.behind++
		}
	}
}

// rewind gives up on the answers that a lane awaits, so that it begins again at its front.
func (r *courier) rewind(l *lane) {
	for link := l.calls.Front(); link != nil && l.sent > 0; link = link.Next() {
		link.Value.inDoubt = link.Value.inDoubt || link.Value.sent
		l.endTry(link.Value)
	}
	l.moving.Cancel()
	l.beginAgain()
}

func (l *lane) beginAgain() { l.next, l.resumes, l.bounced = l.calls.Front(), true, false }

// pump sends what a lane can send now. It is called after anything that may have changed that.
func (r *courier) pump(l *lane) {
	route := l.route()
	switch {
	case l.calls.Front() == nil:
		r.rewind(l)
		return
	case route == nil:
		return
	case route.Task != l.task && l.sent > 0:
		r.awaitOldTask(l)
		return
	case route.Task != l.task:
		r.rewind(l)
		l.pause.Cancel()
		l.task, l.bounce, l.bounces = route.Task, "", 0
	case l.bounced && l.behind == 0:
		l.beginAgain()
		l.pause.Cancel()
		l.pause = r.c.After(bounceBackoff.Delay(l.bounces, r.c.Random()), func() { r.pumpAndFlush(l) })
		l.bounces++
	}
	if l.next == nil || l.bounced || l.pause.Waiting() {
		return
	}
	if l.sent == 0 {
		l.peer = r.peerAt(route)
	}
	for l.next != nil && l.sent < maxSent && r.hasRoom(l) {
		if !l.next.Value.sent {
			r.send(l, l.next.Value)
		}
		l.next = l.next.Next()
	}
}

func (r *courier) pumpAndFlush(l *lane) {
	r.pump(l)
	r.unblock(l.peer)
	r.flush()
}

func (r *courier) awaitOldTask(l *lane) {
	if !l.moving.Waiting() {
		l.moving = r.c.After(moveGrace, func() {
			r.rewind(l)
			r.pumpAndFlush(l)
		})
	}
}

func (r *courier) send(l *lane, next *call) {
	next.sent, next.delay = true, ""
	l.sent++
	try := &plumbing.Call{
		Number: next.number, Floor: next.sameActor.Front().Value.number, Task: l.task, Identity: l.identityOf(next),
		Message: next.Message, WantsReply: next.WantsReply, Repeat: next.inDoubt, Resumes: l.resumes, Key: next.Key,
		MadeAt: next.MadeAt.UnixMilli(), TimeoutMillis: next.deadline.Sub(r.c.Now()).Milliseconds(),
	}
	if l.resumes {
		try.Namespace, try.Service = next.Namespace, next.Service
		l.resumes = false
	}
	r.addToFrame(l.peer, next.size(), try)
}

func (r *courier) answered(from *peer, answer *plumbing.Answer) {
	asked := r.calls[answer.Number]
	if asked == nil || !asked.sent || asked.lane.peer != from || asked.lane.task != answer.Task {
		return
	}
	l := asked.lane
	switch kind := answer.Kind.(type) {
	case *plumbing.Answer_Delay:
		asked.delay = kind.Delay
	case *plumbing.Answer_Bounce:
		l.endTry(asked)
		asked.inDoubt = asked.inDoubt || answer.InDoubt
		if !l.bounced {
			l.noteBounce(asked)
		}
		l.bounce = kind.Bounce
		r.pump(l)
		r.unblock(from)
	case *plumbing.Answer_Failure:
		asked.inDoubt = asked.inDoubt && !answer.Certain
		r.finish(asked, asked.failed(kind.Failure))
	default:
		l.bounce, l.bounces = "", 0
		r.finish(asked, named.Result{Reply: answer.GetReply()})
	}
}
