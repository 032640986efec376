package delivery

import (
	"math"
	"slices"

	"github.com/troupe/troupe/messages"
)

// allSlots is above every slot.
const allSlots = math.MaxUint64

// Position says what has been delivered of one iteration of a job. It is stored as JSON, and the zero value is the
// beginning. Its size does not grow with the job's, unless output is missing.
type Position struct {
	// A result has been delivered if a step covers it or its serial is in Ahead, unless its slot is in Missing.
	Steps   []step   `json:"steps,omitempty"`
	Ahead   []uint64 `json:"ahead,omitempty"`
	Missing []uint64 `json:"missing,omitempty"`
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
	return p.covers(step{Below: result.Slot + 1, Serial: result.Serial}) || slices.Contains(p.Ahead, result.Serial)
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
	// stepTo returns the step that ends with a result.
	stepTo func(*messages.SlotResult) step
}

func bySerial(result *messages.SlotResult) step { return step{Below: allSlots, Serial: result.Serial} }

// pass moves past the results up to and including one, or past all if that is nil.
func (r *passer) pass(p *Position, last *messages.SlotResult) {
	for len(r.rest) > 0 {
		result := r.rest[0]
		r.rest = r.rest[1:]
		if to := r.stepTo(result); !p.covers(to) {
			p.Steps = append(slices.DeleteFunc(p.Steps, to.includes), to)
		}
		p.Ahead = slices.DeleteFunc(p.Ahead, func(serial uint64) bool { return serial == result.Serial })
		if result == last {
			return
		}
	}
}
