package statetest

import (
	"errors"
	"fmt"
	"strings"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
)

func (s *suite) fails(err, want error) {
	s.Helper()
	if !errors.Is(err, want) {
		s.Fatalf("got %v, want %v", err, want)
	}
}

// exported is chunks as text, by shard and identity.
type exported map[string]string

func flatten(chunks ...*chunk) exported {
	all := exported{}
	for _, c := range chunks {
		for _, w := range c.Records {
			name := fmt.Sprintf("%q %q %q %q", c.Key.Namespace, c.Key.Service, c.Key.Shard, w.Identity)
			all[name] += fmt.Sprintf("%d %d %s", c.ShardCount, w.WakeAt, w.Record)
		}
	}
	return all
}

// export calls each of the hooks at the first chunk.
func (s *suite) export(hooks ...func()) exported {
	s.Helper()
	var chunks []*chunk
	s.must(s.Store.Export(s.ctx, func(c *chunk) error {
		for _, hook := range hooks {
			hook()
		}
		hooks, chunks = nil, append(chunks, c)
		return actorstate.CheckChunk(c)
	}))
	return flatten(chunks...)
}

func aDeletedServiceIsNotWrittenBack(s *suite) {
	a, b, kept := Shard("bank", 0), Shard("bank", 1), Shard("banker", 0)
	elsewhere := &key{Namespace: "other", Service: "bank", Shard: "shard/0"}
	many := append(numbered(1200, 4, 4, 5), Put("large", strings.Repeat("L", 10_000)))
	s.passes(First(a, 1, 3), First(b, 4, 3), First(kept, 2, 1), First(elsewhere, 3, 1))
	s.passes(Next(a, 1, 2, many...), Next(kept, 2, 2, Put("a", "x")), Next(elsewhere, 3, 2, Put("a", "x")))
	s.fails(s.Store.Delete(s.ctx, "default", "bank", 3), actorstate.ErrInUse)
	s.holds(a, many...)
	s.passes(check(a, 1))

	s.swap()
	s.must(s.Store.Delete(s.ctx, "default", "bank", 5))
	s.must(s.Store.Delete(s.ctx, "default", "bank", 5))
	s.must(s.Store.Delete(s.ctx, "default", "unknown", 5))
	s.swap()
	s.isRefused(Next(a, 1, 3, Put("0000", "back")))
	s.isRefused(check(b, 4))
	s.isRefused(First(Shard("bank", 2), 5, 3))
	s.holds(a, Put("0000", ""), Put("1199", ""), Put("large", ""))
	s.equal("wakes", s.wakes(a, 10), []string{})
	other := actorstate.Service{Namespace: "other", Name: "bank", Shards: 1, Actors: 1, Bytes: 2}
	s.lists(listed("banker", 1, 1, 2), other)
	s.equal("records exported", len(s.export()), 2)

	s.passes(First(a, 6, 7), check(kept, 2), check(elsewhere, 3))
	s.passes(Next(a, 6, 2, Put("0000", "new")))
	s.isRefused(Next(b, 4, 2, Put("b", "back")))
	s.lists(listed("bank", 7, 1, 7), listed("banker", 1, 1, 2), other)
}

// sample has services of each kind, and more records and shards than a store is likely to read at once.
func sample() []*chunk {
	many, large := numbered(2100, 4, 4, 0), Put("b", strings.Repeat("L", 9000))
	chunks := []*chunk{
		{Key: Shard("bank", 0), ShardCount: 4, Records: many[:2000]},
		{Key: Shard("bank", 0), ShardCount: 4, Records: many[2000:]},
		{Key: Shard("bank", 3), ShardCount: 4, Records: []*write{waking("a\x00", 9), large}},
	}
	for i := range 300 {
		item := &key{Namespace: "default", Service: "job", Shard: fmt.Sprint("item/", i)}
		chunks = append(chunks, &chunk{Key: item, Records: []*write{Put("", "x")}})
	}
	return chunks
}

func (s *suite) listsSample() {
	s.Helper()
	s.lists(listed("bank", 4, 2102, 2100*8+8+9001), listed("job", 0, 300, 300))
}

func anExportIsOfOneMoment(s *suite) {
	s.equal("the export", s.export(), exported{})
	chunks := sample()
	s.must(s.Store.Import(s.ctx, 0, Chunks(nil, chunks...)))
	changeAll := func() {
		var firsts, seconds []*commit
		for _, c := range chunks[1:] {
			firsts = append(firsts, First(c.Key, 1, c.ShardCount))
			last := c.Records[len(c.Records)-1].Identity
			seconds = append(seconds, Next(c.Key, 1, 2, Put(last, ""), Put("new", "y")))
		}
		s.swap()
		s.passes(firsts...)
		s.passes(seconds...)
	}
	s.equal("the export", s.export(changeAll), flatten(chunks...))
	s.holds(Shard("bank", 3), Put("b", ""), Put("new", "y"))

	stop := errors.New("stop")
	s.fails(s.Store.Export(s.ctx, func(*chunk) error { return stop }), stop)
}

func anImportFencesEarlierTasks(s *suite) {
	a := Shard("bank", 3)
	// A fence is no reason to refuse an import, and does not outlast it.
	s.passes(First(a, 500, 9))
	s.must(s.Store.Import(s.ctx, 100, Chunks(nil, sample()...)))
	s.fails(s.Other.Import(s.ctx, 200, Chunks(nil)), actorstate.ErrNotEmpty)
	s.Store = s.Reopen()
	s.listsSample()
	s.equal("the export", s.export(), flatten(sample()...))
	s.equal("wakes", s.wakes(a, 10), []string{"9 a\x00"})
	s.isRefused(Next(a, 100, 50, Put("b", "after the backup")))
	s.isRefused(check(a, 100))
	s.isRefused(First(Shard("unknown", 0), 100, 1))
	s.isRefused(First(a, 101, 5))
	s.passes(First(a, 101, 4))
	s.holds(a, waking("a\x00", 9))
}

func anUnfinishedImportIsNeverServed(s *suite) {
	a := Shard("first", 0)
	broken := errors.New("the backup is cut short")
	first := &chunk{Key: a, ShardCount: 1, Records: []*write{waking("alice", 1)}}
	s.fails(s.Store.Import(s.ctx, 100, Chunks(broken, append([]*chunk{first}, sample()...)...)), broken)
	s.Store = s.Reopen()

	// The store may have taken it back, or may refuse to work.
	load := &plumbing.LoadState{Shards: []*plumbing.ShardLoad{{Key: a, Identities: []string{"alice"}}}}
	if _, err := s.Store.Load(s.ctx, load); err == nil {
		s.holds(a, Put("alice", ""))
		s.equal("the export", s.export(), exported{})
	} else {
		s.fails(err, actorstate.ErrImporting)
		_, err = s.Store.Commit(s.ctx, Request(First(a, 101, 1)))
		s.fails(err, actorstate.ErrImporting)
		s.fails(s.Store.Export(s.ctx, func(*chunk) error { return nil }), actorstate.ErrImporting)
	}

	if s.Store.Import(s.ctx, 100, Chunks(nil, &chunk{Records: first.Records})) == nil {
		s.Fatal("a chunk with no key was imported")
	}
	s.must(s.Store.Import(s.ctx, 100, Chunks(nil, sample()...)))
	s.listsSample()
	s.holds(a, Put("alice", ""))
	s.equal("wakes", s.wakes(a, 10), []string{})
}
