package delivery

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

// List is a job's items in the order in which they are to be delivered. An item keeps its slot when its job is given
// another list, so that need not be the order of the slots, and the servers do not know it.
type List struct {
	// Items are as they are stored. A repeated one has its first place.
	Items []string
	// SlotLimit is above every slot that the job has had.
	SlotLimit uint64
}

// queue has the results that wait for their turn, if that does not go by slot. Their output waits on the nodes.
type queue struct {
	// slots is in the order of the list. A slot's rank is its index there.
	slots []uint64
	ranks map[uint64]uint64
	// next is the first rank that has yet to be looked at, and passed says of each whether it has had its turn.
	next   uint64
	passed []bool
	// waiting has the results by rank. They are encoded, which takes a fraction of the memory.
	waiting map[uint64][]byte
}

// rank is a slot's place in the order of delivery. Slots that the list lacks come last. The queue may be nil.
func (q *queue) rank(slot uint64) uint64 {
	if q == nil {
		return slot
	}
	if rank, listed := q.ranks[slot]; listed {
		return rank
	}
	return uint64(len(q.slots)) + slot
}

// makeQueue gives the delivery a queue, unless the order of the slots is that of its list.
func (d *Delivery) makeQueue() error {
	if d.List == nil || d.Order != BySlot {
		return nil
	}
	slots, err := d.slotsOf(d.List)
	if err != nil {
		return err
	}
	d.List = nil
	if slices.IsSorted(slots) {
		return nil
	}
	d.outcome.ListDiffers = true
	d.groups.queue = &queue{
		slots: slots, ranks: make(map[uint64]uint64, len(slots)), passed: make([]bool, len(slots)),
		waiting: map[uint64][]byte{},
	}
	for rank, slot := range slots {
		d.groups.queue.ranks[slot] = uint64(rank)
	}
	return nil
}

// slotsOf returns the slots of a list's items in its order, without those that the job no longer has.
func (d *Delivery) slotsOf(list *List) ([]uint64, error) {
	slots := slices.Repeat([]uint64{allSlots}, len(list.Items))
	// A list that has not been edited needs no index: each slot's item is the next one.
	var index map[string]int
	next := 0
	err := d.visitItems(list.SlotLimit, func(slot uint64, item string) {
		if next < len(list.Items) && list.Items[next] == item {
			slots[next] = slot
			next++
			return
		}
		if index == nil {
			index = make(map[string]int, len(list.Items))
			for at, listed := range slices.Backward(list.Items) {
				index[listed] = at
			}
		}
		if at, listed := index[item]; listed {
			slots[at] = slot
		}
	})
	return slices.DeleteFunc(slots, func(slot uint64) bool { return slot == allSlots }), err
}

// visitItems visits the slots below a limit that have an item, in their order.
func (d *Delivery) visitItems(limit uint64, visit func(slot uint64, item string)) error {
	for from := uint64(0); from < limit; {
		wanted := make([]uint64, min(limit-from, maxPage))
		for i := range wanted {
			wanted[i] = from + uint64(i)
		}
		p, err := d.list(&messages.ListResultsRequest{After: allSlots, ItemsOf: wanted})
		if err != nil {
			return err
		}
		answered := wanted[:min(max(len(p.Items), 1), len(wanted))]
		for _, slot := range answered {
			if item := p.Items[slot]; item != "" {
				visit(slot, item)
			}
		}
		from += uint64(len(answered))
	}
	return nil
}

// add takes in a result, in place of any that its slot has waiting.
func (q *queue) add(result *messages.SlotResult) (err error) {
	rank := q.rank(result.Slot)
	// A slot that was passed may have run again.
	q.next = min(q.next, rank)
	q.waiting[rank], err = proto.Marshal(result)
	return err
}

// due returns the ranks of the waiting results whose turn has come, which at the end is all of them.
func (q *queue) due(atEnd bool) (ranks []uint64) {
	for ; q.next < uint64(len(q.slots)); q.next++ {
		if _, waits := q.waiting[q.next]; waits {
			ranks = append(ranks, q.next)
		} else if !q.passed[q.next] {
			break
		}
	}
	if atEnd {
		return slices.Sorted(maps.Keys(q.waiting))
	}
	return ranks
}

// take removes some waiting results, and returns them.
func (q *queue) take(ranks []uint64) ([]*messages.SlotResult, error) {
	results := make([]*messages.SlotResult, len(ranks))
	for i, rank := range ranks {
		results[i] = &messages.SlotResult{}
		if err := proto.Unmarshal(q.waiting[rank], results[i]); err != nil {
			return nil, err
		}
		delete(q.waiting, rank)
		if rank < uint64(len(q.passed)) {
			q.passed[rank] = true
		}
	}
	return results, nil
}

// head returns the slot whose result the queue waits for, if there is one.
func (q *queue) head() (slot uint64, waits bool) {
	if q.next == uint64(len(q.slots)) {
		return allSlots, false
	}
	return q.slots[q.next], true
}

// deliverByList is deliverPage for a delivery with a queue.
func (d *Delivery) deliverByList(p page) error {
	q := d.groups.queue
	for _, result := range p.Results {
		if err := q.add(result); err != nil {
			return err
		}
	}
	if p.More {
		return nil
	}
	for ranks := range slices.Chunk(q.due(d.passesUnfinished(p)), maxPage) {
		results, err := q.take(ranks)
		if err != nil {
			return err
		}
		if err := d.deliverResults(results, d.position.mark); err != nil {
			return err
		}
	}
	return nil
}
