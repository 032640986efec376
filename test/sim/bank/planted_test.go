package bank

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/test/internal/ledger"
)

// unfenced takes the commits of any task, by giving each a higher fence than the last.
type unfenced struct {
	actorstate.Store
	commits uint64
}

func (s *unfenced) Commit(ctx context.Context, commit *plumbing.CommitState) (*plumbing.StateCommitted, error) {
	commit = proto.CloneOf(commit)
	s.commits++
	for _, shard := range commit.Shards {
		shard.Fence = &plumbing.Fence{Task: 1, Sequence: s.commits}
	}
	return s.Store.Commit(ctx, commit)
}

// hasty acknowledges writes half a second before it stores them.
type hasty struct {
	actorstate.Store
	bank *bank
}

func (s hasty) Commit(ctx context.Context, commit *plumbing.CommitState) (*plumbing.StateCommitted, error) {
	if !slices.ContainsFunc(commit.Shards, func(shard *plumbing.ShardCommit) bool { return len(shard.Writes) > 0 }) {
		return s.Store.Commit(ctx, commit)
	}
	commit = proto.CloneOf(commit)
	s.bank.Go(func() {
		s.bank.Advance(500 * time.Millisecond)
		_, _ = s.Store.Commit(context.WithoutCancel(ctx), commit) // Nobody waits to hear of a refusal.
	})
	return &plumbing.StateCommitted{Refusals: make([]string, len(commit.Shards))}, nil
}

// forgetful stores each actor's state without the requests that made it.
type forgetful struct{ actorstate.Store }

func (s forgetful) Commit(ctx context.Context, commit *plumbing.CommitState) (*plumbing.StateCommitted, error) {
	commit = proto.CloneOf(commit)
	for _, shard := range commit.Shards {
		for _, write := range shard.Writes {
			record := &plumbing.ActorRecord{}
			err := proto.Unmarshal(write.Record, record)
			if err == nil {
				record.Senders = nil
				write.Record, err = proto.Marshal(record)
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return s.Store.Commit(ctx, commit)
}

func TestTheSearchCatchesPlantedBugs(t *testing.T) {
	const maxSeeds = 300
	for name, bug := range map[string]struct {
		plant wrapper
		harm  []error
	}{
		"no fence": {
			func(_ *bank, store actorstate.Store) actorstate.Store { return &unfenced{Store: store} },
			[]error{ledger.ErrLost, ledger.ErrLinearizable},
		},
		"a reply before the commit": {
			func(b *bank, store actorstate.Store) actorstate.Store { return hasty{store, b} },
			[]error{ledger.ErrLost},
		},
		"a forgotten request ID": {
			func(_ *bank, store actorstate.Store) actorstate.Store { return forgetful{store} },
			[]error{ledger.ErrOnce},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			for seed := uint64(1); seed <= maxSeeds; seed++ {
				_, err := simulate(t, seed, bug.plant)
				if slices.ContainsFunc(bug.harm, func(harm error) bool { return errors.Is(err, harm) }) {
					t.Logf("seed %d: %v", seed, err)
					return
				}
			}
			t.Errorf("none of %d seeds caught it", maxSeeds)
		})
	}
}
