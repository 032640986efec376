// Package statetest is the suite that every store of actors' state passes.
package statetest

import (
	"context"
	"fmt"
	"iter"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
)

// Fixture is an empty store.
type Fixture struct {
	Store actorstate.Store
	// Other is the same data as another server has it. It may be nil.
	Other actorstate.Store
	// Reopen returns the same data as a server has it after a restart. It may close the other two.
	Reopen func() actorstate.Store
}

// Run tests stores that open makes, a new one for each test.
func Run(t *testing.T, open func(*testing.T) Fixture) {
	for _, test := range []struct {
		name string
		run  func(*suite)
	}{
		{"WritesReplaceAndDelete", writesReplaceAndDelete},
		{"ALaterTaskFencesAnEarlier", aLaterTaskFencesAnEarlier},
		{"RepeatedAndLateCommitsChangeNothing", repeatedAndLateCommitsChangeNothing},
		{"ACheckChangesNothing", aCheckChangesNothing},
		{"TheShardCountIsFixedByRecords", theShardCountIsFixedByRecords},
		{"NamesNeverMix", namesNeverMix},
		{"WakesAreListedInOrder", wakesAreListedInOrder},
		{"RequestsAtTheLimitsWork", requestsAtTheLimitsWork},
		{"RequestsPastTheLimitsAreRefused", requestsPastTheLimitsAreRefused},
		{"NothingThatItIsGivenIsKept", nothingThatItIsGivenIsKept},
		{"ConcurrentCommitsAreAllStored", concurrentCommitsAreAllStored},
		{"ATakeoverLosesNoAcknowledgedWrite", aTakeoverLosesNoAcknowledgedWrite},
		{"EverythingSurvivesReopening", everythingSurvivesReopening},
		{"ADeletedServiceIsNotWrittenBack", aDeletedServiceIsNotWrittenBack},
		{"AnExportIsOfOneMoment", anExportIsOfOneMoment},
		{"AnImportFencesEarlierTasks", anImportFencesEarlierTasks},
		{"AnUnfinishedImportIsNeverServed", anUnfinishedImportIsNeverServed},
	} {
		t.Run(test.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
			defer cancel()
			s := &suite{T: t, ctx: ctx, Fixture: open(t)}
			if s.Other == nil {
				s.Other = s.Store
			}
			test.run(s)
		})
	}
}

type suite struct {
	*testing.T
	ctx context.Context
	Fixture
}

type (
	key    = plumbing.ShardKey
	write  = plumbing.StateWrite
	commit = plumbing.ShardCommit
	chunk  = plumbing.StateChunk
)

// Shard returns the key of a shard of a service in the default namespace.
func Shard(service string, n int) *plumbing.ShardKey {
	return &key{Namespace: "default", Service: service, Shard: fmt.Sprint("shard/", n)}
}

// Put returns a write with no wake time.
func Put(identity, record string) *plumbing.StateWrite {
	return &write{Identity: identity, Record: []byte(record)}
}

// First returns the first commit of a task, whose sequence is 1.
func First(shard *plumbing.ShardKey, task uint64, shards uint32) *plumbing.ShardCommit {
	return &commit{Key: shard, Fence: &plumbing.Fence{Task: task, Sequence: 1}, ShardCount: &shards}
}

// Next returns a later commit.
func Next(shard *plumbing.ShardKey, task, sequence uint64, writes ...*plumbing.StateWrite) *plumbing.ShardCommit {
	return &commit{Key: shard, Fence: &plumbing.Fence{Task: task, Sequence: sequence}, Writes: writes}
}

// Request returns the request that has some shards' commits.
func Request(shards ...*plumbing.ShardCommit) *plumbing.CommitState {
	return &plumbing.CommitState{Shards: shards}
}

// Chunks returns what is to be imported. If err is set, it follows them.
func Chunks(err error, chunks ...*plumbing.StateChunk) iter.Seq2[*plumbing.StateChunk, error] {
	return func(yield func(*chunk, error) bool) {
		for _, c := range chunks {
			if !yield(c, nil) {
				return
			}
		}
		if err != nil {
			yield(nil, err)
		}
	}
}

func check(shard *key, task uint64) *commit {
	return &commit{Key: shard, Fence: &plumbing.Fence{Task: task}, CheckOnly: true}
}

func waking(identity string, at int64) *write {
	return &write{Identity: identity, Record: []byte("record"), WakeAt: at}
}

func (s *suite) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *suite) equal(what string, got, want any) {
	s.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform(), cmpopts.EquateEmpty()); diff != "" {
		s.Fatalf("%s (-want +got):\n%.2000s", what, diff)
	}
}

// swap has the next calls go through the other server.
func (s *suite) swap() { s.Store, s.Other = s.Other, s.Store }

// refused commits, and returns for each shard whether it was refused.
func (s *suite) refused(shards ...*commit) []bool {
	s.Helper()
	committed, err := s.Store.Commit(s.ctx, Request(shards...))
	s.must(err)
	s.equal("full", committed.Full, "")
	refused := make([]bool, len(committed.Refusals))
	for i, refusal := range committed.Refusals {
		refused[i] = refusal != ""
	}
	return refused
}

func (s *suite) passes(shards ...*commit) {
	s.Helper()
	s.equal("refusals", s.refused(shards...), make([]bool, len(shards)))
}

func (s *suite) isRefused(shard *commit) {
	s.Helper()
	s.equal("refusals", s.refused(shard), []bool{true})
}

// Load returns the records of some actors, in as many requests as that takes.
func Load(
	ctx context.Context, store actorstate.Store, shard *plumbing.ShardKey, identities ...string,
) ([]string, error) {
	var records []string
	for len(records) < len(identities) {
		rest := identities[len(records):min(len(identities), len(records)+actorstate.MaxLoads)]
		load := &plumbing.LoadState{Shards: []*plumbing.ShardLoad{{Key: shard, Identities: rest}}}
		loaded, err := store.Load(ctx, load)
		if err != nil {
			return nil, err
		}
		if len(loaded.Records) == 0 || len(loaded.Records) > len(rest) {
			return nil, fmt.Errorf("a load of %d actors has %d records", len(rest), len(loaded.Records))
		}
		for _, record := range loaded.Records {
			records = append(records, string(record))
		}
	}
	return records, nil
}

func (s *suite) holds(shard *key, writes ...*write) {
	s.Helper()
	var identities, want []string
	for _, w := range writes {
		identities, want = append(identities, w.Identity), append(want, string(w.Record))
	}
	got, err := Load(s.ctx, s.Store, shard, identities...)
	s.must(err)
	s.equal("records", got, want)
}

// wakes lists all those of a shard as "TIME IDENTITY", in pages of a size.
func (s *suite) wakes(shard *key, page uint32) (all []string) {
	s.Helper()
	for request := (&plumbing.ListWakes{Key: shard, Limit: page}); ; {
		list, err := s.Store.Wakes(s.ctx, request)
		s.must(err)
		if len(list.Wakes) > int(page) {
			s.Fatalf("got %d wakes, with a limit of %d", len(list.Wakes), page)
		}
		for _, wake := range list.Wakes {
			all = append(all, fmt.Sprint(wake.At, " ", wake.Identity))
			request.After = wake
		}
		if len(list.Wakes) < int(page) {
			return all
		}
	}
}

func (s *suite) lists(want ...actorstate.Service) {
	s.Helper()
	got, err := s.Store.Services(s.ctx)
	s.must(err)
	s.equal("services", got, want)
}

func listed(name string, shards uint32, actors, bytes int64) actorstate.Service {
	return actorstate.Service{Namespace: "default", Name: name, Shards: shards, Actors: actors, Bytes: bytes}
}
