package tasklog

import (
	"bytes"
	"errors"
	"slices"
)

// tail says where the last lines of each task begin.
type tail struct {
	// end is the end of the log when the tail was found.
	end position
	// tasks lacks those that are shown whole.
	tasks map[uint64]*taskTail
	// short is set if a task would have more lines to show, had they not been rotated away.
	short bool
}

// taskTail is the search for one task's last lines, which goes backwards, and then its result.
type taskTail struct {
	// wanted is how many more lines are.
	wanted  int
	streams [2]streamTail
	// first is the earliest record that has been seen. Its task had written nothing before it if whole is set.
	first position
	whole bool
}

type streamTail struct {
	seen bool
	// If cut is set, the lines to show begin after skip bytes of the record at that position.
	cut  *position
	skip int
}

// findTail finds the last lines that the selected tasks had written by a time. It reads the data only of those lines.
func (v *view) findTail(selected *selection, lines int, until int64) (*tail, error) {
	files, err := v.list()
	if err != nil {
		return nil, err
	}
	t := &tail{tasks: map[uint64]*taskTail{}}
	for _, number := range slices.Backward(files.from(0)) {
		if number != files.last() {
			if s, err := v.summary(number); err != nil {
				return nil, err
			} else if selected.skips(s) {
				continue
			}
		}
		file, err := v.dir.open(number, headerReads)
		if err != nil {
			return nil, err
		} else if file == nil {
			continue
		}
		var records []record
		size, err := file.scan(0, func(r *record) {
			if r.kind.isOutput() && r.at <= until && selected.has(r) {
				records = append(records, *r)
			}
		})
		if number == files.last() {
			t.end = position{number, size}
		}
		for i := len(records) - 1; i >= 0 && err == nil; i-- {
			err = t.search(file, &records[i], lines, files.job)
		}
		file.close()
		if err != nil {
			return nil, err
		}
	}
	for _, task := range t.tasks {
		t.short = t.short || task.wanted > 0 && !task.whole
	}
	return t, nil
}

// search counts the lines of a record, which comes before all that it has been given.
func (t *tail) search(file *segment, r *record, lines int, job bool) error {
	task := t.tasks[r.task]
	if task == nil {
		task = &taskTail{wanted: lines}
		t.tasks[r.task] = task
	}
	task.whole = r.before == sizes{}
	if stream := &task.streams[r.kind]; stream.cut == nil {
		data, err := file.data(r)
		if errors.Is(err, errDamaged) {
			return nil // the reader tells of it
		} else if err != nil {
			return err
		}
		task.count(stream, r.position, data)
	}
	// A service's task may have run before, if it was restarted in place.
	if job && task.whole && task.streams[0].cut == nil && task.streams[1].cut == nil {
		delete(t.tasks, r.task)
	}
	return nil
}

// count goes back over the ends of lines in some data, and cuts the stream at the first that is not wanted.
func (t *taskTail) count(stream *streamTail, at position, data []byte) {
	end := bytes.LastIndexByte(data, '\n')
	if !stream.seen {
		end = len(data) - 1 // the last line counts even without a line feed
	}
	stream.seen = true
	for ; end >= 0; end = bytes.LastIndexByte(data[:end], '\n') {
		if t.wanted == 0 {
			stream.cut, stream.skip = &at, end+1
			return
		}
		t.wanted--
		t.first = at
	}
}

// skipped returns how much of a record's data comes before the tail, and whether that is all of the record. The tail
// may be nil.
func (t *tail) skipped(r *record) (n int, all bool) {
	if t == nil || t.tasks[r.task] == nil {
		return 0, false
	}
	task := t.tasks[r.task]
	if !r.kind.isOutput() {
		return 0, task.wanted == 0 && r.position.before(task.first)
	}
	switch stream := task.streams[r.kind]; {
	case stream.cut == nil || stream.cut.before(r.position):
		return 0, false
	case *stream.cut == r.position:
		return stream.skip, false
	}
	return 0, true
}
