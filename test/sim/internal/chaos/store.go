package chaos

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/troupe/troupe/registrar/storage"
)

var errInjected = errors.New("injected failure")

// store is a process's connection to the cluster's store, or to its node's journal. Both a request and its answer take
// time to travel.
type store struct {
	*process
	far storage.Shared
}

func (s store) travel() bool {
	limit := 3 * time.Millisecond
	if s.laggy > 0 {
		limit = 300 * time.Millisecond
	}
	alive := s.world.Sleep(s.upTo(limit))
	for alive && s.stalled > 0 {
		alive = s.world.Await(func(wake func()) { s.unstalled = append(s.unstalled, wake) })
	}
	return alive
}

// call may carry out a request even after its sender has given up on it. The cluster's store may do so after the sender
// has died, too. A journal does not, since its process locks it: no request arrives once the next process has opened
// it.
func (s store) call(ctx context.Context, request func(context.Context) error) error {
	if !s.travel() || s.Dead && s.node != nil || (s.Dead || ctx.Err() != nil) && s.oneIn(2) {
		return context.DeadlineExceeded
	}
	if s.failingBefore > 0 && s.oneIn(3) {
		return s.failure()
	}
	err := request(context.Background())
	if !s.travel() || s.failingAfter > 0 && s.oneIn(3) {
		return s.failure()
	}
	return err
}

func (s store) failure() error {
	return oneOf(s.cluster, errInjected, fmt.Errorf("%w: %w", errInjected, context.DeadlineExceeded))
}

func (s store) read(
	ctx context.Context, read func(context.Context) (storage.Head, error),
) (head storage.Head, err error) {
	err = s.call(ctx, func(ctx context.Context) (err error) {
		head, err = read(ctx)
		return err
	})
	if err != nil {
		return storage.Head{}, err
	}
	return head, nil
}

func (s store) Head(ctx context.Context) (storage.Head, error) { return s.read(ctx, s.far.Head) }

func (s store) Append(ctx context.Context, prev uint64, next storage.Head, data []byte) error {
	return s.call(ctx, func(ctx context.Context) error {
		err := s.far.Append(ctx, prev, next, data)
		if err == nil && s.server != nil {
			s.audit.Stored(prev, next.Version, data)
			s.injector.stored()
		}
		return err
	})
}

func (s store) Load(caller context.Context, visit func(storage.Part) error) (storage.Head, error) {
	return s.read(caller, func(ctx context.Context) (storage.Head, error) {
		return s.far.Load(ctx, func(part storage.Part) error {
			if s.slowLoading > 0 && !s.world.Sleep(s.upTo(200*time.Millisecond)) || s.Dead || caller.Err() != nil {
				return context.DeadlineExceeded
			}
			return visit(part)
		})
	})
}

func (s store) Since(ctx context.Context, after uint64, visit func(storage.Part) error) (storage.Head, error) {
	return s.read(ctx, func(ctx context.Context) (storage.Head, error) { return s.far.Since(ctx, after, visit) })
}

func (s store) Checkpoint(ctx context.Context, version uint64, chunks iter.Seq2[[]byte, error]) error {
	s.audit.Seen["checkpoints"]++
	return s.call(ctx, func(ctx context.Context) error { return s.far.Checkpoint(ctx, version, chunks) })
}

// Watch notifies a moment late, once for several appends, and not at all during a stall.
func (s store) Watch(notify func()) (cancel func()) {
	owed := false
	var tell func()
	tell = func() {
		if s.stalled > 0 {
			s.unstalled = append(s.unstalled, tell)
			return
		}
		owed = false
		if !s.Dead {
			notify()
		}
	}
	return s.far.Watch(func() {
		if !owed {
			owed = true
			s.world.AfterFunc(s.upTo(200*time.Millisecond), tell)
		}
	})
}

func (m *machine) unstall() {
	if m.stalled == 0 {
		for _, wake := range m.unstalled {
			m.world.AfterFunc(m.upTo(20*time.Millisecond), wake)
		}
		m.unstalled = nil
	}
}
