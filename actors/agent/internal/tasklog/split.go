package tasklog

import (
	"bytes"
	"time"

	"github.com/troupe/troupe/messages"
)

const (
	// maxLine bounds a LogLine. A longer line is split.
	maxLine = 16 << 10
	// holdTime is how long the start of a line waits for its end before it is shown.
	holdTime = 250 * time.Millisecond
	// lineCost is what a line counts for in a batch, beside its text.
	lineCost = 32
)

// splitter turns records into lines. Where it cuts them depends only on the records and their times, so a reader that
// opens the log again gets the same lines, and can tell which it has had.
type splitter struct {
	// Lines from before since are dropped.
	since int64
	// unfinished has the tasks that are in the middle of a line.
	unfinished map[uint64]*unfinishedLines
	// held lists the starts of lines in the order in which they are due. It also has some that have been shown.
	held []heldLine

	// lines are ready, and count for so many bytes.
	lines []*messages.LogLine
	size  int
}

// unfinishedLines has the last line of each stream of a task.
type unfinishedLines [2]unfinishedLine

type unfinishedLine struct {
	// from is the last record with a part of the line.
	from record
	// text is the part that has not been shown, which is due at a time. Shown is set if an earlier part has been.
	text  []byte
	due   int64
	shown bool
}

type heldLine struct {
	line *unfinishedLine
	due  int64
}

// add takes a record, and returns whatever of its data is left once the lines count for limit bytes.
func (s *splitter) add(r *record, data []byte, limit int) (rest []byte) {
	s.showDue(r.at)
	task := s.unfinished[r.task]
	if task != nil && (r.kind == kindEnd || max(task[0].from.attempt, task[1].from.attempt) != r.attempt) {
		// The end of an attempt has no record if its keeper was killed.
		s.end(r.task, task)
		task = nil
	}
	if !r.kind.isOutput() {
		if r.kind != kindEnd {
			s.emit(r, data, false)
		}
		return nil
	}
	line := &unfinishedLine{}
	if task != nil {
		line = &task[r.kind]
	}
	line.from = *r
	for len(data) > 0 && s.size < limit {
		room := maxLine - len(line.text)
		if n := bytes.IndexByte(data[:min(len(data), room+1)], '\n'); n >= 0 {
			s.show(line, data[:n:n], false)
			data = data[n+1:]
		} else if len(data) > room {
			s.show(line, data[:room:room], true)
			data = data[room:]
		} else {
			break
		}
	}
	if s.size >= limit {
		rest, data = data, nil
	}
	s.hold(r, task, line, data)
	return rest
}

// hold keeps the start of a line, and forgets a task that is in the middle of none.
func (s *splitter) hold(r *record, task *unfinishedLines, line *unfinishedLine, start []byte) {
	if task == nil {
		if len(start) == 0 && !line.shown {
			return
		}
		task = &unfinishedLines{}
		task[r.kind] = *line
		line = &task[r.kind]
		s.unfinished[r.task] = task
	}
	if len(start) > 0 && len(line.text) == 0 {
		line.due = r.at + int64(holdTime)
		s.held = append(s.held, heldLine{line, line.due})
	}
	line.text = append(line.text, start...)
	if !task[0].isOpen() && !task[1].isOpen() {
		delete(s.unfinished, r.task)
	}
}

func (l *unfinishedLine) isOpen() bool { return l.shown || len(l.text) > 0 }

// show emits what is held of a line, followed by some text.
func (s *splitter) show(line *unfinishedLine, text []byte, partial bool) {
	if len(line.text) > 0 {
		text = append(line.text, text...)
	}
	s.emit(&line.from, text, partial)
	line.text, line.shown = nil, partial
}

// showDue emits the starts of lines that were due before a time.
func (s *splitter) showDue(now int64) {
	for len(s.held) > 0 {
		first := s.held[0]
		waiting := len(first.line.text) > 0 && first.line.due == first.due
		if waiting && first.due >= now {
			return
		} else if waiting {
			s.show(first.line, nil, true)
		}
		s.held = s.held[1:]
	}
}

// end ends the lines that a task did not. They stay partial, since they have no line feed, and a partial line without
// text says that no more will come.
func (s *splitter) end(id uint64, task *unfinishedLines) {
	for i := range task {
		line := &task[i]
		if len(line.text) > 0 {
			s.show(line, nil, true)
		}
		if line.shown {
			s.show(line, nil, true)
		}
	}
	delete(s.unfinished, id)
}

func (s *splitter) emit(from *record, text []byte, partial bool) {
	if from.at >= s.since {
		s.push(&messages.LogLine{
			Task: from.task, Slot: from.slot, Attempt: from.attempt, At: from.at, Stream: from.kind.stream(),
			Text: text, Partial: partial, Lost: from.kind == kindLoss,
		})
	}
}

func (s *splitter) push(line *messages.LogLine) {
	s.lines = append(s.lines, line)
	s.size += len(line.Text) + lineCost
}

func (s *splitter) take() []*messages.LogLine {
	lines := s.lines
	s.lines, s.size = nil, 0
	return lines
}
