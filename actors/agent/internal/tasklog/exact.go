package tasklog

import (
	"context"
	"encoding/binary"
	"errors"
	"io"

	"github.com/troupe/troupe/messages"
)

const (
	// maxResponse bounds a response, in which each chunk counts as chunkCost more than its data.
	maxResponse = 1 << 20
	chunkCost   = 48
	// Runs of a stream that are smaller than this are joined in one chunk. Larger ones are not worth the copy.
	joinBelow = 32 << 10
)

// response gathers the answer to a ReadOutputRequest.
type response struct {
	*messages.ReadOutputResponse
	// room is how many more bytes it may take.
	room int
	// reached is the last segment from which it has output.
	reached uint64
}

// ReadOutput does what driver.OutputKeeper describes.
func (rs *Readers) ReadOutput(
	ctx context.Context, request *messages.ReadOutputRequest,
) (*messages.ReadOutputResponse, error) {
	var w *watcher
	if request.Wait {
		w = rs.watch(request.Service)
		defer rs.unwatch(request.Service, w)
	}
	releases, err := rs.applyRelease(request)
	if err != nil {
		return nil, err
	}
	for {
		r, err := rs.viewOf(request.Service).read(request)
		if err != nil {
			return nil, err
		}
		releases.allow(r.reached)
		if len(r.Chunks) > 0 || !request.Wait || request.FromEnd || rs.isFinished() {
			return r.ReadOutputResponse, nil
		}
		select {
		case <-w.wake:
		case <-ctx.Done():
			return r.ReadOutputResponse, nil
		}
	}
}

func (v *view) read(request *messages.ReadOutputRequest) (r *response, err error) {
	r = &response{ReadOutputResponse: &messages.ReadOutputResponse{}, room: maxResponse}
	if request.MaxBytes > 0 {
		r.room = int(min(request.MaxBytes, maxResponse))
	}
	switch {
	case len(request.Tasks) > 0:
		err = v.readTasks(request.Tasks, r)
	case request.FromEnd:
		err = v.findEnd(r)
	default:
		err = v.readInOrder(request.Position, r)
	}
	return r, err
}

func (p position) encode() []byte {
	return binary.AppendUvarint(binary.AppendUvarint(nil, p.segment), uint64(p.offset))
}

func parsePosition(b []byte) (position, error) {
	segment, n := binary.Uvarint(b)
	offset, m := binary.Uvarint(b[max(n, 0):])
	if len(b) > 0 && (n <= 0 || m <= 0 || n+m != len(b) || offset > 1<<40) {
		return position{}, messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID,
			"the position is not one that the node has given")
	}
	return position{segment, int64(offset)}, nil
}

func (v *view) findEnd(r *response) error {
	files, err := v.list()
	if err != nil {
		return err
	}
	end := position{segment: files.last()}
	end.offset, err = v.dir.scan(end, func(*record) {})
	r.Position, r.CaughtUp, r.reached = end.encode(), true, end.segment
	return err
}

func (v *view) readInOrder(from []byte, r *response) error {
	start, err := parsePosition(from)
	if err != nil {
		return err
	}
	c, err := v.newCursor(start, wholeReads)
	if err != nil {
		return err
	}
	defer c.close()
	for r.room > 0 && !r.CaughtUp {
		var data []byte
		next, err := c.next()
		if err == nil && int(next.length) > r.room && len(r.Chunks) > 0 {
			c.at = next.position
			break
		} else if err == nil {
			data, err = c.data(&next)
		}
		switch g, isGap := errors.AsType[*gap](err); {
		case isGap:
			r.addProblem(&next, next.kind, g.text)
		case errors.Is(err, io.EOF):
			r.CaughtUp = true
		case err != nil:
			return err
		default:
			r.add(&next, 0, data)
		}
	}
	r.Position, r.reached = c.at.encode(), c.at.segment
	return nil
}

func (v *view) readTasks(ranges []*messages.OutputRange, r *response) error {
	files, err := v.list()
	if err != nil {
		return err
	}
	reader := &taskReader{taskFinder: taskFinder{view: v, files: files}, response: r}
	defer func() { reader.file.close() }()
	for _, wanted := range ranges {
		if err := reader.read(wanted); errors.Is(err, errFull) {
			return nil
		} else if err != nil {
			return err
		}
	}
	r.CaughtUp = true
	if len(r.Chunks) == 0 {
		r.reached = files.last()
	}
	return nil
}

var errFull = errors.New("the response is full")

// taskReader adds the output of tasks to a response.
type taskReader struct {
	taskFinder
	*response
	// file is the segment that was read last.
	file *segment
}

func (t *taskReader) read(wanted *messages.OutputRange) error {
	if wanted.Task < t.files.expired.belowTask {
		t.addProblem(&record{task: wanted.Task, slot: wanted.Slot}, kindStdout, "output is gone: it has expired")
		return nil
	}
	have := sizesOf(wanted)
	for _, number := range t.segmentsFor(wanted.Task, have) {
		records, err := t.recordsIn(number, wanted.Task, wanted.Slot)
		if err != nil {
			return err
		}
		if len(records) > 0 {
			t.remember(&records[0])
		}
		for i := range records {
			if err := t.readRecord(&records[i], &have); err != nil || records[i].kind == kindEnd {
				return err
			}
		}
	}
	return nil
}

// readRecord adds what a record has beyond some offsets, and moves those past it.
func (t *taskReader) readRecord(r *record, have *sizes) error {
	if have.covers(r.after()) && r.kind != kindEnd {
		return nil
	}
	if t.room <= 0 {
		return errFull
	}
	t.reached = max(t.reached, r.position.segment)
	for stream := range kind(len(have)) {
		if have[stream] < r.before[stream] {
			lost := *r
			lost.before = *have
			t.addProblem(&lost, stream,
				"output is gone: the node lacks "+describeBytes(stream, have[stream], r.before[stream]))
			have[stream] = r.before[stream]
		}
	}
	if r.kind == kindEnd {
		t.add(r, 0, nil)
	}
	if !r.kind.isOutput() || have.covers(r.after()) {
		return nil
	}
	data, err := t.data(r)
	skip := have[r.kind] - r.before[r.kind]
	have[r.kind] = r.after()[r.kind]
	if errors.Is(err, errDamaged) {
		t.addProblem(r, r.kind, t.view.dir.describeDamage(r))
		return nil
	} else if err != nil {
		return err
	}
	data = data[skip:]
	if n := max(t.room, 1); len(data) > n {
		t.add(r, skip, data[:n:n])
		return errFull
	}
	t.add(r, skip, data)
	return nil
}

func (t *taskReader) data(r *record) (data []byte, err error) {
	if t.file == nil || t.file.number != r.position.segment {
		t.file.close()
		t.file, err = t.view.dir.open(r.position.segment, taskReads)
		if err != nil {
			return nil, err
		}
		if t.file == nil {
			return nil, errDamaged
		}
	}
	if end := r.position.offset + r.size(); end > t.file.size {
		t.file.size = end // it may have grown since it was opened, and a read fails otherwise
	}
	return t.file.data(r)
}

func (r *response) newChunk(from *record) *messages.OutputChunk {
	chunk := &messages.OutputChunk{
		Task: from.task, Slot: from.slot, Attempt: from.attempt, Iteration: from.iteration, At: from.at,
	}
	r.Chunks = append(r.Chunks, chunk)
	r.room -= chunkCost
	return chunk
}

// add adds a record, whose data lacks the first bytes if they are skipped.
func (r *response) add(from *record, skipped int64, data []byte) {
	r.room -= len(data)
	switch from.kind {
	case kindEnd:
		r.newChunk(from).End = true
	case kindLoss:
		r.newChunk(from).Problem = string(data)
	case kindNotice:
		chunk := r.newChunk(from)
		chunk.Stream, chunk.Data = from.kind.stream(), data
	default:
		stream, offset := from.kind.stream(), from.before[from.kind]+skipped
		if n := len(r.Chunks); n > 0 && len(data) < joinBelow {
			last := r.Chunks[n-1]
			follows := last.Task == from.task && last.Stream == stream && last.Offset+int64(len(last.Data)) == offset
			if follows && len(last.Data) > 0 {
				last.Data = append(last.Data, data...)
				return
			}
		}
		chunk := r.newChunk(from)
		chunk.Stream, chunk.Offset, chunk.Data = stream, offset, data
	}
}

// addProblem says that output is gone, from where a record begins. The record is empty if its task is not known.
func (r *response) addProblem(from *record, stream kind, text string) {
	chunk := r.newChunk(from)
	chunk.Problem = text
	r.room -= len(text)
	if from.task != 0 && stream.isOutput() {
		chunk.Stream, chunk.Offset = stream.stream(), from.before[stream]
	}
}
