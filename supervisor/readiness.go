package supervisor

import (
	"context"
	"errors"
	"fmt"
	"sync"
)

var errStopped = errors.New("it was stopped before it was ready")

// readiness tells whoever started a tree how its start went.
type readiness struct {
	settled chan struct{}
	mu      sync.Mutex
	done    bool
	// err is the outcome once settled, and until then the last thing that went wrong.
	err error
}

func newReadiness() *readiness { return &readiness{settled: make(chan struct{})} }

// note records a failure that may pass, or with final set the outcome. Only the first outcome counts.
func (r *readiness) note(err error, final bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.done {
		return
	}
	r.err, r.done = err, final
	if final {
		close(r.settled)
	}
}

func (r *readiness) wait(ctx context.Context, stopped <-chan struct{}) error {
	select {
	case <-r.settled:
	case <-stopped:
		r.note(errStopped, true)
	case <-ctx.Done():
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.done:
		return r.err
	case r.err != nil:
		return fmt.Errorf("%w: %w", ctx.Err(), r.err)
	}
	return ctx.Err()
}
