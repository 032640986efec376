package staging

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/filetree"
	"github.com/troupe/troupe/internal/remove"
	"github.com/troupe/troupe/messages"
)

const (
	// A spare that is younger than sweepInterval is outside the cache's budget, since it takes no more room than a task
	// has just had. After that it stays only in the room that the cache leaves unused, and only for spareLife.
	sweepInterval = 15 * time.Second
	spareLife     = 10 * time.Minute
)

// spareKey names one input of a shared tree.
type spareKey struct{ source, path string }

// sourceOf returns a digest of a shared tree, and of what else must be the same for one task to get another's files.
func sourceOf(spec *messages.ServiceSpec, target filetree.Target) string {
	digest := sha256.Sum256(fmt.Appendf(nil, "%q %s %q %x %q",
		spec.Namespace, spec.Template.Driver(), spec.Template.User, target.Tree[:], target.Dir))
	return string(digest[:])
}

// spare is a file or a directory that a task has left as it was.
type spare struct {
	path  string
	since time.Time
	// inputs has the file or directory itself, and then all that lies beneath it.
	inputs []input
	charge int64
}

// spares hands inputs on from ended tasks, so a node has about as many copies as it has had tasks at once.
type spares struct {
	// room returns how many bytes old spares may take.
	room func() int64

	mu sync.Mutex
	// Each list has the oldest first. sweeper is set while there are any.
	files   map[spareKey][]*spare
	sweeper *time.Timer
}

func (s *spares) add(file *input, path string, contents []input) {
	fresh := &spare{path: path, since: time.Now(), inputs: append([]input{*file}, contents...)}
	// The rename has moved this time, so the next task's stamp is made anew.
	fresh.inputs[0].Stamp.Changed = 0
	for _, next := range fresh.inputs {
		fresh.charge += max(next.Size, minBlobCharge)
	}
	key := spareKey{file.Source, file.Path}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[key] = append(s.files[key], fresh)
	s.sweepLater()
}

func (s *spares) sweepLater() {
	if s.sweeper == nil && len(s.files) > 0 {
		s.sweeper = time.AfterFunc(sweepInterval, func() { s.sweep(time.Now()) })
	}
}

// take moves a spare for an input into a task's new directory, and returns the inputs that it has brought, if any.
func (s *spares) take(file *input, dir string) []input {
	key := spareKey{file.Source, file.Path}
	s.mu.Lock()
	list := s.files[key]
	if len(list) == 0 {
		s.mu.Unlock()
		return nil
	}
	last := list[len(list)-1]
	s.set(key, slices.Delete(list, len(list)-1, len(list)))
	s.mu.Unlock()
	to := dir + "/" + file.Path
	if err := unix.Rename(last.path, to); err != nil {
		_ = remove.All(last.path) // Close tries again
		return nil
	}
	if !areIntact(dir, last.inputs) {
		_ = remove.All(to) // what stays is in the way of the input, which then fails the task
		return nil
	}
	return last.inputs
}

func (s *spares) set(key spareKey, list []*spare) {
	if len(list) == 0 {
		delete(s.files, key)
	} else {
		s.files[key] = list
	}
}

func (s *spares) clear() { s.keepOnly(func(*spare) bool { return false }) }

func (s *spares) sweep(now time.Time) {
	room := s.room()
	s.keepOnly(func(next *spare) bool {
		age := now.Sub(next.since)
		fits := age < spareLife && next.charge <= room
		if fits {
			room -= next.charge
		}
		return fits || age < sweepInterval
	})
}

// keepOnly asks of each spare, beginning with the newest, and removes those that are not wanted.
func (s *spares) keepOnly(wanted func(*spare) bool) {
	var all []*spare
	unwanted := map[*spare]bool{}
	s.mu.Lock()
	for _, list := range s.files {
		all = append(all, list...)
	}
	slices.SortFunc(all, func(a, b *spare) int { return b.since.Compare(a.since) })
	for _, next := range all {
		if !wanted(next) {
			unwanted[next] = true
		}
	}
	for key, list := range s.files {
		s.set(key, slices.DeleteFunc(list, func(next *spare) bool { return unwanted[next] }))
	}
	if s.sweeper != nil {
		s.sweeper.Stop()
		s.sweeper = nil
	}
	s.sweepLater()
	s.mu.Unlock()
	for next := range unwanted {
		_ = remove.All(next.path) // Close tries again
	}
}
