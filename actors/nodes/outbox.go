package nodes

import (
	"time"

	"github.com/troupe/troupe/internal/kit"
)

// A frame costs both ends far more than a task in it does. So while changes keep coming, beyond busyBurst
// and one in each busyTime the nodes take turns, and each gathers what comes for it meanwhile. In a lull
// there is nothing to gather, and frameBurst and frameTime only keep the answers from coming all at once.
const (
	frameTime, busyTime   = 200 * time.Microsecond, time.Millisecond
	frameBurst, busyBurst = 1000, 50
	turnPause, lull       = 10 * time.Millisecond, 100 * time.Millisecond
	// maxReports holds all frames back while the store is behind with the answers to earlier ones. More of
	// those would fill the registrar's queue, and each that it refused would cost a link.
	maxReports = 4096
)

// outbox holds the sessions that have something unsent, in the order of their turns.
type outbox struct {
	line []*session
	// all counts every frame, and busy those that were not sent in a lull.
	all, busy allowance
	// added is when a change last came for any node.
	added time.Time
	timer *kit.Pending
	// reports counts those of the nodes that are waiting to be stored.
	reports int
}

// allows reports whether another frame may go now, and if so counts it.
func (b *outbox) allows(now time.Time) bool {
	busy := now.Sub(b.added) < lull
	if b.reports >= maxReports || b.all.spent(now, frameTime) >= frameBurst || busy && b.busy.spent(now, busyTime) >= busyBurst {
		return false
	}
	b.all.spend(now, frameTime)
	if busy {
		b.busy.spend(now, busyTime)
	}
	return true
}

// allowance counts the frames that are ahead of the steady rate.
type allowance struct {
	// clear is when those so far would have been sent at that rate.
	clear time.Time
}

func (a *allowance) spent(now time.Time, each time.Duration) int {
	if !a.clear.After(now) {
		return 0
	}
	return int(a.clear.Sub(now) / each)
}

func (a *allowance) spend(now time.Time, each time.Duration) {
	if a.clear.Before(now) {
		a.clear = now
	}
	a.clear = a.clear.Add(each)
}
