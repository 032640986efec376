package delivery

import (
	"math"
	"slices"

	"github.com/troupe/troupe/messages"
)

// allSlots is above every slot.
const allSlots = math.MaxUint64

// Position says what has been delivered of one iteration of a job. It is stored as JSON, and the zero value is the
// beginning. Its size does not grow with the job's, unless output is missing or goes by an edited list.
type Position struct {
	// A result has been delivered if a step covers it, it is marked or its serial is in Ahead, unless its slot is in
	// Missing.
	Steps   []step   `json:"steps,omitempty"`
	Ahead   []uint64 `json:"ahead,omitempty"`
	Missing []uint64 `json:"missing,omitempty"`
	// Marks has a bit for each slot, which marks its result if that has a serial up to MarksSerial. It is for the order
	// of a list, which the next delivery may not share.
	Marks       []byte `json:"marks,omitempty"`
	MarksSerial uint64 `json:"marks_serial,omitempty"`
	// Whole is how many slots had finished when there was last nothing left to deliver. It vouches for results that
	// have expired since, which have lost their serials.
	Whole uint64 `json:"whole,omitempty"`
	// Group is the slot of which only a part has been delivered, when tasks are delivered one at a time.
	Group *group `json:"group,omitempty"`
	// Tasks has those whose lines are being delivered as they come, by ID.
	Tasks map[uint64]*task `json:"tasks,omitempty"`
}

// step covers the results of the slots below one, up to a serial. Delivering in the order of the slots raises the
// first, and delivering in the order of finishing raises the second.
type step struct {
	Below  uint64 `json:"below"`
	Serial uint64 `json:"serial"`
}

func (s step) includes(other step) bool { return other.Below <= s.Below && other.Serial <= s.Serial }

func (p *Position) covers(part step) bool {
	return slices.ContainsFunc(p.Steps, func(s step) bool { return s.includes(part) })
}

func (p *Position) delivered(result *messages.SlotResult) bool {
	if _, missing := slices.BinarySearch(p.Missing, result.Slot); missing {
		return false
	}
	covered := p.covers(step{Below: result.Slot + 1, Serial: result.Serial})
	return covered || p.isMarked(result) || slices.Contains(p.Ahead, result.Serial)
}

// bitOf returns where a slot's bit is in Marks.
func bitOf(slot uint64) (index int, mask byte) { return int(slot / 8), 1 << (slot % 8) }

func (p *Position) isMarked(result *messages.SlotResult) bool {
	index, mask := bitOf(result.Slot)
	return result.Serial <= p.MarksSerial && index < len(p.Marks) && p.Marks[index]&mask != 0
}

// notice is given each result in the order of the serials, so that a slot that has run again loses its mark.
func (p *Position) notice(result *messages.SlotResult) {
	if index, mask := bitOf(result.Slot); result.Serial > p.MarksSerial && index < len(p.Marks) {
		p.Marks[index] &^= mask
		p.MarksSerial = result.Serial
	}
}

// mark moves past one result. That must have been noticed, as must all with lower serials.
func (p *Position) mark(result *messages.SlotResult) {
	index, mask := bitOf(result.Slot)
	for len(p.Marks) <= index {
		p.Marks = append(p.Marks, 0)
	}
	p.Marks[index] |= mask
	p.MarksSerial = max(p.MarksSerial, result.Serial)
}

func (p *Position) stepTo(to step) {
	if !p.covers(to) {
		p.Steps = append(slices.DeleteFunc(p.Steps, to.includes), to)
	}
}

func (p *Position) setMissing(slot uint64, missing bool) {
	at, found := slices.BinarySearch(p.Missing, slot)
	switch {
	case missing && !found:
		p.Missing = slices.Insert(p.Missing, at, slot)
	case !missing && found && at == 0:
		p.Missing = p.Missing[1:]
	case !missing && found:
		p.Missing = slices.Delete(p.Missing, at, at+1)
	}
}

// passer moves a position past a list of results, in their order.
type passer struct {
	rest []*messages.SlotResult
	// move moves the position past the next result.
	move func(*messages.SlotResult)
}

// pass moves past the results up to and including one, or past all if that is nil.
func (r *passer) pass(p *Position, last *messages.SlotResult) {
	for len(r.rest) > 0 {
		result := r.rest[0]
		r.rest = r.rest[1:]
		r.move(result)
		p.Ahead = slices.DeleteFunc(p.Ahead, func(serial uint64) bool { return serial == result.Serial })
		if result == last {
			return
		}
	}
}
