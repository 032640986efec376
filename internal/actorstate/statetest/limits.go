package statetest

import (
	"errors"
	"fmt"
	"strings"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// numbered returns writes whose identities and records have the given sizes.
func numbered(count, identityBytes, recordBytes int, wakeAt int64) []*write {
	writes := make([]*write, count)
	for i := range writes {
		writes[i] = &write{
			Identity: fmt.Sprintf("%0*d", identityBytes, i), Record: fmt.Appendf(nil, "%0*d", recordBytes, i),
			WakeAt: wakeAt,
		}
	}
	return writes
}

// longName does not compress, as a database might have it do to fit it in an index.
func longName(size, seed int) string {
	var name strings.Builder
	for x := uint64(seed); name.Len() < size; x = x*6364136223846793005 + 1442695040888963407 {
		fmt.Fprintf(&name, "%x", x)
	}
	return name.String()[:size]
}

func requestsAtTheLimitsWork(s *suite) {
	a := &key{
		Namespace: longName(named.MaxNameBytes, 1), Service: longName(named.MaxNameBytes, 2),
		Shard: longName(actorstate.MaxShardBytes, 3),
	}
	s.passes(First(a, 1, 0))
	// As many writes and bytes as a commit may have, twice, so that the second moves every wake.
	const each = actorstate.MaxCommitBytes / actorstate.MaxCommitWrites
	for round := range int64(2) {
		writes := numbered(actorstate.MaxCommitWrites, 160, each-3*160, 1+round)
		s.passes(Next(a, 1, uint64(2+round), writes...))
		s.holds(a, writes...)
	}
	s.equal("wakes", len(s.wakes(a, actorstate.MaxWakes)), actorstate.MaxCommitWrites)

	var identities []string
	var largest []*write
	for i := range 7 {
		w := &write{Identity: longName(named.MaxNameBytes, 4+i), WakeAt: 1}
		w.Record = []byte(strings.Repeat(fmt.Sprint(i), actorstate.MaxRecordBytes))
		s.passes(Next(a, 1, uint64(4+i), w))
		identities, largest = append(identities, w.Identity), append(largest, w)
	}
	load := &plumbing.LoadState{Shards: []*plumbing.ShardLoad{{Key: a, Identities: identities}}}
	loaded, err := s.Store.Load(s.ctx, load)
	s.must(err)
	if got := len(loaded.Records); got == 0 || (got-1)*actorstate.MaxRecordBytes > actorstate.MaxLoadBytes {
		s.Fatalf("a load has %d of the largest records", got)
	}
	s.holds(a, largest...)
	s.equal("records exported", len(s.export()), actorstate.MaxCommitWrites+len(largest))

	var items []*commit
	for i := range actorstate.MaxCommitShards {
		item := &key{Namespace: "default", Service: "job", Shard: longName(4000, i)}
		items = append(items, First(item, uint64(2+i), 0))
	}
	s.passes(items...)
}

func requestsPastTheLimitsAreRefused(s *suite) {
	a, b := Shard("bank", 0), Shard("bank", 1)
	s.passes(First(a, 1, 2), First(b, 2, 2))
	invalid := func(what string, err error) {
		s.Helper()
		failure, ok := errors.AsType[*messages.Failure](err)
		if !ok || failure.Code != messages.FailureCode_FAILURE_CODE_INVALID {
			s.Errorf("%s: got %v, want it to be invalid", what, err)
		}
	}
	var manyShards []*commit
	for i := range actorstate.MaxCommitShards {
		manyShards = append(manyShards, check(Shard("other", i), 3))
	}
	checkWithWrites := Next(b, 2, 2, Put("a", "x"))
	checkWithWrites.CheckOnly = true
	longShard := &key{Namespace: "a", Service: "b", Shard: longName(actorstate.MaxShardBytes+1, 1)}
	longIdentity := strings.Repeat("i", named.MaxNameBytes+1)
	for what, shards := range map[string][]*commit{
		"too many shards":     manyShards,
		"too many writes":     {Next(b, 2, 2, numbered(actorstate.MaxCommitWrites, 4, 4, 0)...)},
		"too many bytes":      {Next(b, 2, 2, numbered(2, 1, actorstate.MaxCommitBytes/2, 0)...)},
		"a large record":      {Next(b, 2, 2, numbered(1, 1, actorstate.MaxRecordBytes+1, 0)...)},
		"a long identity":     {Next(b, 2, 2, Put(longIdentity, "x"))},
		"not UTF-8":           {Next(b, 2, 2, Put("\xff", "x"))},
		"an identity twice":   {Next(b, 2, 2, Put("a", "x"), Put("a", "y"))},
		"a shard twice":       {Next(a, 1, 3)},
		"a negative time":     {Next(b, 2, 2, waking("a", -1))},
		"a check with writes": {checkWithWrites},
		"no fence":            {{Key: b}},
		"no key":              {Next(nil, 2, 2)},
		"no shard":            {nil},
		"a long shard":        {Next(longShard, 2, 2)},
	} {
		_, err := s.Store.Commit(s.ctx, Request(append([]*commit{Next(a, 1, 2, Put("alice", "x"))}, shards...)...))
		invalid(what, err)
	}
	s.lists(listed("bank", 2, 0, 0))

	for what, shard := range map[string]*plumbing.ShardLoad{
		"too many loads":  {Key: a, Identities: make([]string, actorstate.MaxLoads+1)},
		"a long identity": {Key: a, Identities: []string{longIdentity}},
		"no key":          {Identities: []string{"a"}},
	} {
		_, err := s.Store.Load(s.ctx, &plumbing.LoadState{Shards: []*plumbing.ShardLoad{shard}})
		invalid(what, err)
	}
	for what, list := range map[string]*plumbing.ListWakes{
		"no limit":        {Key: a},
		"too many wakes":  {Key: a, Limit: actorstate.MaxWakes + 1},
		"a negative time": {Key: a, Limit: 1, After: &plumbing.Wake{At: -1}},
		"no key":          {Limit: 1},
	} {
		_, err := s.Store.Wakes(s.ctx, list)
		invalid(what, err)
	}
}
