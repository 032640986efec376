package tasklog

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/internal/oldlog"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	// maxLastError bounds what is remembered of standard error.
	maxLastError = 256
	// maxOverdraft is how much a job's task that is being stopped may write beyond the budget.
	maxOverdraft = 4 << 20
)

// Task describes a task to its writer.
type Task struct {
	Key                layout.Key
	Attempt, Iteration uint32
	// Job is set for a task of a job.
	Job bool
	// OnWait, if set, is told again and again why the task waits for room, and is given nothing when that is over.
	OnWait func(reason string)
}

// Writer stores the output of one task. It is safe for concurrent use, but each stream has one caller at a time.
type Writer struct {
	log  *log
	task Task
	// stopped is closed by StopWaiting.
	stopped  chan struct{}
	stopOnce sync.Once

	mu      sync.Mutex
	written sizes
	// overdraft counts what was written without room since StopWaiting.
	overdraft int64
	// dropped counts the bytes that could not be stored since the last that could, and cause is why.
	dropped int64
	cause   error
	// short says why some of the task's output is not stored, if any is not.
	short string
	// segments are the last two that the task has output in.
	segments  [2]uint64
	lastError lastLine
}

// NewWriter returns the writer of a task's output. It makes no file for a service until there is output.
func (s *Store) NewWriter(task Task) (*Writer, error) {
	w := &Writer{log: s.logOf(task.Key.Service), task: task, stopped: make(chan struct{})}
	if task.Job {
		if err := w.log.markJob(); err != nil {
			return w, fmt.Errorf("cannot store its output: %s", describeError(err))
		}
	}
	return w, nil
}

// Resume goes on after what an earlier process has stored of the task's attempt. It returns the time of the last
// output of each stream. It must be called before any write.
func (w *Writer) Resume() (latest map[messages.LogStream]time.Time, _ error) {
	latest = map[messages.LogStream]time.Time{}
	dir := w.log.dir
	files, err := dir.list()
	if err != nil {
		return nil, err
	}
	var found bool
	for _, number := range slices.Backward(files.segments) {
		if s := dir.storedSummary(number); s != nil && !s.mayHave(w.task.Key.Slot) {
			continue
		}
		// One segment more is read for the time of a stream that has been quiet since just before the last began.
		enough := found
		_, err := dir.scan(position{segment: number}, func(r *record) {
			if r.task != w.task.Key.ID || r.attempt != w.task.Attempt || r.kind == kindSummary {
				return
			}
			found = true
			w.written = sizes{max(w.written[0], r.after()[0]), max(w.written[1], r.after()[1])}
			if at := time.Unix(0, r.at); r.kind.isOutput() && at.After(latest[r.kind.stream()]) {
				latest[r.kind.stream()] = at
			}
		})
		if err != nil || enough {
			return latest, err
		}
	}
	if w.written != (sizes{}) {
		return latest, nil
	}
	latest, err = oldlog.LatestTimes(w.log.store.dir, w.task.Key)
	if len(latest) > 0 {
		// An earlier release has stored the beginning, and what follows must not pass for it.
		w.written = sizes{1, 1}
	}
	return latest, err
}

// TryWrite stores up to MaxChunk bytes, unless the task would have to wait. It does not keep the data.
func (w *Writer) TryWrite(stream messages.LogStream, data []byte, at time.Time) bool {
	return w.write(kindOf(stream), data, at) == nil
}

// Write stores any amount, and waits for as long as a job's task has no room, or until StopWaiting. A zero time stands
// for the moment at which the data is stored. If ctx ends first it reports false, and Sizes says how far it has got.
func (w *Writer) Write(ctx context.Context, stream messages.LogStream, data []byte, at time.Time) bool {
	for chunk := range slices.Chunk(data, MaxChunk) {
		if !w.writeOrWait(ctx, stream, chunk, at) {
			return false
		}
	}
	return true
}

func (w *Writer) writeOrWait(ctx context.Context, stream messages.LogStream, data []byte, at time.Time) bool {
	write := func() error { return w.write(kindOf(stream), data, cmp.Or(at, time.Now())) }
	if write() == nil {
		return true
	}
	var reported bool
	defer func() {
		if reported {
			w.task.OnWait("")
		}
	}()
	for began := time.Now(); ; {
		retry := w.log.store.nextRetry()
		err := write()
		if err == nil {
			return true
		}
		// A wait that is over at once, or is for a reader, is no news.
		if w.task.OnWait != nil && time.Since(began) >= retryInterval && !errors.Is(err, errAhead) {
			reported = true
			w.task.OnWait("waits to write its output: " + describeError(err))
		}
		select {
		case <-retry:
		case <-w.stopped:
		case <-ctx.Done():
			return false
		}
	}
}

// StopWaiting is for a task that is to stop. From then on, what there is no room for is dropped.
func (w *Writer) StopWaiting() { w.stopOnce.Do(func() { close(w.stopped) }) }

func (w *Writer) mayWait() bool {
	select {
	case <-w.stopped:
		return false
	default:
		return w.task.Job
	}
}

// write returns an error only if the task is to wait.
func (w *Writer) write(k kind, data []byte, at time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reportDropped(at)
	err := w.append(k, data, at, !w.task.Job)
	if err != nil && w.mayWait() {
		return err
	}
	if err != nil && w.task.Job && w.overdraft < maxOverdraft {
		w.overdraft += int64(len(data))
		err = w.append(k, data, at, true)
	}
	if err != nil {
		w.dropped += int64(len(data))
		w.cause = err
	}
	w.written[k] += int64(len(data))
	if k == kindStderr {
		w.lastError.add(data)
	}
	return nil
}

func (w *Writer) append(k kind, data []byte, at time.Time, urgent bool) error {
	r := record{
		kind: k, task: w.task.Key.ID, slot: w.task.Key.Slot, attempt: w.task.Attempt, iteration: w.task.Iteration,
		at: at.UnixNano(), before: w.written,
	}
	err := w.log.append(&r, data, urgent)
	if err == nil && k.isOutput() && r.position.segment != w.segments[1] {
		w.segments = [2]uint64{w.segments[1], r.position.segment}
	}
	return err
}

// reportDropped says in the log what was dropped, once it can. For a job that is at the task's end, since a notice
// after each chunk would use up the reserve.
func (w *Writer) reportDropped(at time.Time) {
	if w.dropped > 0 && !w.task.Job {
		w.storeLoss(at)
	}
}

func (w *Writer) storeLoss(at time.Time) {
	text := fmt.Sprintf("%s of output could not be stored: %s", units.Bytes(w.dropped), describeError(w.cause))
	w.short = text
	if err := w.append(kindLoss, []byte(text), at, true); err == nil {
		w.dropped = 0
	}
}

// Notice stores a remark of Troupe's own, if there is room.
func (w *Writer) Notice(text string, at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.append(kindNotice, []byte(units.Truncate(text, maxLine)), at, true)
}

// NoteMissing says that the task may have written more than it was possible to get. It counts one more byte of
// standard output than is stored, so that no reader takes the output for whole.
func (w *Writer) NoteMissing(text string, at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	_ = w.append(kindLoss, []byte(units.Truncate(text, maxLine)), at, true) // the sizes tell in any case
	w.written[kindStdout]++
	w.short = text
}

// Close marks the end of the task's output.
func (w *Writer) Close(at time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.dropped > 0 {
		w.storeLoss(at)
	}
	if w.task.Job || w.written != (sizes{}) {
		_ = w.append(kindEnd, nil, at, true) // the task's result says as much
	}
}

// Conclude adds the sizes of a job's output to its task's last status, after Close. A task whose output is not all
// stored has not succeeded.
func (w *Writer) Conclude(status *messages.TaskStatus) {
	if !w.task.Job {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if status.Result == nil {
		status.Result = &messages.TaskResult{}
	}
	status.Result.OutputKept = true
	status.Result.StdoutBytes, status.Result.StderrBytes = w.written[kindStdout], w.written[kindStderr]
	if w.short != "" && status.State == messages.TaskState_TASK_STATE_SUCCEEDED {
		status.State, status.Reason = messages.TaskState_TASK_STATE_FAILED, w.short
	}
}

// NoteCrash says that the task has failed, so that a service keeps its last output if it is the first to do so.
func (w *Writer) NoteCrash() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.task.Job {
		w.log.noteCrash(w.task.Attempt, w.segments[:], time.Now())
	}
}

// Sizes returns how much the task has written, with anything that was dropped.
func (w *Writer) Sizes() (stdout, stderr int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.written[kindStdout], w.written[kindStderr]
}

// LastError is the start of the last line on standard error that was not blank.
func (w *Writer) LastError() string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return string(bytes.TrimSpace(w.lastError.text))
}

// lastLine remembers the start of a stream's last line that was not blank.
type lastLine struct {
	text []byte
	// open is set while that line has no line feed.
	open bool
}

func (l *lastLine) add(data []byte) {
	shown := bytes.TrimRight(data, " \t\r\n")
	line := shown[bytes.LastIndexByte(shown, '\n')+1:]
	if len(line) > 0 && (!l.open || len(line) < len(shown)) {
		l.text, l.open = l.text[:0], true
	}
	if l.open {
		rest, _, ended := bytes.Cut(data[len(shown)-len(line):], []byte{'\n'})
		l.text = append(l.text, rest[:min(len(rest), maxLastError-len(l.text))]...)
		l.open = !ended
	}
}
