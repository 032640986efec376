package registrar

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/kit"
)

const (
	// loadIdleTimeout is how long a read of the log may bring nothing.
	loadIdleTimeout = time.Minute
	// loadLimit is far beyond any real load. One that was cut short would only begin again.
	loadLimit = 24 * time.Hour
)

// readWhileProgressing runs a read of the log for as long as it keeps bringing parts, however large the registry and
// slow the store. The read calls progress with each part, and must bring the first within the time given.
func readWhileProgressing[T any](
	c *kit.Context, label string, first time.Duration,
	read func(ctx context.Context, progress func()) (T, error), done func(T, error),
) *kit.Pending {
	var (
		moved atomic.Bool
		watch *kit.Pending
		check func()
	)
	reading := kit.Go(c, label, loadLimit, func(ctx context.Context) (T, error) {
		return read(ctx, func() { moved.Store(true) })
	}, func(got T, err error) {
		watch.Cancel()
		done(got, err)
	})
	check = func() {
		if moved.Swap(false) {
			watch = c.After(loadIdleTimeout, check)
			return
		}
		reading.Cancel()
		var nothing T
		done(nothing, kit.ErrTimeout)
	}
	watch = c.After(first, check)
	return reading
}
