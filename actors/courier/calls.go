package courier

import (
	"cmp"
	"container/heap"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/chain"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

// A courier holds at most so many calls, with messages of so many bytes.
const maxCalls, maxBytes = 1 << 17, 256 << 20

type call struct {
	named.Call
	done func(named.Result)

	number   uint64
	deadline time.Time
	// heapIndex is its place among the deadlines.
	heapIndex int

	service *service
	// lane is nil until the routes of its service are known.
	lane            *lane
	inLane, inActor chain.Link[call]
	// sameActor has the lane's calls to its actor.
	sameActor *chain.List[call]

	// sent is set while a try awaits its answer, and inDoubt once an earlier one may have been delivered.
	sent, inDoubt bool
	// behindBounce is set while that try follows one that has bounced, and so will too.
	behindBounce bool
	// delay is what a node last said of why it takes so long.
	delay string
}

func (c *call) size() int {
	const fixedFields = 64
	return len(c.Message.GetValue()) + len(c.Message.GetType()) + len(c.Name) + len(c.Key.GetSender()) + fixedFields
}

// givenUp is the result of a call that has had no answer.
func (c *call) givenUp(reason string) named.Result {
	if c.sent || c.inDoubt {
		const format = "no answer from %v, and the message may have taken effect: %s"
		return named.Result{Failure: messages.Failf(unknown, format, c.Target, reason)}
	}
	return named.Result{Failure: messages.Failf(unavailable, "%v did not get the message: %s", c.Target, reason)}
}

func (r *courier) add(next *call, now time.Time) {
	if len(r.calls) == maxCalls || r.bytes+next.size() > maxBytes {
		const format = "%v did not get the message: this node has %d calls under way, with %s"
		failure := messages.Failf(messages.FailureCode_FAILURE_CODE_OVERLOADED, format,
			next.Target, len(r.calls), units.Bytes(int64(r.bytes)))
		next.done(next.failed(failure))
		return
	}
	r.lastCall++
	next.number = r.lastCall
	next.deadline = now.Add(min(cmp.Or(next.Timeout, named.DefaultTimeout), named.MaxTimeout))
	if next.MadeAt.IsZero() {
		next.MadeAt = now
	}
	r.calls[next.number] = next
	r.bytes += next.size()
	heap.Push(&r.deadlines, next)
	r.awaitDeadline()
	r.route(next)
}

// failed is the result of a call whose last try has failed.
func (c *call) failed(failure *messages.Failure) named.Result {
	if c.inDoubt && failure.Code != unknown {
		failure = messages.Failf(unknown, "%s; an earlier try may have taken effect", failure.Message)
	}
	return named.Result{Failure: failure}
}

func (r *courier) finish(over *call, result named.Result) {
	delete(r.calls, over.number)
	r.bytes -= over.size()
	heap.Remove(&r.deadlines, over.heapIndex)
	over.service.calls--
	over.done(result)
	if over.lane == nil {
		over.service.waiting.Remove(&over.inLane)
	} else {
		r.leaveLane(over)
	}
}

func (r *courier) giveUp(late *call) { r.finish(late, late.givenUp(r.whyLate(late))) }

func (r *courier) whyLate(late *call) string {
	l := late.lane
	switch {
	case l == nil:
		return cmp.Or(late.service.problem, "no server has said where it is")
	case late.sent:
		return cmp.Or(late.delay, "it has not replied in time")
	case l.route() == nil:
		return "no task of it is running: `troupe why " + late.Service + "` says why, if it should have one"
	case l.peer != nil && l.peer.conn == nil:
		return "cannot reach its node: " + cmp.Or(l.peer.problem, "no answer")
	}
	return cmp.Or(l.bounce, "it was still behind other calls")
}

// openCalls returns the calls that are not over, oldest first.
func (r *courier) openCalls() []*call {
	byNumber := func(a, b *call) int { return cmp.Compare(a.number, b.number) }
	return slices.SortedFunc(maps.Values(r.calls), byNumber)
}

// deadlines is a heap of calls, with one timer for all.
type deadlines struct {
	calls []*call
	timer *kit.Pending
	// timerAt is when that fires. The call that it was set for may be over.
	timerAt time.Time
}

func (r *courier) awaitDeadline() {
	d := &r.deadlines
	if len(d.calls) == 0 || d.timer.Waiting() && !d.calls[0].deadline.Before(d.timerAt) {
		return
	}
	d.timer.Cancel()
	d.timerAt = d.calls[0].deadline
	d.timer = r.c.After(d.timerAt.Sub(r.c.Now()), func() {
		now := r.c.Now()
		for len(d.calls) > 0 && !d.calls[0].deadline.After(now) {
			r.giveUp(d.calls[0])
		}
		r.awaitDeadline()
		r.flush()
	})
}

func (d *deadlines) Len() int           { return len(d.calls) }
func (d *deadlines) Less(i, j int) bool { return d.calls[i].deadline.Before(d.calls[j].deadline) }

func (d *deadlines) Swap(i, j int) {
	d.calls[i], d.calls[j] = d.calls[j], d.calls[i]
	d.calls[i].heapIndex, d.calls[j].heapIndex = i, j
}

func (d *deadlines) Push(added any) {
	next := added.(*call)
	next.heapIndex = len(d.calls)
	d.calls = append(d.calls, next)
}

func (d *deadlines) Pop() any {
	last := len(d.calls) - 1
	removed := d.calls[last]
	d.calls = slices.Delete(d.calls, last, last+1)
	return removed
}
