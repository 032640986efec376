package actordriver

import (
	"context"
	"math"
	"slices"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

const maxBatchBytes = 256 << 10

// reader reads the lines that a query selects. The output's lock guards it.
type reader struct {
	*output
	query *messages.LogQuery
	// It has yet to read the positions from next on, and before until.
	next, until uint64
	// skipped says how many of each task's lines come before the tail.
	skipped map[*taskOutput]uint64
}

// Logs implements [driver.Driver].
func (d *Driver) Logs(query *messages.LogQuery) driver.LogReader {
	o := &d.output
	o.mu.Lock()
	defer o.mu.Unlock()
	query = &messages.LogQuery{
		Service: query.Service, Tail: query.Tail, Follow: query.Follow, Since: query.Since,
		Slots: slices.Sorted(slices.Values(query.Slots)), Tasks: slices.Sorted(slices.Values(query.Tasks)),
	}
	r := &reader{output: o, query: query, until: o.end, skipped: map[*taskOutput]uint64{}}
	if query.Follow {
		r.until = math.MaxUint64
	}
	if query.Tail != nil {
		for _, own := range o.tasks {
			if r.selects(own.ref) {
				r.skipped[own] = own.written - min(own.written, uint64(*query.Tail))
			}
		}
	}
	return r
}

func (r *reader) selects(task *messages.TaskRef) bool {
	among := func(sorted []uint64, id uint64) bool {
		_, found := slices.BinarySearch(sorted, id)
		return found || len(sorted) == 0
	}
	return task.Service == r.query.Service && among(r.query.Slots, task.Slot) && among(r.query.Tasks, task.Id)
}

// Next implements [driver.LogReader].
func (r *reader) Next(ctx context.Context) (*messages.LogBatch, error) {
	for {
		batch, grown := r.poll()
		if grown == nil {
			return batch, nil
		}
		select {
		case <-grown:
		case <-ctx.Done():
			return batch, nil
		}
	}
}

// poll returns what there is to read. If that is nothing for now, it also returns a channel to wait on.
func (r *reader) poll() (*messages.LogBatch, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	batch, size := &messages.LogBatch{}, 0
	from := r.next
	r.next = min(r.end, r.until)
	r.lines.Ascend(from, func(position uint64, l *line) bool {
		if position >= r.until || size >= maxBatchBytes {
			r.next = position
			return false
		}
		if r.selects(l.task.ref) && l.at >= r.query.Since && l.number >= r.skipped[l.task] {
			batch.Lines = append(batch.Lines, l.show())
			size += l.size()
		}
		return true
	})
	batch.Done = r.next >= r.until
	if batch.Done || len(batch.Lines) > 0 {
		return batch, nil
	}
	if r.grown == nil {
		r.grown = make(chan struct{})
	}
	return batch, r.grown
}

func (l *line) show() *messages.LogLine {
	ref := l.task.ref
	shown := &messages.LogLine{
		Task: ref.Id, Slot: ref.Slot, Attempt: l.attempt, At: l.at, Stream: l.stream, Text: []byte(l.text),
	}
	if l == l.task.gap {
		shown.Stream, shown.Lost = messages.LogStream_LOG_STREAM_NOTICE, l.task.job
		shown.Text = []byte("earlier output is gone: a node keeps only the last lines of an actor")
	}
	return shown
}

// Finish implements [driver.LogReader].
func (r *reader) Finish() { r.endAt(&r.end) }

// Close implements [driver.LogReader].
func (r *reader) Close() { r.endAt(&r.next) }

func (r *reader) endAt(position *uint64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.until = min(r.until, *position)
	r.wakeReaders()
}
