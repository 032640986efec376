package delivery

import (
	"errors"
	"hash/crc32"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
)

var (
	// ErrDiffers is why a slot is missing whose output cannot be continued.
	ErrDiffers = errors.New("it ran again after a part had been printed, and began differently")
	errCut     = errors.New("it was stopped after a part had been printed")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// groups is the state of a delivery that goes a task at a time.
type groups struct {
	// next is the first slot that BySlot has yet to look at.
	next uint64
	// queue takes the place of next if the order is that of an edited list.
	queue *queue
	// reached is the highest rank whose output has been delivered, by this delivery or an earlier one.
	reached uint64
	// head is the first unfinished slot in the order, and has been since headSince.
	head      uint64
	headSince time.Time
	// streamed is the serial of the last result that was delivered ahead of its turn.
	streamed uint64
	// picked is the task for which a group has just been begun.
	picked *messages.LiveTask
	// probes counts the looks at live tasks, so that each gets its turn.
	probes int
	// standing is a read that only waits. While there is one, a node that paces its tasks by this reader does not.
	standing *question
}

// group is a slot whose output is being delivered. If its task is replaced, the next one's must begin with the same
// bytes, which are then skipped.
type group struct {
	Slot uint64 `json:"slot"`
	Item string `json:"item,omitempty"`
	// Printed is how much standard output has been delivered for the slot, and PrintedSum is its checksum.
	Printed    int64  `json:"printed"`
	PrintedSum uint32 `json:"printed_sum"`
	// Read is how far Task has been read, and ReadSum the checksum of its standard output until that reaches Printed.
	Task    uint64  `json:"task"`
	Read    offsets `json:"read"`
	ReadSum uint32  `json:"read_sum"`

	// differs is set once Task's output is known to begin with other bytes.
	differs bool
}

func (g *group) follow(task uint64) {
	if task != g.Task {
		g.Task, g.Read, g.ReadSum, g.differs = task, offsets{}, 0, false
	}
}

// accept takes the next bytes of the task, and returns those that are to be delivered.
func (g *group) accept(stream messages.LogStream, data []byte) []byte {
	if stream == stderr {
		g.Read.Stderr += int64(len(data))
		return data
	}
	if g.differs {
		return nil
	}
	if owed := g.Printed - g.Read.Stdout; owed > 0 {
		repeated := data[:min(owed, int64(len(data)))]
		data = data[len(repeated):]
		g.Read.Stdout += int64(len(repeated))
		g.ReadSum = crc32.Update(g.ReadSum, castagnoli, repeated)
		if g.Read.Stdout == g.Printed && g.ReadSum != g.PrintedSum {
			g.Read.Stdout, g.ReadSum, g.differs = 0, 0, true
			return nil
		}
	}
	g.Read.Stdout += int64(len(data))
	g.Printed += int64(len(data))
	g.PrintedSum = crc32.Update(g.PrintedSum, castagnoli, data)
	return data
}

// wanted is where to go on reading the task.
func (g *group) wanted(withStdout bool) offsets {
	if g.differs || !withStdout {
		return offsets{Stdout: skipAll, Stderr: g.Read.Stderr}
	}
	return g.Read
}

func (d *Delivery) beginGroup(slot uint64, item string) *group {
	d.position.Group = &group{Slot: slot, Item: item}
	d.sink.Begin(slot, item)
	return d.position.Group
}

func (d *Delivery) endGroup() {
	d.position.Group = nil
	d.sink.End()
}

// retract takes back the group's standard output if it can, so that the task is read from its beginning.
func (d *Delivery) retract(g *group) bool {
	if g.Printed > 0 && !d.sink.Retract() {
		return false
	}
	g.Printed, g.PrintedSum, g.Read.Stdout, g.ReadSum, g.differs = 0, 0, 0, 0, false
	return true
}

func (d *Delivery) takeBytes(stream messages.LogStream, data []byte) error {
	g := d.position.Group
	if data = g.accept(stream, data); len(data) > 0 {
		d.write(stream, data)
		d.releaseMost(g.Task, g.Slot, g.Read)
	}
	return d.commitIfFull()
}

// takeChunk ignores what follows a gap. The slot's result will show that it is short.
func (d *Delivery) takeChunk(chunk *messages.OutputChunk) error {
	data, _ := beyond(chunk, *d.position.Group.Read.of(chunk.Stream))
	return d.takeBytes(chunk.Stream, data)
}

func (d *Delivery) runGroups() (page, error) {
	defer func() { d.groups.standing.cancel() }()
	var p page
	if err := d.makeQueue(); err != nil {
		return p, err
	}
	for {
		if d.position.Group != nil {
			last, err := d.stream()
			if err != nil || d.position.Group != nil && last.phase == Interrupted {
				return last, err
			}
		}
		var err error
		if p, err = d.awaitResults(d.listAfter(d.serial, p, d.liveWanted(p))); err != nil {
			return p, err
		}
		d.count(p)
		whole, err := d.deliverPage(p)
		if err != nil || whole && p.last() {
			return p, err
		}
		if d.position.Group == nil && d.isWaiting(p) {
			if err := d.pickLive(p); err != nil {
				return p, err
			}
		}
	}
}

// deliverPage delivers what a page's results allow. It reports false if results have come since that must not be left.
func (d *Delivery) deliverPage(p page) (whole bool, _ error) {
	if d.Order == ByTask {
		return true, d.deliverResults(p.Results, d.stepBySerial)
	}
	if d.groups.queue != nil {
		return true, d.deliverByList(p)
	}
	for _, result := range p.Results {
		// A slot that was passed has run again.
		d.groups.next = min(d.groups.next, result.Slot)
	}
	if p.More || !p.last() && p.FirstUnfinished != nil && *p.FirstUnfinished <= d.groups.next {
		return false, nil
	}
	return d.deliverInOrder(p, func(uint64) {})
}

// deliverInOrder delivers from the next slot on, up to the first that has not finished, or past those at the
// end. It delivers no result that has not been counted, since a step vouches for all the lower serials.
func (d *Delivery) deliverInOrder(counted page, visit func(slot uint64)) (whole bool, _ error) {
	limit := d.shown
	if !d.passesUnfinished(counted) && counted.FirstUnfinished != nil {
		limit = min(limit, *counted.FirstUnfinished)
	}
	if len(d.Only) > 0 {
		limit = min(limit, d.Only[len(d.Only)-1]+1)
	}
	for more := true; more && d.groups.next < limit; {
		p, err := d.list(&messages.ListResultsRequest{
			FromSlot: new(d.groups.next), PageSize: uint32(min(limit-d.groups.next, maxPage)),
		})
		if err != nil {
			return false, err
		}
		more, limit = p.More, min(limit, p.shown())
		results := slices.DeleteFunc(p.Results, func(result *messages.SlotResult) bool { return result.Slot >= limit })
		later := slices.IndexFunc(results, func(result *messages.SlotResult) bool { return result.Serial > d.serial })
		if later >= 0 {
			results = results[:later]
		}
		err = d.deliverResults(results, func(result *messages.SlotResult) {
			visit(result.Slot)
			d.groups.next = result.Slot + 1
			d.position.stepTo(step{Below: d.groups.next, Serial: d.serial})
		})
		if err != nil || later >= 0 {
			return false, err
		}
		more = more && len(results) > 0
	}
	if limit != allSlots {
		d.groups.next = max(d.groups.next, limit)
	}
	return true, nil
}

// deliverResults delivers those results that are owed, and moves the position past each.
func (d *Delivery) deliverResults(results []*messages.SlotResult, move func(*messages.SlotResult)) error {
	if len(results) == 0 {
		return nil
	}
	visitor := &groupVisitor{Delivery: d, passer: passer{rest: results, move: move}}
	var spans []*span
	for _, result := range results {
		if d.owed(result) {
			spans = append(spans, spanOf(result, offsets{}))
		}
	}
	if g := d.position.Group; g != nil && len(spans) > 0 {
		// The job has ended without the slot that was being streamed.
		if !d.retract(g) {
			d.losses[g.Slot] = loss{why: errCut, spoilt: true}
		}
		d.endGroup()
	}
	if err := d.fetch(spans, visitor); err != nil {
		return err
	}
	visitor.pass(d.position, nil)
	return d.commit()
}

// groupVisitor delivers a list of results.
type groupVisitor struct {
	*Delivery
	passer
}

func (v *groupVisitor) Write(result *messages.SlotResult, stream messages.LogStream, data []byte) error {
	if v.position.Group == nil {
		v.beginGroup(result.Slot, result.Item).follow(result.Task)
	}
	return v.takeBytes(stream, data)
}

func (v *groupVisitor) End(result *messages.SlotResult, gone error) error {
	v.finishGroup(result, gone)
	v.pass(v.position, result)
	return v.commitIfFull()
}

func (d *Delivery) finishGroup(result *messages.SlotResult, gone error) {
	if g := d.position.Group; g != nil {
		if gone != nil && !d.retract(g) {
			d.losses[g.Slot] = loss{spoilt: true}
		}
		d.endGroup()
	}
	if rank := d.groups.queue.rank(result.Slot); d.Order == BySlot && hasOutput(result) && gone == nil {
		d.outcome.OutOfOrder = d.outcome.OutOfOrder || rank < d.groups.reached
		d.groups.reached = max(d.groups.reached, rank)
	}
	if result.Attempt > 1 {
		d.outcome.Retried++
	}
	d.settle(result, gone)
}
