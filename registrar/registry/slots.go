package registry

import (
	"cmp"
	"iter"
	"math/bits"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	slotsPerPage = 1024
	wordBits     = 64
	wordsPerPage = slotsPerPage / wordBits
)

// slotCounts counts the slots of a service that will get no more tasks in this iteration.
type slotCounts struct {
	// limit repeats the service's SlotLimit. Slots above it are not counted, but keep their marks, so that scaling a
	// job down and up again repeats nothing.
	limit             uint64
	succeeded, failed int64
	// blocked counts those of the failed slots that did not run.
	blocked int64
}

// pageBits has a bit for each slot of a page of progress.
type pageBits [wordsPerPage]uint64

// bitsOf returns the slots that are in any of the sets.
func bitsOf(sets ...[]uint64) (all pageBits) {
	for _, words := range sets {
		for i, word := range words {
			all[i] |= word
		}
	}
	return all
}

func (b pageBits) and(other pageBits) pageBits {
	for i := range b {
		b[i] &= other[i]
	}
	return b
}

func (b pageBits) not() pageBits {
	for i := range b {
		b[i] = ^b[i]
	}
	return b
}

func (b pageBits) count() (n int64) {
	for _, word := range b {
		n += int64(bits.OnesCount64(word))
	}
	return n
}

// slots visits the slots of a page whose bits are set, from the given slot on.
func (b pageBits) slots(page, from uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for i, word := range b {
			for ; word != 0; word &= word - 1 {
				slot := page*slotsPerPage + uint64(i*wordBits+bits.TrailingZeros64(word))
				if slot >= from && !yield(slot) {
					return
				}
			}
		}
	}
}

func (s *Snapshot) progress(service, page uint64) *plumbing.ProgressPage {
	return progressTable.Get(s.db, key{a: service, b: page})
}

func finishedIn(page *plumbing.ProgressPage) pageBits {
	return bitsOf(page.GetSucceeded(), page.GetFailed())
}

// FinishedSlots visits the slots that have finished in this iteration, from the given one on.
func (v *ServiceView) FinishedSlots(from uint64) iter.Seq[uint64] {
	return func(yield func(uint64) bool) {
		for page := range progressTable.Group(v.snapshot.db, key{a: v.Id, b: from / slotsPerPage}) {
			for slot := range finishedIn(page).slots(page.Page, from) {
				if slot >= v.SlotLimit || !yield(slot) {
					return
				}
			}
		}
	}
}

func hasBit(words []uint64, slot uint64) bool {
	word := slot % slotsPerPage / wordBits
	return word < uint64(len(words)) && words[word]&(1<<(slot%wordBits)) != 0
}

// withBit returns a copy of the words, without the zeros at their end.
func withBit(words []uint64, slot uint64, on bool) []uint64 {
	if hasBit(words, slot) == on {
		return words
	}
	next := make([]uint64, wordsPerPage)
	copy(next, words)
	next[slot%slotsPerPage/wordBits] ^= 1 << (slot % wordBits)
	for len(next) > 0 && next[len(next)-1] == 0 {
		next = next[:len(next)-1]
	}
	return next
}

// add counts a page's finished slots, or with a sign of -1 takes them away. The page may be nil.
func (c *slotCounts) add(page *plumbing.ProgressPage, sign int64) {
	belowLimit := func(words []uint64) (n int64) {
		for i, word := range words {
			first := page.Page*slotsPerPage + uint64(i)*wordBits
			if first >= c.limit {
				break
			}
			if c.limit-first < wordBits {
				word &= 1<<(c.limit-first) - 1
			}
			n += int64(bits.OnesCount64(word))
		}
		return n
	}
	c.succeeded += sign * belowLimit(page.GetSucceeded())
	c.failed += sign * belowLimit(page.GetFailed())
	c.blocked += sign * belowLimit(page.GetBlocked())
}

// SlotOutcome returns succeeded or failed for a slot that has finished in this iteration, and the
// zero state for any other.
func (s *Snapshot) SlotOutcome(service, slot uint64) messages.ServiceState {
	page := s.progress(service, slot/slotsPerPage)
	switch {
	case hasBit(page.GetSucceeded(), slot):
		return succeeded
	case hasBit(page.GetFailed(), slot):
		return failed
	}
	return noOutcome
}

// IsBlocked reports whether a slot has failed without running, because a slot that it needs has failed.
func (s *Snapshot) IsBlocked(service, slot uint64) bool {
	return hasBit(s.progress(service, slot/slotsPerPage).GetBlocked(), slot)
}

// FailedItself reports whether a slot has failed for good, and is not merely blocked.
func (s *Snapshot) FailedItself(service, slot uint64) bool {
	return s.SlotOutcome(service, slot) == failed && !s.IsBlocked(service, slot)
}

// markSlot sets a slot's outcome. One that is open again loses its result.
func (w *Writer) markSlot(service, slot uint64, outcome messages.ServiceState) {
	if w.live.SlotOutcome(service, slot) == outcome {
		return
	}
	w.putMarks(service, slot, outcome, false)
	if outcome == noOutcome {
		w.putResult(service, slot, 0, nil)
	}
}

func (w *Writer) putMarks(service, slot uint64, outcome messages.ServiceState, blocked bool) {
	old := w.live.progress(service, slot/slotsPerPage)
	w.putProgress(&plumbing.ProgressPage{
		Service:   service,
		Page:      slot / slotsPerPage,
		Succeeded: withBit(old.GetSucceeded(), slot, outcome == succeeded),
		Failed:    withBit(old.GetFailed(), slot, outcome == failed),
		Blocked:   withBit(old.GetBlocked(), slot, blocked),
	})
}

func (w *Writer) putProgress(page *plumbing.ProgressPage) {
	if len(page.Succeeded)+len(page.Failed) == 0 {
		progressTable.Delete(w.tx, page)
	} else {
		progressTable.Put(w.tx, page)
	}
}

// forgetSlots makes a service's slots, from the given one on, as if they had never run. A job's are forgotten only
// all together.
func (w *Writer) forgetSlots(service, from uint64) {
	w.dropResults(service)
	for _, page := range slices.Collect(progressTable.Group(w.live.db, key{a: service, b: from / slotsPerPage})) {
		if page.Page*slotsPerPage >= from {
			progressTable.Delete(w.tx, page)
			continue
		}
		kept := proto.CloneOf(page)
		for slot := from; slot < (page.Page+1)*slotsPerPage; slot++ {
			kept.Succeeded, kept.Failed = withBit(kept.Succeeded, slot, false), withBit(kept.Failed, slot, false)
		}
		w.putProgress(kept)
	}
	attemptsTable.DeleteAll(w.tx, attemptsTable.Group(w.live.db, key{a: service, b: from}))
}

// resetFailedSlots gives failed slots, and those still trying, all their attempts again. Their runs
// keep counting, so that no two share a number.
func (w *Writer) resetFailedSlots(service uint64) {
	for _, page := range slices.Collect(progressTable.Group(w.live.db, key{a: service})) {
		for slot := range bitsOf(page.Failed).slots(page.Page, 0) {
			w.putResult(service, slot, 0, nil)
		}
		if len(page.Failed) > 0 {
			w.putProgress(&plumbing.ProgressPage{Service: service, Page: page.Page, Succeeded: page.Succeeded})
		}
	}
	for _, old := range slices.Collect(attemptsTable.Group(w.live.db, key{a: service})) {
		attemptsTable.Put(w.tx, &plumbing.Attempts{
			Service: service, Slot: old.Slot, Runs: old.Runs, MemoryBytes: old.MemoryBytes,
		})
	}
}

// FirstFailure returns the result of a service's lowest slot that has failed for good, or nil. Of a gang it is the
// member that failed. A blocked slot is returned only if there is no other.
func (s *Snapshot) FirstFailure(service uint64) (blocked *messages.SlotResult) {
	if s.GangPlacement(service).GetBroken() {
		for task := range s.Tasks(service, 0) {
			failedForGood := task.State == taskFailed && s.SlotOutcome(service, task.Slot) == failed
			if failedForGood && s.LastTask(service, task.Slot) == task {
				return s.SlotResult(service, task.Slot)
			}
		}
	}
	for page := range progressTable.Group(s.db, key{a: service}) {
		for slot := range bitsOf(page.Failed).and(bitsOf(page.Blocked).not()).slots(page.Page, 0) {
			return s.SlotResult(service, slot)
		}
		for slot := range bitsOf(page.Blocked).slots(page.Page, 0) {
			blocked = cmp.Or(blocked, s.SlotResult(service, slot))
			break
		}
	}
	return blocked
}
