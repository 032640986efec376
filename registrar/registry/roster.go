package registry

import (
	"cmp"
	"slices"
	"sync/atomic"
)

// resident is a task that was placed on a node.
type resident struct{ id, service, slot uint64 }

// roster is a node's residents. It is a value: a change gives another, and leaves it as it was.
//
// A plan adds one task to each of many nodes, and in a tree each would cost the copy of a path. So a
// roster is a log, in which a resident's first entry is its arrival and its second its departure, and
// rosters that descend from each other share the entries that they have in common.
type roster struct {
	log *rosterLog
	// Its entries are the first so many of the log, and leave so many residents.
	entries, residents int
}

type rosterLog struct {
	entries []resident
	// taken is how many of them belong to some roster. The writer and a preview may want the same next one.
	taken atomic.Int64
}

// with adds a resident that the roster does not have.
func (r roster) with(arrival resident) roster {
	r = r.record(arrival)
	r.residents++
	return r
}

// without takes away a resident that it has. The last leaves the zero value.
func (r roster) without(departure resident) roster {
	if r.residents == 1 {
		return roster{}
	}
	r = r.record(departure)
	r.residents--
	if r.entries > 4*r.residents {
		return rosterOf(r.list())
	}
	return r
}

func (r roster) record(entry resident) roster {
	for r.log == nil || r.entries == len(r.log.entries) || !r.log.taken.CompareAndSwap(int64(r.entries), int64(r.entries)+1) {
		r = rosterOf(r.list())
	}
	r.log.entries[r.entries] = entry
	r.entries++
	return r
}

// rosterOf gives residents a log of their own, with room for half as many entries again.
func rosterOf(residents []resident) roster {
	const leastRoom = 4
	count := len(residents)
	log := &rosterLog{entries: make([]resident, count+max(count/2, leastRoom))}
	log.taken.Store(int64(copy(log.entries, residents)))
	return roster{log, count, count}
}

// list returns the residents, oldest task first.
func (r roster) list() []resident {
	if r.log == nil {
		return nil
	}
	sorted := slices.Clone(r.log.entries[:r.entries])
	slices.SortFunc(sorted, func(a, b resident) int {
		if a.id != b.id {
			return cmp.Compare(a.id, b.id)
		}
		return cmp.Compare(a.service, b.service)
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
