package nodes

import (
	"time"

	"github.com/troupe/troupe/internal/kit"
)

// A frame costs both ends far more than a task in it does. So beyond one in each frameTime the nodes take
// turns, and each gathers what comes for it meanwhile. Up to frameBurst may go at once, but only busyBurst
// until there has been a lull in the changes: the next commit is likely to have more for the same nodes.
const (
	frameTime             = time.Millisecond
	frameBurst, busyBurst = 1000, 50
	turnPause, lull       = 10 * time.Millisecond, 100 * time.Millisecond
)

// outbox holds the sessions that have something unsent, in the order of their turns.
type outbox struct {
	line []*session
	// all counts every frame, and busy those that were not sent in a lull.
	all, busy allowance
	// added is when a change last came for any node.
	added time.Time
	timer *kit.Pending
}

// allows reports whether another frame may go now, and if so counts it.
func (b *outbox) allows(now time.Time) bool {
	busy := now.Sub(b.added) < lull
	if b.all.spent(now) >= frameBurst || busy && b.busy.spent(now) >= busyBurst {
		return false
	}
	b.all.spend(now)
	if busy {
		b.busy.spend(now)
	}
	return true
}

// allowance counts the frames that are ahead of the steady rate.
type allowance struct {
	// clear is when those so far would have been sent at that rate.
	clear time.Time
}

func (a *allowance) spent(now time.Time) int {
	if !a.clear.After(now) {
		return 0
	}
	return int(a.clear.Sub(now) / frameTime)
}

func (a *allowance) spend(now time.Time) {
	if a.clear.Before(now) {
		a.clear = now
	}
	a.clear = a.clear.Add(frameTime)
}
