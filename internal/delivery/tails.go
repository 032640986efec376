package delivery

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/messages"
)

// The replies of all the tails together are kept to about tailBytes, and each may have minTailBytes at least.
const tailBytes, minTailBytes = 32 << 20, 32 << 10

// tail reads all of a job's output on one node, in the order in which it is written.
type tail struct {
	node     uint64
	position []byte
	// fromEnd says that it has yet to find the node's present end, and begins there.
	fromEnd bool
	// closed is set once the node has refused. What it has then comes with the results, if at all.
	closed  bool
	reading *question
}

// addTails gives each known node a tail.
func (d *Delivery) addTails(fromEnd bool) {
	if len(d.lines.tails) == len(d.nodes) {
		return
	}
	for i, node := range slices.Sorted(maps.Keys(d.nodes)) {
		if i == len(d.lines.tails) || d.lines.tails[i].node != node {
			d.lines.tails = slices.Insert(d.lines.tails, i, &tail{node: node, fromEnd: fromEnd})
		}
	}
}

// join begins to follow a job that has a past. The nodes that have had its tasks may hold the output of results that
// have been replaced, so their tails begin at the end, and the tasks that run there are read one by one.
func (d *Delivery) join() error {
	d.lines.joined = true
	d.addTails(true)
	if err := d.drainTails(page{phase: Ending}, nil); err != nil {
		return err
	}
	p, err := d.list(&messages.ListResultsRequest{After: allSlots, MaxLive: maxLive})
	if err != nil {
		return err
	}
	unread := map[uint64]bool{}
	for _, live := range p.Live {
		if !d.selected(live.Slot) || unread[live.Node] {
			continue
		}
		t := d.taskOf(live.Task, live.Slot, live.Node)
		t.item, t.named, t.ahead = live.Item, true, true
		gone, err := d.readToEnd(live.Node, live.Task, live.Slot, t.read(), func(chunk *messages.OutputChunk) error {
			if len(chunk.Data) == 0 {
				return nil
			}
			return d.takeLines(t, chunk)
		})
		if err != nil {
			return err
		}
		unread[live.Node] = gone != nil
	}
	return nil
}

func (d *Delivery) askTail(t *tail, how tries, delay time.Duration) {
	t.reading.cancel()
	request := &messages.ReadOutputRequest{
		Service: d.job.ID, Node: t.node, Position: t.position, FromEnd: t.fromEnd,
		Wait: how == tryAlways && !t.fromEnd, MaxBytes: uint32(max(tailBytes/len(d.lines.tails), minTailBytes)),
	}
	if how != tryAlways {
		t.reading = d.ask(t.node, request, delay)
		t.reading.tries = how
		return
	}
	// This one goes even to a node that has been given up on, and so notices its return.
	t.reading = &question{request: request, node: t.node, tries: tryAlways}
	d.start(t.reading, delay)
}

// serveTails delivers the replies that have come, and reports whether there were any.
func (d *Delivery) serveTails() (busy bool, _ error) {
	for _, t := range d.lines.tails {
		if t.closed {
			continue
		}
		if t.reading == nil {
			d.askTail(t, tryAlways, 0)
		}
		if !d.poll(t.reading) {
			continue
		}
		busy = true
		if _, err := d.receiveTail(t, func(reply *messages.ReadOutputResponse) {
			size := 0
			for _, chunk := range reply.Chunks {
				size += len(chunk.Data)
			}
			d.askTail(t, tryAlways, d.paceAfter(reply, size))
		}); err != nil {
			return busy, err
		}
	}
	if d.uncommitted == 0 {
		return busy, nil
	}
	return busy, d.commit()
}

// receiveTail takes the answer of a tail, and reports whether more is to be had at once. It calls askNext before it
// writes anything, unless the request has failed.
func (d *Delivery) receiveTail(t *tail, askNext func(*messages.ReadOutputResponse)) (more bool, _ error) {
	q := t.reading
	t.reading = nil
	if q.err != nil {
		t.closed = !MayPass(q.err)
		return false, nil
	}
	reply := q.reply.(*messages.ReadOutputResponse)
	more = !t.fromEnd && !reply.CaughtUp
	t.position, t.fromEnd = reply.Position, false
	askNext(reply)

	var tasks []*task
	chunks := slices.DeleteFunc(reply.Chunks, func(chunk *messages.OutputChunk) bool {
		switch {
		case chunk.Iteration != d.Iteration || !d.selected(chunk.Slot):
		case chunk.Stream == messages.LogStream_LOG_STREAM_NOTICE:
			d.notify(fmt.Sprintf("slot %d: %s", chunk.Slot, chunk.Data))
		case d.lines.done.has(chunk.Task):
		case len(chunk.Data) > 0 || chunk.End && d.position.Tasks[chunk.Task] != nil:
			tasks = append(tasks, d.taskOf(chunk.Task, chunk.Slot, t.node))
			return false
		}
		return true
	})
	if err := d.nameTasks(tasks); err != nil {
		return false, err
	}
	for i, chunk := range chunks {
		var err error
		tasks[i].open = !chunk.End
		if len(chunk.Data) > 0 {
			err = d.takeLines(tasks[i], chunk)
		}
		if err == nil && chunk.End {
			err = d.endLines(tasks[i])
		}
		if err != nil {
			return false, err
		}
	}
	return more, nil
}

// drainTails reads the tails until they have passed all the output of some results, so that none of it is sent twice.
// At the end, and if there were earlier attempts, it reads every tail that answers.
func (d *Delivery) drainTails(p page, results []*messages.SlotResult) error {
	everyNode := p.GetEnded() && !p.GetMore() || p.phase != Following && !p.GetMore()
	awaited := map[uint64][]*messages.SlotResult{}
	for _, result := range results {
		everyNode = everyNode || result.Attempt > 1 && !p.More
		if !d.hasAll(result) {
			awaited[result.Node] = append(awaited[result.Node], result)
		}
	}
	var draining []*tail
	for _, t := range d.lines.tails {
		failing := t.reading != nil && t.reading.failures > 0
		if how := triesFor(awaited[t.node]); !t.closed && (how == tryPatiently || everyNode && !failing) {
			d.askTail(t, how, 0)
			draining = append(draining, t)
		}
	}
	for _, t := range draining {
		if err := d.drainTail(t, awaited[t.node], everyNode); err != nil {
			return err
		}
	}
	return nil
}

func triesFor(awaited []*messages.SlotResult) tries {
	if len(awaited) == 0 {
		return tryOnce
	}
	return tryPatiently
}

func (d *Delivery) drainTail(t *tail, awaited []*messages.SlotResult, toEnd bool) error {
	how := triesFor(awaited)
	for {
		if err := d.await(t.reading); err != nil {
			return err
		}
		if t.reading.err != nil && len(awaited) > 0 {
			// The results will be fetched or given up on without it.
			t.fromEnd = true
		}
		more, err := d.receiveTail(t, func(reply *messages.ReadOutputResponse) {
			if reply.CaughtUp {
				// If results keep coming, the next drain is sooner than this.
				d.askTail(t, tryAlways, 2*d.pace())
			} else {
				d.askTail(t, how, 0)
			}
		})
		if err != nil || t.reading == nil {
			return err
		}
		awaited = slices.DeleteFunc(awaited, d.hasAll)
		if !more || len(awaited) == 0 && !toEnd {
			t.reading.tries = tryAlways
			return nil
		}
	}
}
