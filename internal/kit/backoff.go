package kit

import "time"

// Backoff is a delay that doubles with each failure in a row, up to a cap.
type Backoff struct {
	First, Cap time.Duration
}

// Delay returns the wait after so many earlier failures. It is drawn from the upper half of the
// nominal delay, so that those who failed together do not come back together.
func (b Backoff) Delay(failures int, random uint64) time.Duration {
	delay := b.First
	for ; failures > 0 && delay < b.Cap; failures-- {
		delay *= 2
	}
	half := min(delay, b.Cap) / 2
	return half + time.Duration(random%uint64(half+1))
}
