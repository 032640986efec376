// Package backoff computes the delays between the tries of something that keeps failing.
//
// It has no clock and no randomness of its own, so actors and the registry can use it. Code that may block waits
// for a delay with package retry.
package backoff

import "time"

// Policy describes a delay that begins at First and doubles with each failure in a row, up to Cap.
type Policy struct {
	First, Cap time.Duration
}

// Exact returns the delay after so many earlier failures, with no jitter.
func (p Policy) Exact(failures int) time.Duration {
	delay := p.First
	for ; failures > 0 && delay > 0; failures-- {
		if delay > p.Cap/2 {
			return p.Cap
		}
		delay *= 2
	}
	return min(delay, p.Cap)
}

// Delay returns a delay between half of Exact and all of it, chosen by a random number. The jitter keeps callers
// that failed together from all trying again at the same moment.
func (p Policy) Delay(failures int, random uint64) time.Duration {
	half := p.Exact(failures) / 2
	return half + time.Duration(random%uint64(half+1))
}
