package staging

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/troupe/troupe/internal/blob"
)

// reader is a store whose Get goes through the cache.
type reader struct {
	blob.Store
	cache *cache
	// keep is set if what it fetches is to be cached.
	keep bool
}

func (c *cache) reader(keep bool) blob.Store {
	c.load()
	return reader{Store: c.store, cache: c, keep: keep}
}

// Get implements [blob.Store]. It waits for the blobs that another call is fetching, and fetches the other missing ones
// a batch at a time.
func (r reader) Get(ctx context.Context, ids []blob.ID, use func(blob.Blob) error) error {
	g := &getter{reader: r}
	defer g.closePack()
	defer g.dropBatch()
	for len(ids) > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		var used bool
		var err error
		if data, fetched := g.batch[ids[0]]; fetched {
			used, err = true, use(blob.Blob{ID: ids[0], Data: data})
		} else if found, flight := r.cache.lookUp(ids[0]); found.pack != nil {
			used, err = g.read(ctx, found, use)
		} else if flight != nil {
			select {
			case <-flight:
			case <-ctx.Done():
			}
		} else {
			err = g.fetch(ctx, ids)
		}
		if err != nil {
			return err
		}
		if used {
			ids = ids[1:]
		}
	}
	return nil
}

// getter is the state of one call of Get.
type getter struct {
	reader
	// batch is what it has fetched last, which is in buffer. While it has one, it counts among the fetches.
	batch  map[blob.ID][]byte
	buffer *blob.Buffer
	// file is that of the pack that it has read from last.
	pack *pack
	file *os.File
}

func (g *getter) dropBatch() {
	if g.buffer != nil {
		g.buffer.Return()
		g.cache.fetching.Release(1)
	}
	g.batch, g.buffer = nil, nil
}

func (g *getter) closePack() {
	if g.file != nil {
		g.file.Close()
	}
	g.pack, g.file = nil, nil
}

// read passes on a blob of the cache. If that is not intact, it drops the pack instead.
func (g *getter) read(ctx context.Context, found cached, use func(blob.Blob) error) (used bool, err error) {
	place := found.place()
	if place.size >= minClone {
		if err := g.cache.reading.Acquire(ctx, 1); err != nil {
			return false, err
		}
		defer g.cache.reading.Release(1)
	}
	buffer := blob.Borrow(place.size)
	defer buffer.Return()
	if g.pack != found.pack {
		g.closePack()
		if g.file, err = os.Open(found.pack.path); err == nil {
			g.pack = found.pack
		}
	}
	got := blob.Blob{ID: place.id, Data: buffer.Bytes[:place.size]}
	if err == nil {
		_, err = g.file.ReadAt(got.Data, int64(place.offset))
	}
	if err == nil {
		err = got.Check()
	}
	if err == nil {
		return true, use(got)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		g.cache.log.Warn("a cached input is damaged, and is fetched again", "file", found.pack.path, "error", err)
	}
	g.cache.drop(found.pack)
	return false, nil
}

var errBatchFull = errors.New("the batch is full")

// fetch gets the first batch of those blobs that are not cached, and that no other call is fetching.
func (g *getter) fetch(ctx context.Context, ids []blob.ID) (err error) {
	g.dropBatch()
	if err := g.cache.fetching.Acquire(ctx, 1); err != nil {
		return err
	}
	g.buffer = blob.Borrow(blob.MaxSize)
	claimed, done := g.cache.claim(ids)
	defer done()
	if len(claimed) == 0 {
		return nil
	}
	var blobs []blob.Blob
	g.batch = make(map[blob.ID][]byte, len(claimed))
	free := g.buffer.Bytes
	err = g.Store.Get(ctx, claimed, func(got blob.Blob) error {
		if len(got.Data) > len(free) {
			return errBatchFull
		}
		data := free[:copy(free, got.Data)]
		free = free[len(data):]
		blobs = append(blobs, blob.Blob{ID: got.ID, Data: data})
		g.batch[got.ID] = data
		return nil
	})
	if g.keep {
		g.cache.add(blobs)
	}
	if err != nil && len(blobs) == 0 {
		return storeError{err}
	}
	// After some blobs, an error is met again when the one that caused it is wanted.
	return nil
}

// claim picks the blobs that the caller is to fetch. Other calls wait for those until it calls done.
func (c *cache) claim(ids []blob.ID) (claimed []blob.ID, done func()) {
	flight := make(chan struct{})
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		if len(claimed) == blob.BatchSize {
			break
		}
		if c.blobs[id].pack == nil && c.flights[id] == nil {
			c.flights[id] = flight
			claimed = append(claimed, id)
		}
	}
	return claimed, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, id := range claimed {
			delete(c.flights, id)
		}
		close(flight)
	}
}
