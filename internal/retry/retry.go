// Package retry repeats what a daemon asks of its cluster, through elections and outages.
package retry

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

const (
	// quietTime outlasts an election, which is not worth a word.
	quietTime  = 2 * time.Second
	remindTime = 30 * time.Second
)

var backoff = kit.Backoff{First: 20 * time.Millisecond, Cap: time.Second}

// Do calls try until it returns anything but a retryable *messages.Failure, or ctx ends, and returns
// its last result. If that takes long, waiting is told why now and then, unless it is nil.
func Do(ctx context.Context, waiting func(reason error), try func() error) error {
	remind := time.Now().Add(quietTime)
	for failures := 0; ; failures++ {
		err := try()
		if failure, ok := errors.AsType[*messages.Failure](err); !ok || !failure.Retryable() || ctx.Err() != nil {
			return err
		}
		if waiting != nil && time.Now().After(remind) {
			waiting(err)
			remind = time.Now().Add(remindTime)
		}
		select {
		case <-time.After(backoff.Delay(failures, rand.Uint64())):
		case <-ctx.Done():
			return err
		}
	}
}

// Remind calls say now and then, if it takes long until done is called.
func Remind(say func()) (done func()) {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for pause := quietTime; ; pause = remindTime {
			select {
			case <-time.After(pause):
				say()
			case <-ctx.Done():
				return
			}
		}
	}()
	return cancel
}
