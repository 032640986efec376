package api

import (
	"context"
	"math/rand/v2"
	"time"
)

const (
	firstPause   = 20 * time.Millisecond
	longestPause = time.Second
)

// backoff spaces out the tries of something that keeps failing. Its zero value is ready.
type backoff struct {
	ceiling time.Duration
}

// wait pauses for about twice as long as the last time. It reports whether the context is still live.
func (b *backoff) wait(ctx context.Context) bool {
	b.ceiling = min(max(2*b.ceiling, firstPause), longestPause)
	select {
	case <-time.After(b.ceiling/2 + rand.N(b.ceiling/2)):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
