package registry

import (
	"cmp"
	"slices"
	"sync/atomic"
)

// taskSet is the keys of a node's tasks. It is a value: a change gives another, and leaves it as it was.
//
// A plan adds one task to each of many nodes, and in a tree each would cost the copy of a path: that makes
// BenchmarkAJobOn1000Nodes take 40% longer. So the set is a log, in which a key's first entry adds it and its
// second removes it. Sets that descend from each other share the entries that they have in common.
type taskSet struct {
	log *taskLog
	// entries is how much of the log belongs to this set, and size is how many keys those entries leave.
	entries, size int
}

type taskLog struct {
	entries []key
	// taken is how many of them belong to some set. The writer and a preview may want the same next one.
	taken atomic.Int64
}

// with adds a key that the set does not have.
func (s taskSet) with(task key) taskSet {
	s = s.logged(task)
	s.size++
	return s
}

// without removes a key that the set has. An empty set is the zero value.
func (s taskSet) without(task key) taskSet {
	if s.size == 1 {
		return taskSet{}
	}
	s = s.logged(task)
	s.size--
	if s.entries > 4*s.size {
		return s.compacted()
	}
	return s
}

func (s taskSet) logged(entry key) taskSet {
	next := int64(s.entries)
	if s.log == nil || s.entries == len(s.log.entries) || !s.log.taken.CompareAndSwap(next, next+1) {
		return s.compacted().logged(entry)
	}
	s.log.entries[s.entries] = entry
	s.entries++
	return s
}

// compacted returns the set with a log of its own, which has room for half as many entries again.
func (s taskSet) compacted() taskSet {
	const minRoom = 4
	log := &taskLog{entries: make([]key, s.size+max(s.size/2, minRoom))}
	copy(log.entries, s.list())
	log.taken.Store(int64(s.size))
	return taskSet{log, s.size, s.size}
}

// list returns the keys by task ID, and so oldest task first.
func (s taskSet) list() []key {
	if s.log == nil {
		return nil
	}
	sorted := slices.Clone(s.log.entries[:s.entries])
	// The log may have one ID in several slots, so only the whole key brings equal entries together.
	slices.SortFunc(sorted, func(x, y key) int {
		return cmp.Or(cmp.Compare(x.c, y.c), cmp.Compare(x.a, y.a), cmp.Compare(x.b, y.b))
	})
	present := sorted[:0]
	for _, entry := range sorted {
		if last := len(present) - 1; last >= 0 && present[last] == entry {
			present = present[:last]
		} else {
			present = append(present, entry)
		}
	}
	return present
}
