package staging

import (
	"container/list"
	"context"
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/sync/semaphore"
	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/internal/blob"
)

const (
	// The default budget is the smaller of a fixed size and a share of the disk.
	defaultBudget, defaultDiskShare = 10 << 30, 10
	// A pack and each blob in it count as at least so many bytes. That bounds the files, and the index in memory.
	minPackCharge, minBlobCharge = 64 << 10, 16 << 10
	// maxFetches and maxReads bound the buffers, each of which holds up to the largest blob.
	maxFetches, maxReads = 8, 4
	// maxDirect packs at once are written past the page cache. One that has waited directWait for its turn goes
	// through it instead, so that a slow disk does not set the pace of fetching.
	maxDirect  = 4
	directWait = 20 * time.Millisecond
)

// cache keeps the blobs that were fetched last. To stay within its budget, it drops the packs used longest ago.
type cache struct {
	store  blob.Store
	dir    string
	budget int64
	log    hclog.Logger
	load   func()

	fetching, reading, directWrites *semaphore.Weighted
	// One of these is set once the file system has made a reflink, or has refused to.
	clones, cannotClone atomic.Bool

	mu    sync.Mutex
	blobs map[blob.ID]cached
	// flights has a channel for each blob that is being fetched, which is closed when that is over.
	flights map[blob.ID]chan struct{}
	// packs has the one that was used last at its back. used includes the packs that are being written.
	packs list.List
	used  int64
}

type pack struct {
	path   string
	places []packed
	charge int64
	// element is nil once the pack has been dropped.
	element *list.Element
}

type cached struct {
	pack  *pack
	index int
}

func (c cached) place() packed { return c.pack.places[c.index] }

func newPack(path string, places []packed) *pack {
	charge := max(wholeBlocks(packSize(places)), minPackCharge, len(places)*minBlobCharge)
	return &pack{path: path, places: places, charge: int64(charge)}
}

func newCache(store blob.Store, dir string, budget int64, log hclog.Logger) *cache {
	c := &cache{
		store: store, dir: dir, budget: budget, log: log,
		fetching: semaphore.NewWeighted(maxFetches), reading: semaphore.NewWeighted(maxReads),
		directWrites: semaphore.NewWeighted(maxDirect),
		blobs:        map[blob.ID]cached{}, flights: map[blob.ID]chan struct{}{},
	}
	c.load = sync.OnceFunc(c.loadPacks)
	return c
}

// loadPacks takes on what an earlier agent has cached, as if it had been used in the order in which it was fetched.
func (c *cache) loadPacks() {
	if err := os.Mkdir(c.dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		c.log.Warn("cannot make the cache of inputs", "error", err)
	}
	if c.budget == 0 {
		c.budget = defaultBudget
		if size, _ := diskSpace(c.dir); size > 0 {
			c.budget = min(c.budget, size/defaultDiskShare)
		}
	}
	var files []fs.FileInfo
	entries, _ := os.ReadDir(c.dir) // what it misses is fetched again
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && info.Mode().IsRegular() && filepath.Ext(info.Name()) == packSuffix {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for _, info := range files {
		path := filepath.Join(c.dir, info.Name())
		places, err := readPack(path, info.Size())
		if err == nil {
			if found := newPack(path, places); c.makeRoom(found.charge) {
				c.insert(found)
				continue
			}
		}
		_ = os.Remove(path) // the next agent tries again
	}
}

const packSuffix = ".pack"

// add keeps blobs if it can. They are of use without that, so it cannot fail.
func (c *cache) add(blobs []blob.Blob) {
	if len(blobs) == 0 {
		return
	}
	fresh := newPack(filepath.Join(c.dir, rand.Text()+packSuffix), arrange(blobs))
	if !leavesRoom(c.dir, fresh.charge) || !c.makeRoom(fresh.charge) {
		return
	}
	turn, cancel := context.WithTimeout(context.Background(), directWait)
	defer cancel()
	direct := c.directWrites.Acquire(turn, 1) == nil
	if direct {
		defer c.directWrites.Release(1)
	}
	err := writePack(fresh.path, blobs, fresh.places, direct)
	if errors.Is(err, fs.ErrNotExist) && os.Mkdir(c.dir, 0o700) == nil {
		// Someone has deleted the cache, to make room.
		err = writePack(fresh.path, blobs, fresh.places, direct)
	}
	if err == nil {
		c.insert(fresh)
		return
	}
	c.log.Debug("cannot cache inputs", "error", err)
	_ = os.Remove(fresh.path) // it may not have been made
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used -= fresh.charge
}

// makeRoom drops packs until so many more bytes are within the budget, and counts those as used.
func (c *cache) makeRoom(charge int64) bool {
	if charge > c.budget {
		return false
	}
	var dropped []*pack
	c.mu.Lock()
	for c.used+charge > c.budget && c.packs.Len() > 0 {
		dropped = append(dropped, c.forget(c.packs.Front().Value.(*pack)))
	}
	fits := c.used+charge <= c.budget
	if fits {
		c.used += charge
	}
	c.mu.Unlock()
	removePacks(dropped...)
	return fits
}

// unused returns what is left of the budget, or nothing if the disk is nearly full.
func (c *cache) unused() int64 {
	c.load()
	if !leavesRoom(c.dir, 0) {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.budget - c.used
}

func (c *cache) insert(p *pack) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p.element = c.packs.PushBack(p)
	for i, place := range p.places {
		c.blobs[place.id] = cached{p, i}
	}
}

// forget takes a pack out of the index, and returns it. The caller holds mu, and then removes the file.
func (c *cache) forget(p *pack) *pack {
	if p.element == nil {
		return p
	}
	c.packs.Remove(p.element)
	p.element = nil
	c.used -= p.charge
	for _, place := range p.places {
		if c.blobs[place.id].pack == p {
			delete(c.blobs, place.id)
		}
	}
	return p
}

func removePacks(packs ...*pack) {
	for _, p := range packs {
		_ = os.Remove(p.path) // the next agent tries again
	}
}

func (c *cache) drop(p *pack) {
	c.mu.Lock()
	c.forget(p)
	c.mu.Unlock()
	removePacks(p)
}

func (c *cache) clear() {
	var dropped []*pack
	c.mu.Lock()
	for c.packs.Len() > 0 {
		dropped = append(dropped, c.forget(c.packs.Front().Value.(*pack)))
	}
	c.mu.Unlock()
	removePacks(dropped...)
}

// lookUp returns where a blob is, with a nil pack if it is not cached. If it is being fetched, it returns the flight.
func (c *cache) lookUp(id blob.ID) (_ cached, flight <-chan struct{}) {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := c.blobs[id]
	if found.pack != nil {
		c.packs.MoveToBack(found.pack.element)
	}
	return found, c.flights[id]
}

// writeAt writes a blob into a file, which shares its blocks with the cache where the file system can do that.
// The caller has just had the blob from a reader, so what is cached of it has been checked.
func (c *cache) writeAt(file *os.File, data blob.Blob, offset int64) error {
	shared := 0
	if len(data.Data) >= minClone && !c.cannotClone.Load() {
		shared = c.share(file, data.ID, offset)
	}
	return blob.WriteAt(file, data.Data[shared:], offset+int64(shared))
}

// share clones the whole blocks of a blob into a file, and returns their size.
func (c *cache) share(file *os.File, id blob.ID, offset int64) int {
	found, _ := c.lookUp(id)
	if found.pack == nil {
		return 0
	}
	source, err := os.Open(found.pack.path)
	if err != nil {
		return 0
	}
	defer source.Close()
	size := found.place().size / blockSize * blockSize
	if err := clone(file, offset, source, int64(found.place().offset), int64(size)); err != nil {
		if errors.Is(err, errors.ErrUnsupported) || errors.Is(err, unix.EXDEV) || errors.Is(err, unix.ENOTTY) {
			c.cannotClone.Store(true)
		}
		return 0
	}
	c.clones.Store(true)
	return size
}

// sharesAll reports whether a file of these blobs would take no room of its own.
func (c *cache) sharesAll(ids []blob.ID) bool {
	return c.clones.Load() && !slices.ContainsFunc(ids, func(id blob.ID) bool {
		found, _ := c.lookUp(id)
		return found.pack == nil || found.place().size < minClone && len(ids) == 1
	})
}
