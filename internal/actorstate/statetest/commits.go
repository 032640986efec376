package statetest

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/troupe/troupe/internal/plumbing"
)

func writesReplaceAndDelete(s *suite) {
	a, b := Shard("bank", 0), Shard("bank", 1)
	large := strings.Repeat("L", 10_000)
	s.lists()
	s.passes()
	s.holds(a, Put("alice", ""))
	s.passes(First(a, 1, 2), First(b, 2, 2))
	s.lists(listed("bank", 2, 0, 0))
	s.passes(Next(a, 1, 2, Put("alice", "one"), Put("bob", large), Put("", "\x00\xff")),
		Next(b, 2, 2, Put("eve", "two")))
	s.swap()
	loaded, err := s.Store.Load(s.ctx, &plumbing.LoadState{Shards: []*plumbing.ShardLoad{
		{Key: b, Identities: []string{"alice", "eve"}}, {Key: b}, {Key: a, Identities: []string{"bob", "", "bob"}},
	}})
	s.must(err)
	s.equal("records", loaded.Records, [][]byte{nil, []byte("two"), []byte(large), {0, 0xff}, []byte(large)})
	s.lists(listed("bank", 2, 4, 8+10_003+2+6))

	s.passes(Next(a, 1, 3, Put("alice", large), Put("bob", "small"), Put("", ""), Put("nobody", "")))
	s.swap()
	s.holds(a, Put("alice", large), Put("bob", "small"), Put("", ""), Put("nobody", ""))
	s.lists(listed("bank", 2, 3, 10_005+8+6))
	s.passes(Next(a, 1, 4, Put("alice", ""), Put("bob", "")))
	s.holds(a, Put("alice", ""), Put("bob", ""))
	s.lists(listed("bank", 2, 1, 6))
}

func aLaterTaskFencesAnEarlier(s *suite) {
	a, b := Shard("bank", 0), Shard("bank", 1)
	// IDs after a restore are large.
	const old, later = 5, math.MaxInt64 / 2
	s.passes(First(a, old, 2), First(b, 6, 2))
	s.passes(Next(a, old, 100, Put("alice", "old")))
	s.swap()
	s.passes(First(a, later, 2))
	s.swap()
	refused := s.refused(Next(a, old, 101, Put("alice", "stale"), waking("bob", 1)), Next(b, 6, 2, Put("eve", "new")))
	s.equal("refusals", refused, []bool{true, false})
	s.isRefused(First(a, old, 2))
	s.holds(a, Put("alice", "old"), Put("bob", ""))
	s.equal("wakes", s.wakes(a, 10), []string{})
	s.holds(b, Put("eve", "new"))
	s.passes(Next(a, later, 2, Put("alice", "new")))
	s.holds(a, Put("alice", "new"))
}

func repeatedAndLateCommitsChangeNothing(s *suite) {
	a := Shard("bank", 0)
	s.passes(First(a, 1, 1))
	s.passes(First(a, 1, 1))
	s.passes(Next(a, 1, 2, Put("alice", "two")))
	s.passes(Next(a, 1, 2, Put("alice", "repeated")))
	s.holds(a, Put("alice", "two"))
	s.swap()
	s.passes(Next(a, 1, 9, Put("alice", "nine")))
	s.swap()
	s.isRefused(Next(a, 1, 3, Put("alice", "late"), Put("bob", "late")))
	s.holds(a, Put("alice", "nine"), Put("bob", ""))
	s.passes(Next(a, 1, 10, Put("bob", "ten")))
	s.lists(listed("bank", 1, 2, 9+6))
}

func aCheckChangesNothing(s *suite) {
	a := Shard("bank", 0)
	s.passes(check(a, 9))
	s.lists()
	s.passes(First(a, 2, 1))
	s.passes(check(a, 2))
	s.passes(check(a, 9))
	s.isRefused(check(a, 1))
	s.passes(Next(a, 2, 2, Put("alice", "one")))
	s.passes(check(a, 2))
	s.swap()
	s.passes(First(a, 3, 1))
	s.swap()
	s.isRefused(check(a, 2))
}

func theShardCountIsFixedByRecords(s *suite) {
	a, b, c := Shard("bank", 0), Shard("bank", 1), Shard("bank", 7)
	s.passes(First(a, 10, 8), First(c, 11, 8), First(Shard("other", 0), 12, 3))
	s.passes(Next(a, 10, 2, Put("alice", "one")))
	s.isRefused(First(a, 20, 4))
	s.isRefused(First(b, 21, 0))
	s.passes(Next(a, 10, 3, Put("alice", "")))

	s.isRefused(First(b, 9, 4))
	s.passes(First(b, 23, 4), First(a, 22, 4))
	// A task of the old count would store actors where no new one looks.
	s.isRefused(Next(c, 11, 2, Put("bob", "lost")))
	s.isRefused(check(c, 11))
	s.isRefused(First(Shard("bank", 5), 13, 8))
	s.passes(Next(a, 22, 2, Put("alice", "two")))
	s.lists(listed("bank", 4, 1, 8), listed("other", 3, 0, 0))

	// Two counts in one request cannot both pass and go on.
	x, y := Shard("new", 0), Shard("new", 1)
	s.refused(First(x, 30, 2), First(y, 31, 5))
	refused := s.refused(Next(x, 30, 2, Put("a", "x")), Next(y, 31, 2, Put("b", "y")))
	s.equal("refusals", refused, []bool{true, false})
}

func namesNeverMix(s *suite) {
	names := []string{
		"a", "a/", "/a", "a/b", "a\x00", "a\x00b", "\x00", "ab", "A", "a ", "%",
		"'\\", "\u00e9", "e\u0301", "\U0010ffff",
	}
	var keys []*key
	for _, name := range names {
		keys = append(keys, &key{Namespace: name, Service: "b", Shard: "c"},
			&key{Namespace: "b", Service: name, Shard: "c"}, &key{Namespace: "b", Service: "c", Shard: name})
	}
	keys = append(keys, &key{Namespace: "x", Service: "yz", Shard: "c"},
		&key{Namespace: "xy", Service: "z", Shard: "c"})
	names = append(names, "")
	var firsts, seconds []*commit
	for i, shard := range keys {
		// Each task is earlier than the last, so that a fence that two shards share would refuse it.
		task := uint64(1000 - i)
		second := Next(shard, task, 2)
		for j, name := range names {
			w := &write{Identity: name, Record: fmt.Append(nil, i, j), WakeAt: int64(i + 1)}
			second.Writes = append(second.Writes, w)
		}
		firsts, seconds = append(firsts, First(shard, task, 0)), append(seconds, second)
	}
	s.passes(firsts...)
	s.passes(seconds...)
	s.must(s.Store.Delete(s.ctx, "b", "a", 1000))
	for i, shard := range keys {
		if shard.Service == "a" {
			s.holds(shard, Put("a", ""))
			continue
		}
		s.holds(shard, seconds[i].Writes...)
		var want []string
		for _, name := range slices.Sorted(slices.Values(names)) {
			want = append(want, fmt.Sprint(i+1, " ", name))
		}
		s.equal("wakes", s.wakes(shard, 7), want)
	}
	services, err := s.Store.Services(s.ctx)
	s.must(err)
	s.equal("services", len(services), 2*(len(names)-1)+2)
	for i := 1; i < len(services); i++ {
		a, b := services[i-1], services[i]
		if a.Namespace > b.Namespace || a.Namespace == b.Namespace && a.Name >= b.Name {
			s.Fatalf("%+v is listed before %+v", a, b)
		}
	}
}

func wakesAreListedInOrder(s *suite) {
	a, b := Shard("bank", 0), Shard("bank", 1)
	s.equal("wakes", s.wakes(a, 1), []string{})
	s.passes(First(a, 1, 2), First(b, 2, 2))
	s.passes(Next(b, 2, 2, waking("other", 7)), Next(a, 1, 2,
		waking("z", 9), waking("b", 256), waking("B", 256), waking("", 256), waking("b\x00", 256), waking("never", 0),
		waking("last", math.MaxInt64), waking("first", 1), &write{Identity: "deleted", WakeAt: 5}))
	want := []string{"1 first", "9 z", "256 ", "256 B", "256 b", "256 b\x00", fmt.Sprint(math.MaxInt64, " last")}
	for _, page := range []uint32{1, 2, 7, 100} {
		s.equal("wakes", s.wakes(a, page), want)
	}
	absent := &plumbing.Wake{At: 256, Identity: "a"}
	list, err := s.Store.Wakes(s.ctx, &plumbing.ListWakes{Key: a, After: absent, Limit: 1})
	s.must(err)
	s.equal("the wake after one that is not there", list.Wakes, []*plumbing.Wake{{At: 256, Identity: "b"}})

	s.swap()
	s.passes(Next(a, 1, 3, waking("z", 300), waking("b", 256), waking("B", 0), Put("last", ""), waking("never", 2)))
	s.swap()
	s.passes(Next(a, 1, 4, waking("z", 301)))
	s.equal("wakes", s.wakes(a, 3), []string{"1 first", "2 never", "256 ", "256 b", "256 b\x00", "301 z"})
}

func nothingThatItIsGivenIsKept(s *suite) {
	a := Shard("bank", 0)
	large := strings.Repeat("L", 10_000)
	s.passes(First(a, 1, 1))
	request := Next(a, 1, 2, Put("b", "small"), Put("a", large))
	s.passes(request)
	s.equal("the request", request, Next(a, 1, 2, Put("b", "small"), Put("a", large)))
	request.Fence.Task = 99
	for _, w := range request.Writes {
		clear(w.Record)
	}
	loaded, err := s.Store.Load(s.ctx, &plumbing.LoadState{Shards: []*plumbing.ShardLoad{
		{Key: a, Identities: []string{"a", "b"}},
	}})
	s.must(err)
	for _, record := range loaded.Records {
		clear(record)
	}
	s.holds(a, Put("b", "small"), Put("a", large))
	s.passes(check(a, 1))
}

func everythingSurvivesReopening(s *suite) {
	a, gone := Shard("bank", 0), Shard("gone", 0)
	s.passes(First(a, 5, 4), First(gone, 6, 1))
	s.passes(Next(a, 5, 7, waking("alice", 3)))
	s.must(s.Store.Delete(s.ctx, "default", "gone", 6))
	s.Store = s.Reopen()
	s.holds(a, waking("alice", 3))
	s.equal("wakes", s.wakes(a, 10), []string{"3 alice"})
	s.lists(listed("bank", 4, 1, 11))
	s.isRefused(First(a, 4, 4))
	s.isRefused(Next(a, 5, 6, Put("alice", "late")))
	s.isRefused(First(a, 8, 5))
	s.isRefused(Next(gone, 6, 2, Put("bob", "back")))
	s.passes(Next(a, 5, 8, Put("alice", "x")))
	s.equal("wakes", s.wakes(a, 10), []string{})
	s.lists(listed("bank", 4, 1, 6))
}
