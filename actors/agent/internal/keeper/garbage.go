package keeper

import "runtime/debug"

// The keeper's heap is small, so that its memory goes to tasks. But a run of short tasks then fills it every hundred
// tasks, and collecting takes a fifth of the keeper's time. So during such a run it may grow to about 16 MiB.
const (
	tightGCPercent, looseGCPercent = 50, 400
	// busyEnds is how many tasks must end between two checks, and maxLiveIfLoose how many may be live then.
	busyEnds, maxLiveIfLoose = 64, 256
)

// garbagePacer chooses how far the heap grows between two collections.
type garbagePacer struct {
	// ends counts the tasks that have ended since the last check.
	ends  int
	loose bool
}

func (p *garbagePacer) taskEnded(live int) {
	p.ends++
	if p.ends == busyEnds {
		p.set(live <= maxLiveIfLoose)
	}
}

// check is called at intervals.
func (p *garbagePacer) check() {
	if p.ends < busyEnds {
		p.set(false)
	}
	p.ends = 0
}

func (p *garbagePacer) set(loose bool) {
	if loose == p.loose {
		return
	}
	p.loose = loose
	if loose {
		debug.SetGCPercent(looseGCPercent)
	} else {
		debug.SetGCPercent(tightGCPercent)
	}
}
