package staging

import (
	"crypto/sha256"
	"fmt"
	"os"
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

// spareKey is a digest of what makes two inputs the same.
type spareKey [sha256.Size]byte

func spareKeyOf(service uint64, template *messages.TaskTemplate, entry filetree.Entry) spareKey {
	text := fmt.Appendf(nil, "%d %s %q %o ", service, template.Driver(), template.User, uint32(entry.Mode))
	for _, id := range entry.Blobs {
		text = append(text, id[:]...)
	}
	return sha256.Sum256(text)
}

// spare is an input that a task has left as it was.
type spare struct {
	path  string
	since time.Time
}

// spares hands inputs on from ended tasks, so a service has about as many copies as it has tasks at once.
type spares struct {
	mu sync.Mutex
	// Each list has the oldest first. sweeper is set while there are any.
	files   map[spareKey][]spare
	sweeper *time.Timer
}

func (s *spares) add(key spareKey, path string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.files[key] = append(s.files[key], spare{path, time.Now()})
	s.sweepLater()
}

// addDir has a directory of spares removed in time, with whatever it still holds. No file has the zero key.
func (s *spares) addDir(path string) { s.add(spareKey{}, path) }

func (s *spares) sweepLater() {
	if s.sweeper == nil && len(s.files) > 0 {
		s.sweeper = time.AfterFunc(spareLife, func() { s.removeOlder(spareLife) })
	}
}

// take moves a spare to a path, and reports whether it has.
func (s *spares) take(key spareKey, to string) bool {
	s.mu.Lock()
	list := s.files[key]
	if len(list) == 0 {
		s.mu.Unlock()
		return false
	}
	from := list[len(list)-1].path
	s.set(key, list[:len(list)-1])
	s.mu.Unlock()
	if err := unix.Rename(from, to); err != nil {
		_ = os.Remove(from) // Close tries again
		return false
	}
	return true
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
