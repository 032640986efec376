package tasklog

import (
	"os"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
)

const (
	// viewLife is how long what is known of a log is remembered without a read.
	viewLife = 30 * time.Second
	// listingLife is how long the listing of a job is used, unless another segment appears.
	listingLife = time.Second
)

// Readers reads the logs in a driver's directory, and wakes the readers that wait when it is told that one has grown.
// It changes no file, and is safe for concurrent use.
type Readers struct {
	dir layout.Dir
	// release is set by SetReleaser.
	release func(Release)

	// mu is never held while reading files.
	mu    sync.Mutex
	views map[uint64]*view
	// watchers has the readers that wait, by service.
	watchers map[uint64]map[*watcher]struct{}
	releases map[uint64]*releases
	finished bool
}

// watcher is a reader that waits for a log to grow.
type watcher struct {
	wake chan struct{}
	// oldGrew is set once a log of the earlier format may have grown. It is guarded by the lock of Readers.
	oldGrew bool
}

func (w *watcher) signal() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// NewReaders returns the readers of a directory.
func NewReaders(dir layout.Dir) *Readers {
	return &Readers{
		dir: dir, views: map[uint64]*view{}, watchers: map[uint64]map[*watcher]struct{}{},
		releases: map[uint64]*releases{},
	}
}

func (rs *Readers) watch(service uint64) *watcher {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	w := &watcher{wake: make(chan struct{}, 1)}
	if rs.watchers[service] == nil {
		rs.watchers[service] = map[*watcher]struct{}{}
	}
	rs.watchers[service][w] = struct{}{}
	return w
}

func (rs *Readers) unwatch(service uint64, w *watcher) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	delete(rs.watchers[service], w)
	if len(rs.watchers[service]) == 0 {
		delete(rs.watchers, service)
	}
}

// NotifyGrowth says that a log has grown.
func (rs *Readers) NotifyGrowth(service uint64) { rs.notify(service, false) }

// NotifyOldGrowth says that a keeper of an earlier release has stored output of a service.
func (rs *Readers) NotifyOldGrowth(service uint64) { rs.notify(service, true) }

func (rs *Readers) notify(service uint64, old bool) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for w := range rs.watchers[service] {
		w.oldGrew = w.oldGrew || old
		w.signal()
	}
}

// NotifyExpiry says that some of a service's output has expired.
func (rs *Readers) NotifyExpiry(service uint64) {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	delete(rs.views, service)
	delete(rs.releases, service)
}

// Rescan says that any log may have grown without a notification.
func (rs *Readers) Rescan() {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	for _, watchers := range rs.watchers {
		for w := range watchers {
			w.oldGrew = true
			w.signal()
		}
	}
}

// Finish finishes every reader, now and to come: there will be no more notifications.
func (rs *Readers) Finish() {
	rs.mu.Lock()
	rs.finished = true
	rs.mu.Unlock()
	rs.Rescan()
}

func (rs *Readers) isFinished() bool {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	return rs.finished
}

// view is what the readers of one log know of it. All of it can be read again from the files.
type view struct {
	dir  logDir
	idle *time.Timer

	mu       sync.Mutex
	files    listing
	listedAt time.Time
	// summaries has those of segments that no longer grow.
	summaries map[uint64]*summary
	indexes   indexCache
}

func (rs *Readers) viewOf(service uint64) *view {
	rs.mu.Lock()
	defer rs.mu.Unlock()
	if v := rs.views[service]; v != nil {
		v.idle.Reset(viewLife)
		return v
	}
	v := &view{dir: logDirOf(rs.dir, service), summaries: map[uint64]*summary{}}
	v.idle = time.AfterFunc(viewLife, func() {
		rs.mu.Lock()
		defer rs.mu.Unlock()
		if rs.views[service] == v {
			delete(rs.views, service)
		}
	})
	rs.views[service] = v
	return v
}

// list returns a listing that has the present last segment. It may also have segments that have just been deleted.
func (v *view) list() (listing, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	// A job may have thousands of segments.
	if v.files.job && v.files.last() > 0 && time.Since(v.listedAt) < listingLife {
		if _, err := os.Stat(v.dir.segment(v.files.last() + 1)); os.IsNotExist(err) {
			return v.files, nil
		}
	}
	files, err := v.dir.list()
	if err != nil {
		return files, err
	}
	v.files, v.listedAt = files, time.Now()
	for number := range v.summaries {
		if _, present := slices.BinarySearch(files.segments, number); !present {
			delete(v.summaries, number)
		}
	}
	return files, nil
}

// summary describes a segment that is not the last.
func (v *view) summary(number uint64) (s *summary, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	s = v.summaries[number]
	if s != nil {
		return s, nil
	}
	s, err = v.dir.summarize(number)
	if err == nil {
		v.summaries[number] = s
	}
	return s, err
}
