package delivery

import (
	"bytes"
	"maps"
	"slices"

	"github.com/troupe/troupe/messages"
)

// A line that has no end yet is held, up to maxHeldLine for one and maxHeld for all. A longer one is read again from
// its node once it has ended.
const (
	maxHeldLine = 1 << 20
	maxHeld     = 16 << 20
)

// lines is the state of a delivery that goes a line at a time.
type lines struct {
	// tails are in the order of their nodes' IDs.
	tails []*tail
	// joined is set once the results that were there at the start have been delivered.
	joined bool
	held   int
	// done has the tasks that have been delivered. A tail may yet bring them, if for a while it was answered by a copy
	// of its node's agent.
	done taskSet
}

// taskSet has a bit for each task, which keeps it small, since the IDs of a job's tasks are close together.
type taskSet map[uint64]uint64

func (s *taskSet) add(id uint64) {
	if *s == nil {
		*s = taskSet{}
	}
	(*s)[id/64] |= 1 << (id % 64)
}

func (s *taskSet) has(id uint64) bool { return (*s)[id/64]&(1<<(id%64)) != 0 }

// task is one whose lines are being delivered. It is forgotten once its slot's result has been.
type task struct {
	Slot uint64 `json:"slot"`
	// Printed is how far it has been delivered, which is always to the end of a line.
	Printed offsets `json:"printed"`

	id, node uint64
	item     string
	named    bool
	// seen is how far it is known to have written. held has the bytes after Printed, unless they are too many.
	seen offsets
	held [len(streams)][]byte
	// open says that a tail has brought some of it, and not its end. ahead says that it has been read other than by a
	// tail, which may yet bring the same bytes.
	open, ahead bool
	// unkept is its result, if only Logs has its output.
	unkept *messages.SlotResult
	// gone is set once some of it could not be read. Nothing more is delivered before its result is.
	gone error
}

func (t *task) heldOf(stream messages.LogStream) *[]byte {
	return &t.held[slices.Index(streams[:], stream)]
}

func (d *Delivery) taskOf(id, slot, node uint64) *task {
	t := d.position.Tasks[id]
	if t == nil {
		t = &task{Slot: slot}
		if d.position.Tasks == nil {
			d.position.Tasks = map[uint64]*task{}
		}
		d.position.Tasks[id] = t
	}
	t.id, t.node = id, node
	return t
}

func (d *Delivery) runLines() (page, error) {
	var p page
	l := d.listAfter(d.serial, p, 0)
	defer func() {
		l.cancel()
		for _, t := range d.lines.tails {
			t.reading.cancel()
			t.reading = nil
		}
	}()
	for {
		// While results wait, the tails go only as far as those need. Otherwise the tasks in between would pile up.
		busy, err := false, error(nil)
		if !p.GetMore() {
			busy, err = d.serveTails()
		}
		if err == nil && d.poll(l.question) {
			busy = true
			if p, err = d.awaitResults(l); err == nil {
				err = d.settleLines(p)
			}
			if err != nil || p.last() {
				return p, err
			}
			l = d.listAfter(d.serial, p, 0)
		}
		if err == nil && !busy {
			err = d.cluster.Wait()
		}
		if err != nil {
			return p, err
		}
	}
}

// settleLines delivers all that the tails have not brought of a page's results.
func (d *Delivery) settleLines(p page) error {
	d.count(p)
	d.lines.joined = d.lines.joined || d.Fresh
	for _, result := range p.Results {
		if !result.Expired && d.position.delivered(result) {
			d.lines.done.add(result.Task)
		}
	}
	owed := slices.DeleteFunc(slices.Clone(p.Results), func(r *messages.SlotResult) bool { return !d.owed(r) })
	if d.lines.joined {
		d.addTails(false)
		if err := d.drainTails(p, owed); err != nil {
			return err
		}
	}
	d.countMissedAttempts(owed)
	if err := d.forgetAttempts(owed, p.last()); err != nil {
		return err
	}
	spans := make([]*span, len(owed))
	for i, result := range owed {
		var from offsets
		if t := d.position.Tasks[result.Task]; t != nil {
			t.gone = nil
			from = t.read()
		}
		spans[i] = spanOf(result, from)
	}
	visitor := &lineVisitor{Delivery: d, passer: passer{rest: p.Results, move: d.stepBySerial}}
	if err := d.fetch(spans, visitor); err != nil {
		return err
	}
	visitor.pass(d.position, nil)
	if !d.lines.joined && !p.More && !p.Ended {
		if err := d.join(); err != nil {
			return err
		}
	}
	if len(p.Results) == 0 && d.uncommitted == 0 {
		return nil
	}
	return d.commit()
}

// read is how far a task's bytes are delivered or held.
func (t *task) read() offsets {
	read := t.Printed
	for _, stream := range streams {
		*read.of(stream) += int64(len(*t.heldOf(stream)))
	}
	return read
}

// hasAll reports whether the tails have brought every byte of a result, and can bring none again.
func (d *Delivery) hasAll(result *messages.SlotResult) bool {
	t := d.position.Tasks[result.Task]
	if t == nil {
		return sizesOf(result) == offsets{}
	}
	return !t.ahead && t.seen == sizesOf(result)
}

// countMissedAttempts counts the results of which no earlier attempt has been seen. A delivery that joins a job does
// not read the attempts that had ended by then.
func (d *Delivery) countMissedAttempts(results []*messages.SlotResult) {
	if d.Fresh {
		return
	}
	missed := map[uint64]uint64{}
	for _, result := range results {
		if result.Attempt > 1 {
			missed[result.Slot] = result.Task
		}
	}
	for id, t := range d.position.Tasks {
		if id < missed[t.Slot] {
			delete(missed, t.Slot)
		}
	}
	d.outcome.Retried += len(missed)
}

// forgetAttempts ends the lines of the earlier attempts at some results' slots. At the end it does so for every task
// that has no result.
func (d *Delivery) forgetAttempts(results []*messages.SlotResult, atEnd bool) error {
	last := make(map[uint64]uint64, len(results))
	for _, result := range results {
		last[result.Slot] = result.Task
	}
	var others []uint64
	for id, t := range d.position.Tasks {
		if lastID, finished := last[t.Slot]; finished && id < lastID || !finished && atEnd {
			others = append(others, id)
		}
	}
	slices.Sort(others)
	for _, id := range others {
		t := d.position.Tasks[id]
		if err := d.endLines(t); err != nil {
			return err
		}
		// A node that was lost may come back with more of an open one.
		if _, finished := last[t.Slot]; finished && !t.open {
			delete(d.position.Tasks, id)
			d.lines.done.add(id)
			d.release(id, t.Slot, offsets{Stdout: skipAll, Stderr: skipAll})
		}
	}
	return nil
}

// lineVisitor delivers the rest of some results.
type lineVisitor struct {
	*Delivery
	passer
	// task is that of the present result, once it has been looked up, and at is how far it has been read.
	task *task
	at   offsets
}

func (v *lineVisitor) begin(result *messages.SlotResult) {
	if v.task == nil {
		v.task = v.taskOf(result.Task, result.Slot, result.Node)
		v.task.item, v.task.named = result.Item, true
		if !result.Result.GetOutputKept() {
			v.task.unkept = result
		}
		v.at = v.task.read()
	}
}

func (v *lineVisitor) Write(result *messages.SlotResult, stream messages.LogStream, data []byte) error {
	v.begin(result)
	at := v.at.of(stream)
	chunk := &messages.OutputChunk{Stream: stream, Offset: *at, Data: data}
	*at += int64(len(data))
	return v.takeLines(v.task, chunk)
}

func (v *lineVisitor) End(result *messages.SlotResult, gone error) error {
	v.begin(result)
	t := v.task
	v.task = nil
	if gone != nil {
		t.gone = gone
	}
	if err := v.endLines(t); err != nil {
		return err
	}
	// A later delivery goes on from where this one could not.
	if t.gone == nil || t.Printed == (offsets{}) {
		delete(v.position.Tasks, result.Task)
	}
	if t.gone == nil {
		v.lines.done.add(result.Task)
	}
	v.settle(result, t.gone)
	v.pass(v.position, result)
	return v.commitIfFull()
}

// takeLines delivers the lines that a chunk completes, and holds what follows them.
func (d *Delivery) takeLines(t *task, chunk *messages.OutputChunk) error {
	stream, read := chunk.Stream, t.read()
	end := chunk.Offset + int64(len(chunk.Data))
	*t.seen.of(stream) = max(*t.seen.of(stream), end)
	if t.gone != nil {
		return nil
	}
	data, adjoins := beyond(chunk, *read.of(stream))
	if !adjoins {
		data = chunk.Data
	}
	whole := bytes.LastIndexByte(data, '\n') + 1
	rest := data[whole:]
	switch {
	case whole > 0 && adjoins:
		d.printHeld(t, stream, data[:whole])
	case whole > 0:
		if err := d.printAgain(t, stream, end-int64(len(rest))); err != nil || t.gone != nil {
			return err
		}
	case !adjoins:
		return nil
	}
	held := t.heldOf(stream)
	if len(*held)+len(rest) <= maxHeldLine && d.lines.held+len(rest) <= maxHeld {
		*held = append(*held, rest...)
		d.lines.held += len(rest)
	} else {
		d.dropHeld(t, stream)
	}
	return d.commitIfFull()
}

func (d *Delivery) dropHeld(t *task, stream messages.LogStream) {
	held := t.heldOf(stream)
	d.lines.held -= len(*held)
	*held = nil
}

// printHeld delivers what is held of a stream, and then some more.
func (d *Delivery) printHeld(t *task, stream messages.LogStream, more []byte) {
	held := *t.heldOf(stream)
	d.sink.Begin(t.Slot, t.item)
	d.write(stream, held)
	d.write(stream, more)
	d.sink.End()
	d.dropHeld(t, stream)
	*t.Printed.of(stream) += int64(len(held) + len(more))
	d.releaseMost(t.id, t.Slot, t.Printed)
}

// printAgain fetches and delivers a stream up to the end of a line, without holding any of it.
func (d *Delivery) printAgain(t *task, stream messages.LogStream, end int64) error {
	d.dropHeld(t, stream)
	again := &span{result: t.unkept, at: t.Printed, end: t.Printed, kept: t.unkept == nil}
	if again.kept {
		again.result = &messages.SlotResult{Task: t.id, Slot: t.Slot, Node: t.node}
	}
	*again.end.of(stream) = end
	at := *t.Printed.of(stream)
	d.sink.Begin(t.Slot, t.item)
	err := d.fetch([]*span{again}, writer(func(_ messages.LogStream, data []byte) error {
		whole := bytes.LastIndexByte(data, '\n') + 1
		if whole > 0 {
			d.write(stream, data[:whole])
			d.sink.End()
			*t.Printed.of(stream) = at + int64(whole)
		}
		// Within a line the position lags behind the sink, so a delivery that is resumed first retracts the piece.
		err := d.commitIfFull()
		if whole > 0 {
			d.sink.Begin(t.Slot, t.item)
		}
		d.write(stream, data[whole:])
		at += int64(len(data))
		return err
	}))
	if err != nil {
		return err
	}
	if t.gone = again.gone; t.gone != nil {
		d.sink.Retract()
	} else {
		*t.Printed.of(stream) = end
	}
	d.sink.End()
	return nil
}

// endLines delivers the last lines of a task that has ended, which have no line feed.
func (d *Delivery) endLines(t *task) error {
	for _, stream := range streams {
		read, seen := t.read(), *t.seen.of(stream)
		switch {
		case t.gone != nil || seen <= *t.Printed.of(stream):
			d.dropHeld(t, stream)
		case seen == *read.of(stream):
			d.printHeld(t, stream, nil)
		default:
			if err := d.printAgain(t, stream, seen); err != nil {
				return err
			}
		}
	}
	return nil
}

// nameTasks finds the items of the tasks that have none yet.
func (d *Delivery) nameTasks(tasks []*task) error {
	if !d.Items {
		return nil
	}
	wanted := map[uint64][]*task{}
	for _, t := range tasks {
		if !t.named {
			t.named = true
			wanted[t.Slot] = append(wanted[t.Slot], t)
		}
	}
	for len(wanted) > 0 {
		slots := slices.Sorted(maps.Keys(wanted))
		slots = slots[:min(len(slots), maxPage)]
		p, err := d.list(&messages.ListResultsRequest{After: allSlots, ItemsOf: slots})
		if err != nil {
			return err
		}
		// A reply has only the first of many long items, and none for a slot that has no item.
		answered := slots
		if len(p.Items) > 0 {
			through, _ := slices.BinarySearch(slots, slices.Max(slices.Collect(maps.Keys(p.Items))))
			answered = slots[:through+1]
		}
		for _, slot := range answered {
			for _, t := range wanted[slot] {
				t.item = p.Items[slot]
			}
			delete(wanted, slot)
		}
	}
	return nil
}
