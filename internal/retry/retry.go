// Package retry waits between tries, on the real clock, and repeats what a daemon asks of its cluster through
// elections and outages. Actors may not block, and set a timer for a backoff.Policy's delay instead.
package retry

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/messages"
)

const (
	// firstReminder is longer than an election, which is not worth logging.
	firstReminder    = 2 * time.Second
	reminderInterval = 30 * time.Second
)

var clusterBackoff = backoff.Policy{First: 20 * time.Millisecond, Cap: time.Second}

// Sleep waits for a time, or until ctx ends. It reports whether ctx is still live.
func Sleep(ctx context.Context, delay time.Duration) bool {
	select {
	case <-time.After(delay):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Wait is Sleep for a policy's delay, with jitter, after so many earlier failures.
func Wait(ctx context.Context, policy backoff.Policy, failures int) bool {
	return Sleep(ctx, policy.Delay(failures, rand.Uint64()))
}

// Do calls try until it returns anything but a retryable *messages.Failure, or ctx ends, and returns its last
// result. If that takes long, it calls waiting now and then with the reason, unless waiting is nil.
func Do(ctx context.Context, waiting func(reason error), try func() error) error {
	remindAt := time.Now().Add(firstReminder)
	for failures := 0; ; failures++ {
		err := try()
		if failure, ok := errors.AsType[*messages.Failure](err); !ok || !failure.Retryable() || ctx.Err() != nil {
			return err
		}
		if waiting != nil && time.Now().After(remindAt) {
			waiting(err)
			remindAt = time.Now().Add(reminderInterval)
		}
		if !Wait(ctx, clusterBackoff, failures) {
			return err
		}
	}
}

// Remind calls remind as often as Do calls waiting, until stop is called.
func Remind(remind func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for delay := firstReminder; Sleep(ctx, delay); delay = reminderInterval {
			remind()
		}
	}()
	return cancel
}
