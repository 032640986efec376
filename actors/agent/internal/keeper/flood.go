package keeper

import (
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/tasklog"
)

// Most programs write a few KiB at a time, and to wake for each such write costs the keeper more than the write costs
// the task. So a task that writes fast gets a larger pipe, which is left to fill for a moment between reads.

const (
	// A pipe is flooded once floodBytes have come within floodTime.
	floodBytes, floodTime = 1 << 20, 250 * time.Millisecond
	// fillTime is less than a large pipe takes to fill, unless it fills while it is being read anyway.
	fillTime = 500 * time.Microsecond
	// maxLargePipes keeps well within what the kernel allows all the pipes of a user together.
	maxLargePipes = 16
)

// flood is the rate at which one pipe fills.
type flood struct {
	// places is a semaphore that bounds the large pipes. This pipe has a place if large is set.
	places chan struct{}
	large  bool
	// So many bytes have come since a time. flooded is what the last such period showed.
	bytes   int
	since   time.Time
	flooded bool
}

// count notes a read, and reports whether to let the pipe fill before the next.
func (f *flood) count(fd int, n int, now time.Time) bool {
	f.bytes += n
	if late := now.Sub(f.since) > floodTime; late || f.bytes >= floodBytes {
		f.bytes, f.since, f.flooded = 0, now, !late
		if f.flooded && !f.large {
			f.enlarge(fd)
		}
	}
	return f.flooded && f.large && n < tasklog.MaxChunk/2
}

func (f *flood) enlarge(fd int) {
	select {
	case f.places <- struct{}{}:
		f.large = host.EnlargePipe(fd)
		if !f.large {
			<-f.places
		}
	default:
	}
}

// end is called when the pipe is read no more.
func (f *flood) end() {
	if f.large {
		<-f.places
	}
}
