package troupetest

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/storage"
)

// maxLateness is how long after its failure a commit to a flaky store may yet be carried out.
const maxLateness = 10 * time.Second

var errStoreDown = errors.New("the store is down")

// travel takes a request to the stores, or its answer back. It waits for a quorum, and reports whether it got one.
func (p *process) travel(ctx context.Context) bool {
	c := p.cluster
	for delay := c.upTo(c.latency); p.World.Sleep(delay) && !p.Dead && ctx.Err() == nil; delay = pollInterval {
		if p.member.hasQuorum() {
			return true
		}
	}
	return false
}

// reach makes a request of a store from a server's I/O. After an error, it may have been carried out.
func reach[T any](ctx context.Context, p *process, request func(context.Context) (T, error)) (none T, _ error) {
	if !p.travel(ctx) {
		return none, context.DeadlineExceeded
	}
	answer, err := request(ctx)
	if !p.travel(ctx) {
		return none, context.DeadlineExceeded
	}
	return answer, err
}

// registryClient is a server's connection to the store of the registry.
type registryClient struct {
	process *process
	far     storage.Shared
}

func (r registryClient) do(ctx context.Context, request func() error) error {
	_, err := reach(ctx, r.process, func(context.Context) (struct{}, error) { return struct{}{}, request() })
	return err
}

func (r registryClient) Head(ctx context.Context) (storage.Head, error) {
	return reach(ctx, r.process, r.far.Head)
}

func (r registryClient) Append(ctx context.Context, prev uint64, next storage.Head, data []byte) error {
	return r.do(ctx, func() error { return r.far.Append(ctx, prev, next, data) })
}

func (r registryClient) Checkpoint(ctx context.Context, version uint64, chunks iter.Seq2[[]byte, error]) error {
	return r.do(ctx, func() error { return r.far.Checkpoint(ctx, version, chunks) })
}

func (r registryClient) Load(ctx context.Context, visit func(storage.Part) error) (storage.Head, error) {
	return reach(ctx, r.process, func(ctx context.Context) (storage.Head, error) { return r.far.Load(ctx, visit) })
}

func (r registryClient) Since(ctx context.Context, after uint64, visit func(storage.Part) error) (storage.Head, error) {
	return reach(ctx, r.process, func(ctx context.Context) (storage.Head, error) {
		return r.far.Since(ctx, after, visit)
	})
}

// Watch notifies once for several appends, and only while the server has a quorum.
func (r registryClient) Watch(notify func()) (cancel func()) {
	owed := false
	return r.far.Watch(func() {
		if owed {
			return
		}
		owed = true
		r.process.Go("watch", func() {
			if r.process.travel(context.Background()) {
				owed = false
				notify()
			}
		})
	})
}

// stateStore is the store of actors' state, with its faults.
type stateStore struct {
	actorstate.Store
	// While it is flaky, some requests fail although they are carried out, then or later.
	down, flaky bool
}

// stateClient is a server's connection to it.
type stateClient struct {
	actorstate.Store
	process *process
}

func reachState[Request, Answer any](
	ctx context.Context, p *process, method func(context.Context, Request) (Answer, error), request Request,
) (Answer, error) {
	c := p.cluster
	return reach(ctx, p, func(ctx context.Context) (none Answer, _ error) {
		if c.state.down {
			return none, errStoreDown
		}
		if !c.state.flaky || !c.oneIn(3) {
			return method(ctx, request)
		}
		delay := oneOf(c, 0, c.upTo(maxLateness))
		c.spawn(func() {
			c.Advance(delay)
			_, _ = method(context.Background(), request) // Its answer is lost.
		})
		return none, errStoreDown
	})
}

func (s stateClient) Commit(ctx context.Context, commit *plumbing.CommitState) (*plumbing.StateCommitted, error) {
	return reachState(ctx, s.process, s.Store.Commit, commit)
}

func (s stateClient) Load(ctx context.Context, load *plumbing.LoadState) (*plumbing.StateLoaded, error) {
	return reachState(ctx, s.process, s.Store.Load, load)
}

func (s stateClient) Wakes(ctx context.Context, list *plumbing.ListWakes) (*plumbing.WakeList, error) {
	return reachState(ctx, s.process, s.Store.Wakes, list)
}
