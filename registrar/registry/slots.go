package registry

import (
	"iter"
	"maps"
	"math/bits"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

const (
	slotsPerPage = 1024
	wordBits     = 64
)

// slotCounts counts the slots of a service that will get no more tasks in this iteration.
type slotCounts struct {
	// limit repeats the service's SlotLimit. Slots above it are not counted, but keep their marks, so that scaling a
	// job down and up again repeats nothing.
	limit             uint64
	succeeded, failed int64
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
	next := make([]uint64, slotsPerPage/wordBits)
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
}

// SlotOutcome returns succeeded or failed for a slot that has finished in this iteration, and the
// zero state for any other.
func (s *Snapshot) SlotOutcome(service, slot uint64) messages.ServiceState {
	page := progressTable.Get(s.db, key{a: service, b: slot / slotsPerPage})
	switch {
	case hasBit(page.GetSucceeded(), slot):
		return succeeded
	case hasBit(page.GetFailed(), slot):
		return failed
	}
	return noOutcome
}

func (w *Writer) markSlot(service, slot uint64, outcome messages.ServiceState) {
	if w.live.SlotOutcome(service, slot) == outcome {
		return
	}
	old := progressTable.Get(w.live.db, key{a: service, b: slot / slotsPerPage})
	w.putProgress(&plumbing.ProgressPage{
		Service:   service,
		Page:      slot / slotsPerPage,
		Succeeded: withBit(old.GetSucceeded(), slot, outcome == succeeded),
		Failed:    withBit(old.GetFailed(), slot, outcome == failed),
	})
}

func (w *Writer) putProgress(page *plumbing.ProgressPage) {
	if len(page.Succeeded)+len(page.Failed) == 0 {
		progressTable.Delete(w.tx, page)
	} else {
		progressTable.Put(w.tx, page)
	}
}

// forgetSlots makes a service's slots, from the given one on, as if they had never run.
func (w *Writer) forgetSlots(service, from uint64) {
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
		if len(page.Failed) > 0 {
			w.putProgress(&plumbing.ProgressPage{Service: service, Page: page.Page, Succeeded: page.Succeeded})
		}
	}
	for _, old := range slices.Collect(attemptsTable.Group(w.live.db, key{a: service})) {
		attemptsTable.Put(w.tx, &plumbing.Attempts{Service: service, Slot: old.Slot, Runs: old.Runs})
	}
}

// FirstFailure returns the last task of a service's lowest slot that has failed for good, or nil.
// Of a gang it is the member that failed.
func (s *Snapshot) FirstFailure(service uint64) *messages.Task {
	if s.GangPlacement(service).GetBroken() {
		for task := range s.Tasks(service, 0) {
			failedForGood := task.State == taskFailed && s.SlotOutcome(service, task.Slot) == failed
			if failedForGood && s.LastTask(service, task.Slot) == task {
				return task
			}
		}
	}
	for page := range progressTable.Group(s.db, key{a: service}) {
		for i, word := range page.Failed {
			if word != 0 {
				return s.LastTask(service, page.Page*slotsPerPage+uint64(i*wordBits+bits.TrailingZeros64(word)))
			}
		}
	}
	return nil
}

const itemsPerPage = 256

// item returns a slot's item, or nothing if it has none.
func (s *Snapshot) item(service, slot uint64) string {
	items := itemTable.Get(s.db, key{a: service, b: slot / itemsPerPage}).GetItems()
	if at := slot % itemsPerPage; at < uint64(len(items)) {
		return items[at]
	}
	return ""
}

// Items visits a service's items, by slot.
func (s *Snapshot) Items(service uint64) iter.Seq[string] {
	return func(yield func(string) bool) {
		for page := range itemTable.Group(s.db, key{a: service}) {
			for _, item := range page.Items {
				if item != "" && !yield(item) {
					return
				}
			}
		}
	}
}

// hasItems reports whether these are the service's items, in any order.
func (s *Snapshot) hasItems(service *plumbing.Service, items []string) bool {
	return slices.Equal(slices.Sorted(s.Items(service.Id)), slices.Compact(slices.Sorted(slices.Values(items))))
}

func setOf[T comparable](list []T) map[T]bool {
	set := make(map[T]bool, len(list))
	for _, member := range list {
		set[member] = true
	}
	return set
}

// setItems makes the items those of the service, which is the caller's own copy, and reports whether
// that changed anything. An item that stays keeps its slot, and a new one gets a slot never used,
// so that it cannot inherit another's task or outcome.
func (w *Writer) setItems(service *plumbing.Service, items []string) bool {
	unseen := setOf(items)
	service.Slots = uint64(len(unseen))

	edited := make(map[uint64][]string)
	assign := func(slot uint64, item string) {
		number := slot / itemsPerPage
		if edited[number] == nil {
			edited[number] = make([]string, itemsPerPage)
			copy(edited[number], itemTable.Get(w.live.db, key{a: service.Id, b: number}).GetItems())
		}
		edited[number][slot%itemsPerPage] = item
	}
	for page := range itemTable.Group(w.live.db, key{a: service.Id}) {
		for i, item := range page.Items {
			if slot := page.Page*itemsPerPage + uint64(i); item != "" && !unseen[item] {
				assign(slot, "")
				w.markSlot(service.Id, slot, noOutcome)
				attemptsTable.Delete(w.tx, w.live.Attempts(service.Id, slot))
			}
			delete(unseen, item)
		}
	}
	for _, item := range items {
		if unseen[item] {
			delete(unseen, item)
			assign(service.SlotLimit, item)
			service.SlotLimit++
		}
	}

	for _, number := range slices.Sorted(maps.Keys(edited)) {
		page := &plumbing.ItemPage{Service: service.Id, Page: number, Items: edited[number]}
		for len(page.Items) > 0 && page.Items[len(page.Items)-1] == "" {
			page.Items = page.Items[:len(page.Items)-1]
		}
		if len(page.Items) == 0 {
			itemTable.Delete(w.tx, page)
		} else {
			itemTable.Put(w.tx, page)
		}
	}
	return len(edited) > 0
}

func (w *Writer) dropItems(service *plumbing.Service) {
	itemTable.DeleteAll(w.tx, itemTable.Group(w.live.db, key{a: service.Id}))
	service.SlotLimit, service.Slots = 0, 0
}

// changeItems does what applying the service with the changed list would.
func (w *Writer) changeItems(
	service *ServiceView, action *messages.Action, by string,
) (*messages.Change, *messages.Failure) {
	if !service.Spec.Itemised {
		return nil, messages.Failf(conflict, "%s has no items: give it a list under each", service.Name)
	}
	named := setOf(action.Items)
	items := slices.DeleteFunc(slices.Collect(w.live.Items(service.Id)), func(item string) bool { return named[item] })
	if action.Verb == messages.Verb_VERB_ADD_ITEMS {
		items = append(items, action.Items...)
	}
	if limit := validate.MaxSlots(service.Spec); len(items) > limit {
		return nil, messages.Failf(conflict, "%s would have %d items, and the limit is %d", service.Name,
			len(items), limit)
	}
	return w.applyService(&messages.ServiceDeclaration{Spec: service.Spec, Items: items, Source: service.Source}, by)
}
