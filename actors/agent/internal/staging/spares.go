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

// A spare is removed between spareLife and twice that after its task has ended. Spares are outside the cache's budget,
// since they take no more room than tasks have just had.
const spareLife = 15 * time.Second

// spareKey names one of the inputs that the tasks of a service share.
type spareKey struct {
	set  inputSet
	path string
}

// inputSet is a digest of the trees that tasks share, and of what else must be the same for one to get another's files.
type inputSet [sha256.Size]byte

func inputSetOf(service uint64, template *messages.TaskTemplate, shared []filetree.Target) inputSet {
	text := fmt.Appendf(nil, "%d %s %q", service, template.Driver(), template.User)
	for _, target := range shared {
		text = fmt.Appendf(text, " %x %q", target.Tree[:], target.Dir)
	}
	return sha256.Sum256(text)
}

// spare is a file or a directory that a task has left as it was.
type spare struct {
	path  string
	since time.Time
	// contents has all that lies beneath a directory.
	contents []input
}

// spares hands inputs on from ended tasks, so a service has about as many copies as it has tasks at once.
type spares struct {
	mu sync.Mutex
	// Each list has the oldest first. sweeper is set while there are any.
	files   map[spareKey][]spare
	sweeper *time.Timer
}

func (s *spares) add(key spareKey, path string, contents []input) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[key] = append(s.files[key], spare{path, time.Now(), contents})
	s.sweepLater()
}

func (s *spares) sweepLater() {
	if s.sweeper == nil && len(s.files) > 0 {
		s.sweeper = time.AfterFunc(spareLife, func() { s.removeOlder(spareLife) })
	}
}

// take moves a spare to a path, and reports whether it has.
func (s *spares) take(key spareKey, to string) (contents []input, taken bool) {
	s.mu.Lock()
	list := s.files[key]
	if len(list) == 0 {
		s.mu.Unlock()
		return nil, false
	}
	last := list[len(list)-1]
	s.set(key, slices.Delete(list, len(list)-1, len(list)))
	s.mu.Unlock()
	if err := unix.Rename(last.path, to); err != nil {
		_ = remove.All(last.path) // Close tries again
		return nil, false
	}
	return last.contents, true
}

func (s *spares) set(key spareKey, list []spare) {
	if len(list) == 0 {
		delete(s.files, key)
	} else {
		s.files[key] = list
	}
}

func (s *spares) clear() { s.removeOlder(0) }

func (s *spares) removeOlder(age time.Duration) {
	var paths []string
	s.mu.Lock()
	for key, list := range s.files {
		old := 0
		for ; old < len(list) && time.Since(list[old].since) >= age; old++ {
			paths = append(paths, list[old].path)
		}
		s.set(key, slices.Delete(list, 0, old))
	}
	if s.sweeper != nil {
		s.sweeper.Stop()
		s.sweeper = nil
	}
	s.sweepLater()
	s.mu.Unlock()
	for _, path := range paths {
		_ = remove.All(path) // Close tries again
	}
}
