// Package disk keeps blobs in a directory.
//
// Blobs are appended to packs, so a batch costs two syncs however many it has. A record enters a pack's index only
// once its data is durable, and so a crash leaves no record of a blob that is not whole. All records are also in
// memory.
//
// The caller of Put has checked each blob against its ID. From then on a CRC-32C guards the data, which costs a tenth
// as much. A blob that fails that check is forgotten, so that it can be put again.
package disk

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/blob"
)

// Config describes a store.
type Config struct {
	// Dir is made when the first blob is put.
	Dir string
	// Volatile is for a store that need not outlast the process. It makes no syncs.
	Volatile bool
	// Damaged, if set, is told of each blob that was found damaged and forgotten. It must not block.
	Damaged func(id blob.ID, file string)
	// Now and Space are the real clock and the file system's own figures unless they are set.
	Now   func() time.Time
	Space func() (free, total int64, err error)
}

// Store is a blob.Backend.
type Store struct {
	config Config
	// writers has an element for each batch that is being written.
	writers chan struct{}

	// mu is held while records are edited, but not while data is read or written.
	mu    sync.Mutex
	blobs map[blob.ID]location
	packs map[*pack]struct{}
	// open are the packs that take more, and that no writer has.
	open     []*pack
	nextPack uint64
	// promised is the size of the batches that are being written.
	promised int64
	closed   bool
}

// Open reads the indexes of a directory.
func Open(config Config) (*Store, error) {
	if config.Now == nil {
		config.Now = time.Now
	}
	if config.Space == nil {
		config.Space = func() (free, total int64, err error) { return spaceAt(config.Dir) }
	}
	s := &Store{
		config: config, writers: make(chan struct{}, maxWriters),
		blobs: make(map[blob.ID]location), packs: make(map[*pack]struct{}),
	}
	files, err := os.ReadDir(config.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, file := range files {
		extension := filepath.Ext(file.Name())
		number, err := strconv.ParseUint(strings.TrimSuffix(file.Name(), extension), 10, 63)
		if err != nil {
			continue
		}
		s.nextPack = max(s.nextPack, number+1)
		if path := packPath(config.Dir, number); file.Name() == filepath.Base(path)+dataSuffix {
			if err := s.load(&pack{path: path}); err != nil {
				return nil, fmt.Errorf("read the index of stored files: %w", err)
			}
		}
	}
	return s, nil
}

func (s *Store) load(p *pack) error {
	data, err := os.Stat(p.path + dataSuffix)
	if err != nil {
		return err
	}
	index, err := os.ReadFile(p.path + indexSuffix)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	p.size = data.Size()
	s.packs[p] = struct{}{}
	for record := range slices.Chunk(index, recordBytes) {
		id, l, ok := parseRecord(record)
		l.pack = p
		l.record = p.records
		p.records++
		if !ok || int64(l.offset)+int64(l.size) > p.size {
			continue
		}
		// Two puts at once, or a crash during compaction, leave two copies. The one that would last longer counts.
		if other, held := s.blobs[id]; !held || outlasts(l, other) {
			s.place(id, l)
		}
	}
	return nil
}

func outlasts(l, other location) bool {
	if (l.marked == 0) != (other.marked == 0) {
		return l.marked == 0
	}
	return cmp.Or(cmp.Compare(l.used, other.used), cmp.Compare(l.marked, other.marked)) > 0
}

// place records where a blob is. The caller holds the lock.
func (s *Store) place(id blob.ID, l location) {
	s.forget(id)
	s.blobs[id] = l
	l.pack.live += l.space()
}

// forget drops a blob from memory. The caller holds the lock.
func (s *Store) forget(id blob.ID) {
	if l, held := s.blobs[id]; held {
		l.pack.live -= l.space()
		delete(s.blobs, id)
	}
}

// Missing implements blob.Store.
func (s *Store) Missing(_ context.Context, ids []blob.ID) ([]blob.ID, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errClosed
	}
	now := s.config.Now().Unix()
	var missing []blob.ID
	changes := edits{}
	sizes := make(map[*pack]int64)
	for _, id := range ids {
		l, held := s.blobs[id]
		if held && int64(l.offset)+int64(l.size) > sizeOnDisk(l.pack, sizes) {
			s.dropDamaged(id, changes)
			held = false
		}
		switch {
		case !held:
			missing = append(missing, id)
		case l.marked != 0 || now-l.used >= int64(blob.UseInterval/time.Second):
			l.used = now
			l.marked = 0
			s.blobs[id] = l
			changes.add(l, appendRecord(nil, id, l))
		}
	}
	return missing, changes.write(!s.config.Volatile)
}

// sizeOnDisk returns the size of a pack's data, or -1 if someone has deleted it. It looks once for each pack.
func sizeOnDisk(p *pack, known map[*pack]int64) int64 {
	if _, ok := known[p]; !ok {
		info, err := os.Stat(p.path + dataSuffix)
		switch {
		case err == nil:
			known[p] = info.Size()
		case errors.Is(err, fs.ErrNotExist):
			known[p] = -1
		default:
			known[p] = p.size
		}
	}
	return known[p]
}

// dropDamaged forgets a blob whose data is lost. The caller holds the lock, and writes the changes.
func (s *Store) dropDamaged(id blob.ID, changes edits) {
	l := s.blobs[id]
	changes.add(l, nil)
	s.forget(id)
	if s.config.Damaged != nil {
		s.config.Damaged(id, l.pack.path+dataSuffix)
	}
}

var errClosed = errors.New("the server is stopping")

// Close waits for the puts that are being written. Later ones fail, at the latest when their contexts end.
func (s *Store) Close() {
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	for range maxWriters {
		s.writers <- struct{}{}
	}
}

// Empty reports whether the store has no files.
func (s *Store) Empty() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.packs) == 0
}
