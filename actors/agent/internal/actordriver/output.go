package actordriver

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/messages"
)

const (
	// The oldest lines are dropped once a task has more than maxTaskBytes, or all together more than maxNodeBytes.
	maxTaskBytes, maxNodeBytes = 256 << 10, 32 << 20
	// lineOverhead is about what a line takes in memory besides its text, and counts towards those limits.
	lineOverhead = 128
	maxLineBytes = 16 << 10

	stdout = messages.LogStream_LOG_STREAM_STDOUT
	stderr = messages.LogStream_LOG_STREAM_STDERR
)

// output keeps in memory what actors have printed, until their tasks are pruned. Its zero value is empty.
type output struct {
	mu sync.Mutex
	// lines are by position, which rises with each line of any task.
	lines btree.Map[uint64, *line]
	// end is the position of the next line. Every line before oldest has been dropped.
	end, oldest uint64
	bytes       int
	// tasks has only those that have printed.
	tasks map[uint64]*taskOutput
	// grown is nil unless a reader waits. It is closed at the next line.
	grown chan struct{}
}

// taskOutput is one task's part of the output.
type taskOutput struct {
	ref *messages.TaskRef
	job bool
	// kept is in order. gap is the last line that was dropped, which stays in the output without its text.
	kept []*line
	gap  *line
	// written counts its lines, and lastAt is the time of the latest.
	written uint64
	lastAt  int64
	bytes   int
}

type line struct {
	task *taskOutput
	// number counts its task's lines from zero.
	position, number uint64
	at               int64
	attempt          uint32
	stream           messages.LogStream
	text             string
}

func (l *line) size() int { return len(l.text) + lineOverhead }

// add adds the lines of a text to a task's output.
func (o *output) add(t *task, at int64, stream messages.LogStream, text string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	own := o.tasks[t.ref.Id]
	if own == nil {
		if o.tasks == nil {
			o.tasks = make(map[uint64]*taskOutput)
		}
		own = &taskOutput{ref: t.ref, job: t.job}
		o.tasks[t.ref.Id] = own
	}
	// Readers rely on a task's times never going back.
	own.lastAt = max(own.lastAt, at)
	for text := range strings.SplitSeq(strings.TrimSuffix(text, "\n"), "\n") {
		o.push(&line{task: own, at: own.lastAt, attempt: t.attempt, stream: stream, text: copyLine(text)})
	}
	o.wakeReaders()
}

// copyLine returns a copy, so that a line does not hold on to the whole text that it came in.
func copyLine(text string) string {
	if len(text) > maxLineBytes {
		return fmt.Sprintf("%s [and %d more bytes]", text[:maxLineBytes], len(text)-maxLineBytes)
	}
	return strings.Clone(text)
}

func (o *output) push(l *line) {
	own := l.task
	l.position, l.number = o.end, own.written
	o.end++
	own.written++
	o.lines.Set(l.position, l)
	own.kept = append(own.kept, l)
	own.bytes += l.size()
	o.bytes += l.size()

	for own.bytes > maxTaskBytes {
		o.dropFirst(own)
	}
	for o.bytes > maxNodeBytes {
		o.dropFirst(o.oldestKept().task)
	}
}

func (o *output) oldestKept() (oldest *line) {
	o.lines.Ascend(o.oldest, func(_ uint64, l *line) bool {
		oldest = l
		return l == l.task.gap
	})
	o.oldest = oldest.position
	return oldest
}

func (o *output) dropFirst(own *taskOutput) {
	if own.gap != nil {
		o.lines.Delete(own.gap.position)
	}
	own.gap = own.kept[0]
	own.kept[0] = nil
	own.kept = own.kept[1:]
	if len(own.kept) == 0 {
		own.kept = nil
	}
	own.bytes -= own.gap.size()
	o.bytes -= own.gap.size()
	own.gap.text = ""
}

func (o *output) wakeReaders() {
	if o.grown != nil {
		close(o.grown)
		o.grown = nil
	}
}

func (o *output) remove(refs []*messages.TaskRef) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, ref := range refs {
		own := o.tasks[ref.Id]
		if own == nil {
			continue
		}
		for len(own.kept) > 0 {
			o.dropFirst(own)
		}
		o.lines.Delete(own.gap.position)
		delete(o.tasks, ref.Id)
	}
}

// list returns the tasks that have output, in order.
func (o *output) list() (refs []*messages.TaskRef) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, own := range o.tasks {
		refs = append(refs, own.ref)
	}
	slices.SortFunc(refs, func(a, b *messages.TaskRef) int { return cmp.Compare(a.Id, b.Id) })
	return refs
}
