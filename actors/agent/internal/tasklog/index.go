package tasklog

import "slices"

const (
	// maxIndexed bounds the records that are remembered of a log, beside those of the segment in use.
	maxIndexed = 4 * maxRecords
	// maxHints bounds the tasks whose last read is remembered.
	maxHints = 1024
)

// index has the records of one segment by task. It is made by reading the segment's headers.
type index struct {
	number uint64
	// scanned is how far the segment has been read. Complete is set if it had stopped growing by then.
	scanned  int64
	complete bool
	records  int
	tasks    map[uint64][]record
}

// indexCache holds the indexes that were used last, the latest last.
type indexCache struct {
	indexes []*index
	// hints says of a task with much output where its last read ended, so that the next need not look at every segment.
	hints map[uint64]hint
}

// hint says that a task had written so much before a segment.
type hint struct {
	segment uint64
	before  sizes
}

// index returns the index of a segment, up to its present end. It may be used while the view's lock is held.
func (v *view) index(number uint64, isLast bool) (*index, error) {
	cache := &v.indexes
	x := &index{number: number}
	if i := slices.IndexFunc(cache.indexes, func(x *index) bool { return x.number == number }); i >= 0 {
		x = cache.indexes[i]
		cache.indexes = slices.Delete(cache.indexes, i, i+1)
	}
	if !x.complete {
		if x.tasks == nil {
			x.tasks = map[uint64][]record{}
		}
		scanned, err := v.dir.scan(position{number, x.scanned}, func(r *record) {
			if r.kind != kindSummary {
				x.tasks[r.task] = append(x.tasks[r.task], *r)
				x.records++
			}
		})
		if err != nil {
			return nil, err
		}
		x.scanned, x.complete = scanned, !isLast
		cache.trim()
	}
	cache.indexes = append(cache.indexes, x)
	return x, nil
}

func (c *indexCache) trim() {
	total := 0
	for i, x := range slices.Backward(c.indexes) {
		total += x.records + 1
		if total > maxIndexed {
			c.indexes = slices.Delete(c.indexes, 0, i+1)
			return
		}
	}
}

// taskFinder finds the records of tasks for one request, which reads the end of the log only once.
type taskFinder struct {
	view  *view
	files listing
	last  *index
}

// recordsIn returns a task's records in a segment.
func (f *taskFinder) recordsIn(number, task, slot uint64) ([]record, error) {
	isLast := number == f.files.last()
	if !isLast {
		if s, err := f.view.summary(number); err != nil || task > s.lastTask || !s.mayHave(slot) {
			return nil, err
		}
	}
	f.view.mu.Lock()
	defer f.view.mu.Unlock()
	if isLast && f.last != nil {
		return f.last.tasks[task], nil
	}
	x, err := f.view.index(number, isLast)
	if err != nil {
		return nil, err
	}
	if isLast {
		f.last = x
	}
	return x.tasks[task], nil
}

// segmentsFor returns the segments that may have output of a task beyond some offsets.
func (f *taskFinder) segmentsFor(task uint64, skipped sizes) []uint64 {
	f.view.mu.Lock()
	defer f.view.mu.Unlock()
	if h := f.view.indexes.hints[task]; skipped.covers(h.before) {
		return f.files.from(h.segment)
	}
	return f.files.from(0)
}

// remember notes the first record of a task in a segment.
func (f *taskFinder) remember(first *record) {
	if first.before == (sizes{}) {
		return
	}
	f.view.mu.Lock()
	defer f.view.mu.Unlock()
	cache := &f.view.indexes
	if cache.hints == nil || len(cache.hints) >= maxHints {
		cache.hints = map[uint64]hint{}
	}
	cache.hints[first.task] = hint{first.position.segment, first.before}
}
