package nodes

import (
	"time"

	"golang.org/x/time/rate"

	"github.com/troupe/troupe/internal/kit"
)

const (
	// These limit frames while changes keep coming, which is until none has come for quietTime.
	busyInterval, busyBurst = time.Millisecond, 50
	quietTime               = 100 * time.Millisecond
	// These limit all frames. They only keep the agents' answers from coming all at once.
	frameInterval, frameBurst = 200 * time.Microsecond, 1000
	// sendPause is the longest wait before more of the frames that are held back are sent.
	sendPause = 10 * time.Millisecond
	// maxReports holds all frames back while the store is behind with the answers to earlier ones. More of those would
	// fill the registrar's queue, and each that it refused would cost a link.
	maxReports = 4096
)

// pacer limits the rate of frames with assignments. A frame costs both ends far more than a task in it does. So while
// changes keep coming, the nodes wait in a queue, and the frame of each gathers what comes for it meanwhile.
type pacer struct {
	queue      []*session
	all, busy  *rate.Limiter
	lastChange time.Time
	timer      *kit.Pending
	// reports counts those of the nodes that are waiting to be stored.
	reports int
}

func newPacer() pacer {
	return pacer{
		all:  rate.NewLimiter(rate.Every(frameInterval), frameBurst),
		busy: rate.NewLimiter(rate.Every(busyInterval), busyBurst),
	}
}

// take reports whether another frame may go now, and if so counts it.
func (p *pacer) take(now time.Time) bool {
	busy := now.Sub(p.lastChange) < quietTime
	if p.reports >= maxReports || p.all.TokensAt(now) < 1 || busy && p.busy.TokensAt(now) < 1 {
		return false
	}
	if busy {
		p.busy.AllowN(now, 1)
	}
	return p.all.AllowN(now, 1)
}
