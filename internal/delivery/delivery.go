package delivery

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
)

const (
	// commitBytes is how much is gathered for one write. It is also about the most that a kill can repeat.
	commitBytes = 256 << 10
	// maxPace bounds the pause between two requests, which lets one serve many short tasks.
	maxPace = 50 * time.Millisecond
	// A listing waits for between minWait and maxWait, and longer the longer nothing has happened.
	minWait, maxWait = 100 * time.Millisecond, 500 * time.Millisecond
	// maxPage and maxLive are the API's limits on the results and the live tasks of a listing.
	maxPage, maxLive = 5000, 1000
)

// ErrBegunAgain ends the delivery of an iteration that is no longer the job's.
var ErrBegunAgain = errors.New("the job was begun again")

// Order says how the output of several tasks is put together.
type Order int

const (
	// ByLine mixes the whole lines of all attempts, as they come.
	ByLine Order = iota
	// ByTask gives each slot's last attempt in one piece, in the order in which the slots finish.
	ByTask
	// BySlot is ByTask in the order of the slots, or of the List if there is one.
	BySlot
)

// Phase says how much more a delivery should wait for.
type Phase int

const (
	// Following goes on until the job ends.
	Following Phase = iota
	// Ending delivers what there is.
	Ending
	// Interrupted is Ending for a job that may be resumed. A task that is half delivered is not given up.
	Interrupted
)

// Sink takes output in pieces. A piece is bytes of one task that nothing else may come between.
type Sink interface {
	// Begin begins a piece. If the position that was last committed lies within one, it takes that up again.
	Begin(slot uint64, item string)
	Write(stream messages.LogStream, data []byte)
	// Retract takes back the standard output of the piece that is under way, if any. It reports false if that stays
	// where it would spoil what follows.
	Retract() bool
	End()
	// Commit writes out all that it has been given, and then records the position.
	Commit(position *Position) error
}

// Options describe a delivery.
type Options struct {
	Iteration uint32
	Order     Order
	// List is for Run in the order BySlot. It may be nil.
	List *List
	// Items says that the sink needs them.
	Items bool
	// Only has the slots to deliver, if not all of them.
	Only []uint64
	// Fresh says that the job has just been made, so that nothing on its nodes belongs to an earlier run.
	Fresh bool
	// Alone says that the job has one slot.
	Alone bool
	// Release says that nobody else will read the output, so that its node may delete what has been delivered.
	Release bool
	// Resumable says that a later delivery can go on from the position.
	Resumable bool
	// Phase is asked before each listing.
	Phase func() Phase
}

// Outcome sums up a delivery.
type Outcome struct {
	// Gaps has the slots whose output could not be delivered whole.
	Gaps []Gap
	// Unfinished says that some slot had not finished at the end, and Failed that some had failed.
	Unfinished, Failed bool
	// LeftOut counts the slots whose output an earlier delivery had given, wholly or in part.
	LeftOut int
	// ListDiffers says that the order of the List is not that of the slots.
	ListDiffers bool
	// OutOfOrder says that BySlot gave a slot's output after that of one which belongs later, as when an earlier
	// delivery had given that.
	OutOfOrder bool
	// Retried counts the slots that were delivered without their earlier attempts.
	Retried int
	// CPU is the total of the slots' last attempts, and PeakMemory the highest.
	CPU        time.Duration
	PeakMemory int64
}

// Gap is some slots whose output is missing for one reason.
type Gap struct {
	// Node is empty if they had none.
	Node string
	Why  error
	// Slots is sorted.
	Slots []uint64
}

// loss is why the output of one result is missing.
type loss struct {
	serial, node uint64
	why          error
	// spoilt says that a part of it stays in the sink, so that no later result of the slot can make up for it.
	spoilt bool
}

// Delivery passes a job's output to a sink, each byte once.
type Delivery struct {
	*Reader
	Options
	position *Position
	sink     Sink

	// serial is that of the last result that has been listed.
	serial uint64
	// shown is the slot from which that listing hid results. counted has those that were listed before it changed.
	shown   uint64
	counted Position
	// awaitsMember says that the last listing was cut short at a member of a gang that has yet to end.
	awaitsMember bool
	losses       map[uint64]loss
	outcome      Outcome
	// expiredDelivered says that the results that have expired were delivered before they did.
	expiredDelivered bool
	// served holds those of Only that have been dealt with.
	served map[uint64]bool
	// uncommitted counts the bytes that the sink has been given since the last commit.
	uncommitted    int
	began, lastNew time.Time

	groups groups
	lines  lines
}

// New returns a delivery that goes on from a position, which it changes.
func New(reader *Reader, options Options, position *Position, sink Sink) *Delivery {
	now := reader.cluster.Now()
	d := &Delivery{
		Reader: reader, Options: options, position: position, sink: sink, began: now, lastNew: now,
		losses: map[uint64]loss{}, served: map[uint64]bool{}, shown: allSlots,
	}
	d.Only = slices.Compact(slices.Sorted(slices.Values(d.Only)))
	if d.Release {
		reader.releases = map[uint64]*messages.OutputRange{}
	}
	// What another order had half delivered comes again from its beginning.
	if d.Order == ByLine {
		position.Group = nil
	} else {
		position.Tasks = nil
	}
	if position.Group == nil {
		sink.Retract()
		sink.End()
	} else {
		d.outcome.LeftOut++
	}
	d.outcome.LeftOut += len(position.Tasks)
	return d
}

// Run delivers until the job has ended, or the phase says to end. It may be called again if the job goes on after all.
// Missing output is no error: it is in the outcome.
func (d *Delivery) Run() (Outcome, error) {
	run := d.runGroups
	if d.Order == ByLine {
		run = d.runLines
	}
	last, err := run()
	if err != nil {
		return d.sumUp(), err
	}
	d.outcome.Unfinished = d.leavesUnfinished(last)
	if len(d.losses) == 0 && d.position.Group == nil && (d.Order != BySlot || d.passesUnfinished(last)) {
		d.position.Whole = last.Finished
	}
	return d.sumUp(), d.commit()
}

// passesUnfinished reports whether BySlot goes on past the slots that have not finished by a page. It does at the
// end, unless a later delivery can still give them their turn.
func (d *Delivery) passesUnfinished(p page) bool {
	return p.GetEnded() || p.phase == Ending || p.phase == Interrupted && !d.Resumable
}

// leavesUnfinished reports whether a selected slot has no result, once all the results there are have been delivered.
func (d *Delivery) leavesUnfinished(p page) bool {
	if len(d.Only) > 0 {
		return len(d.served) < len(d.Only)
	}
	return p.FirstUnfinished != nil
}

func (d *Delivery) sumUp() Outcome {
	type cause struct {
		node uint64
		why  string
	}
	outcome := d.outcome
	index := map[cause]int{}
	for _, slot := range slices.Sorted(maps.Keys(d.losses)) {
		lost := d.losses[slot]
		key := cause{node: lost.node, why: lost.why.Error()}
		if _, known := index[key]; !known {
			index[key] = len(outcome.Gaps)
			gap := Gap{Why: lost.why}
			if lost.node != 0 {
				gap.Node = d.nodeName(lost.node)
			}
			outcome.Gaps = append(outcome.Gaps, gap)
		}
		gap := &outcome.Gaps[index[key]]
		gap.Slots = append(gap.Slots, slot)
	}
	return outcome
}

// listing is a request for the next results, with the phase in which it was made.
type listing struct {
	*question
	phase Phase
}

// page is the answer to a listing.
type page struct {
	*messages.ListResultsResponse
	phase Phase
}

// last reports whether the delivery ends with this page.
func (p page) last() bool { return !p.More && (p.Ended || p.phase != Following) }

// listAfter asks for the results after a serial. If the page before had some and more slots are to finish, it first
// gives them a moment to do so.
func (d *Delivery) listAfter(serial uint64, before page, live uint32) listing {
	request := &messages.ListResultsRequest{Service: d.job.ID, After: serial, WithoutItems: !d.Items, MaxLive: live}
	phase := d.Phase()
	if len(d.Only) > 0 && len(d.served) == len(d.Only) {
		phase = max(phase, Ending)
	}
	var delay time.Duration
	if phase == Following {
		quiet := d.cluster.Now().Sub(d.lastNew)
		request.Wait = true
		request.WaitMillis = uint32(min(max(quiet/8, minWait), maxWait).Milliseconds())
		request.KnownNodes = slices.Sorted(maps.Keys(d.nodes))
		if len(before.GetResults()) > 0 && !before.More && before.FirstUnfinished != nil {
			delay = d.pace()
		}
		if d.awaitsMember {
			delay = minWait
		}
	}
	return listing{question: d.ask(0, request, delay), phase: phase}
}

// pace is a small share of the time so far, so that it adds little to a short run.
func (d *Delivery) pace() time.Duration { return min(d.cluster.Now().Sub(d.began)/32, maxPace) }

// paceAfter is the pause before the next read from a node that has sent so many bytes.
func (d *Delivery) paceAfter(reply *messages.ReadOutputResponse, size int) time.Duration {
	if !reply.CaughtUp || size >= commitBytes {
		return 0
	}
	return d.pace()
}

// awaitPage returns the answer to a listing.
func (d *Delivery) awaitPage(l listing) (page, error) {
	if err := d.await(l.question); err != nil {
		return page{}, err
	}
	if l.err != nil {
		return page{}, l.err
	}
	reply := l.reply.(*messages.ListResultsResponse)
	if reply.Iteration != d.Iteration {
		return page{}, ErrBegunAgain
	}
	maps.Copy(d.nodes, reply.Nodes)
	d.position.Whole = min(d.position.Whole, reply.Finished)
	d.expiredDelivered = reply.Expired <= d.position.Whole
	if l.request.(*messages.ListResultsRequest).Wait {
		at := slices.IndexFunc(reply.Results, isProvisional)
		if d.awaitsMember = at >= 0 && !reply.Ended; d.awaitsMember {
			reply.Results, reply.More = reply.Results[:at], false
		}
	}
	return page{ListResultsResponse: reply, phase: l.phase}, nil
}

// isProvisional reports whether a result's task is still being stopped, because another member has failed its gang.
// The result gets the sizes of the output when the task ends, and keeps its serial.
func isProvisional(result *messages.SlotResult) bool {
	return result.Node != 0 && result.EndedAt == 0 && result.Result == nil
}

// list makes a listing that does not wait.
func (d *Delivery) list(request *messages.ListResultsRequest) (page, error) {
	request.Service, request.WithoutItems = d.job.ID, !d.Items
	return d.awaitPage(listing{question: d.ask(0, request, 0)})
}

// count takes in a page of the results in the order of their serials, before any of them is delivered.
func (d *Delivery) count(p page) {
	for _, result := range p.Results {
		d.serial = result.Serial
		if d.counted.delivered(result) {
			continue
		}
		d.position.notice(result)
		d.lastNew = d.cluster.Now()
		d.outcome.CPU += time.Duration(result.Result.GetCpuNanos())
		d.outcome.PeakMemory = max(d.outcome.PeakMemory, result.Result.GetPeakMemoryBytes())
		d.outcome.Failed = d.outcome.Failed || result.State != messages.TaskState_TASK_STATE_SUCCEEDED
		if hasOutput(result) && d.selected(result.Slot) && !d.owed(result) && result.Serial != d.groups.streamed {
			d.outcome.LeftOut++
			d.groups.reached = max(d.groups.reached, d.groups.queue.rank(result.Slot))
		}
	}
}

func hasOutput(result *messages.SlotResult) bool {
	return sizesOf(result) != offsets{} || result.Expired
}

func (d *Delivery) selected(slot uint64) bool {
	_, found := slices.BinarySearch(d.Only, slot)
	return found || len(d.Only) == 0
}

// owed reports whether a result has yet to be delivered. One that this delivery has failed at is not tried again.
func (d *Delivery) owed(result *messages.SlotResult) bool {
	if lost, ok := d.losses[result.Slot]; ok && lost.serial == result.Serial || !d.selected(result.Slot) {
		return false
	}
	if result.Expired {
		return !d.expiredDelivered
	}
	return !d.position.delivered(result)
}

// settle notes that a result has been dealt with. If its output is not whole, gone says why.
func (d *Delivery) settle(result *messages.SlotResult, gone error) {
	d.position.setMissing(result.Slot, gone != nil)
	switch earlier := d.losses[result.Slot]; {
	case gone != nil:
		d.losses[result.Slot] = loss{serial: result.Serial, node: result.Node, why: gone, spoilt: earlier.spoilt}
	case !earlier.spoilt:
		delete(d.losses, result.Slot)
	}
	if len(d.Only) > 0 {
		d.served[result.Slot] = true
	}
	if result.State == messages.TaskState_TASK_STATE_SUCCEEDED {
		d.release(result.Task, result.Slot, offsets{Stdout: skipAll, Stderr: skipAll})
	}
}

func (d *Delivery) write(stream messages.LogStream, data []byte) {
	d.sink.Write(stream, data)
	d.uncommitted += len(data)
}

// commit may be called only while the position describes exactly what the sink has been given.
func (d *Delivery) commit() error {
	d.uncommitted = 0
	return d.sink.Commit(d.position)
}

func (d *Delivery) commitIfFull() error {
	if d.uncommitted < commitBytes {
		return nil
	}
	return d.commit()
}

// Dump delivers what there is, in the order of the slots: the finished ones, and then what the live ones have written.
// It is in place of Run, for a delivery that keeps no position.
func (d *Delivery) Dump() (Outcome, error) {
	d.serial = allSlots
	if len(d.Only) > 0 {
		d.groups.next = d.Only[0]
	}
	// A task that finishes between the two listings is then in both, and not in neither.
	before, err := d.list(&messages.ListResultsRequest{After: allSlots, MaxLive: maxLive})
	if err != nil {
		return Outcome{}, err
	}
	live := map[uint64]bool{}
	for _, task := range before.Live {
		live[task.Slot] = d.selected(task.Slot)
	}
	if _, err := d.deliverInOrder(page{phase: Ending}, func(slot uint64) { delete(live, slot) }); err != nil {
		return d.sumUp(), err
	}
	d.outcome.Unfinished = d.leavesUnfinished(before)
	for _, task := range before.Live {
		if live[task.Slot] {
			delete(live, task.Slot)
			if err := d.dumpLive(task); err != nil {
				return d.sumUp(), err
			}
		}
	}
	return d.sumUp(), d.commit()
}

func (d *Delivery) dumpLive(live *messages.LiveTask) error {
	g := d.beginGroup(live.Slot, live.Item)
	g.follow(live.Task)
	gone, err := d.readToEnd(live.Node, live.Task, live.Slot, g.Read, d.takeChunk)
	if gone != nil {
		d.losses[live.Slot] = loss{node: live.Node, why: gone}
	}
	d.endGroup()
	return err
}

// readToEnd passes on what a task that has no result has written so far. If its node cannot be read, gone says why.
func (d *Delivery) readToEnd(
	node, task, slot uint64, from offsets, take func(*messages.OutputChunk) error,
) (gone, err error) {
	for {
		q := d.ask(node, &messages.ReadOutputRequest{
			Service: d.job.ID, Node: node, Tasks: []*messages.OutputRange{rangeOf(task, slot, from)},
		}, 0)
		q.tries = tryOnce
		if err := d.await(q); err != nil || q.err != nil {
			return q.err, err
		}
		reply := q.reply.(*messages.ReadOutputResponse)
		for _, chunk := range reply.Chunks {
			if chunk.Problem != "" {
				return d.shortOn(node), nil
			}
			if err := take(chunk); err != nil {
				return nil, err
			}
			at := from.of(chunk.Stream)
			*at = max(*at, chunk.Offset+int64(len(chunk.Data)))
		}
		if reply.CaughtUp {
			return nil, nil
		}
	}
}
