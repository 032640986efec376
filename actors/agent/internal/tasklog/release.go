package tasklog

import (
	"sync"

	"github.com/troupe/troupe/messages"
)

// lead is how many segments a job may begin beyond the last that its reader has reached.
const lead = 2

// Release is what a job's only reader asks of the store.
type Release struct {
	Service uint64
	// Segments are those of which it needs nothing more.
	Segments []uint64
	// LastAllowed is the last segment that tasks may begin until the next release.
	LastAllowed uint64
}

// SetReleaser makes readers honour OutputRelease. The function must lead to [Store.Release]. It must be set before
// any read, and only for a node whose output has no other reader.
func (rs *Readers) SetReleaser(release func(Release)) { rs.release = release }

// releases is what a job's reader has released. Its methods do nothing if it is nil.
type releases struct {
	service uint64
	send    func(Release)

	mu          sync.Mutex
	lastAllowed uint64
	// before and tasks are what has been released. A task is dropped from tasks once no segment can need it.
	before position
	tasks  map[uint64]sizes
	// needs says for a complete segment how much of each task must be released before it can go.
	needs map[uint64]map[uint64]sizes
	// ends has the tasks whose end is in a segment that needs has been made for.
	ends map[uint64]sizes
	// next is the first segment that has been neither deleted nor put in needs.
	next uint64
}

// applyRelease deletes the segments that a request has released the last of.
func (rs *Readers) applyRelease(request *messages.ReadOutputRequest) (*releases, error) {
	if rs.release == nil || request.Release == nil {
		return nil, nil
	}
	before, err := parsePosition(request.Release.Position)
	if err != nil {
		return nil, err
	}
	rs.mu.Lock()
	r := rs.releases[request.Service]
	if r == nil {
		r = &releases{
			service: request.Service, send: rs.release,
			tasks: map[uint64]sizes{}, needs: map[uint64]map[uint64]sizes{}, ends: map[uint64]sizes{},
		}
		rs.releases[request.Service] = r
	}
	rs.mu.Unlock()

	r.mu.Lock()
	defer r.mu.Unlock()
	if r.before.before(before) {
		r.before = before
	}
	v := rs.viewOf(request.Service)
	files, err := v.list()
	if err != nil || len(files.segments) == 0 {
		return r, err // the job's tasks may all be another driver's
	}
	if err := r.learnNeeds(v.dir, files); err != nil {
		return nil, err
	}
	for _, released := range request.Release.Tasks {
		old := r.tasks[released.Task]
		r.releaseTask(released.Task, sizes{max(old[0], released.StdoutOffset), max(old[1], released.StderrOffset)})
	}
	var free []uint64
	for number, needs := range r.needs {
		if len(needs) == 0 || number < r.before.segment {
			free = append(free, number)
			delete(r.needs, number)
		}
	}
	if len(free) > 0 {
		r.send(Release{Service: r.service, Segments: free, LastAllowed: r.lastAllowed})
	}
	return r, nil
}

// learnNeeds adds the segments that have become complete.
func (r *releases) learnNeeds(dir logDir, files listing) error {
	for _, number := range files.from(r.next) {
		if number == files.last() {
			break
		}
		needs := map[uint64]sizes{}
		var ended []uint64
		_, err := dir.scan(position{segment: number}, func(next *record) {
			if next.kind.isOutput() && !r.tasks[next.task].covers(sizesWith(next)) {
				need := needs[next.task]
				need[next.kind] = next.after()[next.kind]
				needs[next.task] = need
			} else if _, known := r.tasks[next.task]; known && next.kind == kindEnd {
				r.ends[next.task] = next.before
				ended = append(ended, next.task)
			}
		})
		if err != nil {
			return err
		}
		r.needs[number], r.next = needs, number+1
		for _, task := range ended {
			r.releaseTask(task, r.tasks[task])
		}
	}
	return nil
}

// sizesWith returns the offset after a record in its own stream, and zero for the other.
func sizesWith(r *record) (s sizes) {
	s[r.kind] = r.after()[r.kind]
	return s
}

func (r *releases) releaseTask(task uint64, released sizes) {
	r.tasks[task] = released
	for _, needs := range r.needs {
		if need, has := needs[task]; has && released.covers(need) {
			delete(needs, task)
		}
	}
	if total, ended := r.ends[task]; ended && released.covers(total) {
		delete(r.tasks, task)
		delete(r.ends, task)
	}
}

// allow lets the job's tasks write on, since the reader has reached a segment.
func (r *releases) allow(reached uint64) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if allowed := max(reached, 1) + lead; allowed > r.lastAllowed {
		r.lastAllowed = allowed
		r.send(Release{Service: r.service, LastAllowed: allowed})
	}
}
