package filetree

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/internal/blob"
)

const (
	// maxReads is how often a file that changes is read before that is an error.
	maxReads = 3
	// A long Store tells the store now and then that it still needs what it has put. Where that is slow, as with
	// millions of objects in a bucket, it works for touchRest times as long before it does so again.
	touchRest = 10
)

// StoreOptions may all be left out.
type StoreOptions struct {
	// Cache spares reading the files that have not changed, and learns the others.
	Cache *Cache
	// Progress is told of so many more bytes of the files that are done, and how many of them had to be put.
	// It is called from several goroutines.
	Progress func(done, put int64)
}

// Store puts the blobs of the listings that the store lacks, and returns the ID of each tree. With a nil store it
// only works out the IDs. A file that changes meanwhile is read again.
func Store(ctx context.Context, store blob.Store, listings []*Listing, options StoreOptions) ([]blob.ID, error) {
	s := &storer{store: store, StoreOptions: options, claimed: map[blob.ID]bool{}}
	s.nextTouch = wallClock().Add(blob.HoldInterval)
	var files []*file
	for _, listing := range listings {
		for _, file := range listing.files {
			if file.Size > 0 {
				files = append(files, file)
			}
		}
	}
	for reads := 1; len(files) > 0; reads++ {
		changed, err := s.storeFiles(ctx, files)
		if err != nil {
			return nil, err
		}
		if len(changed) > 0 && reads == maxReads {
			return nil, unfit("%q keeps changing while it is read", changed[0].source)
		}
		for _, file := range changed {
			if err := file.describeAgain(); err != nil {
				return nil, err
			}
		}
		files = changed
	}
	return s.storeManifests(ctx, listings)
}

func (f *file) describeAgain() error {
	info, err := f.listing.disk.Stat(f.source)
	if err != nil {
		return unreadable(f.source, err)
	}
	return f.describe(info)
}

// wallClock goes on while the machine sleeps, as the store's clock does.
func wallClock() time.Time { return time.Now().Round(0) }

type storer struct {
	store blob.Store
	StoreOptions
	nextTouch time.Time

	mutex sync.Mutex
	// claimed has the blobs that some batch has taken on. It is true for those that the store is known to have.
	claimed map[blob.ID]bool
}

// reading is one attempt to read a file. The storer's mutex guards changed and left.
type reading struct {
	*file
	// cached is set if the IDs of the blobs came from the cache.
	cached  bool
	changed bool
	// left counts the pieces that have yet to be read, and settled says that the result may be cached.
	left    int
	settled bool
}

type sourcePiece struct {
	piece
	from *reading
}

// storeFiles returns the files that have changed since they were described.
func (s *storer) storeFiles(ctx context.Context, files []*file) (changed []*file, err error) {
	readings := make([]reading, len(files))
	var known []blob.ID
	for i, file := range files {
		file.Blobs = s.Cache.lookUp(file)
		readings[i] = reading{file: file, cached: file.Blobs != nil, left: blobCount(file.Size)}
		known = append(known, file.Blobs...)
	}
	missing, err := s.missing(ctx, known)
	if err != nil {
		return nil, err
	}
	err = inBatches(ctx, s.storePieces, func(batches *batcher[sourcePiece]) error {
		for i := range readings {
			if err := s.addPieces(batches, &readings[i], missing); err != nil {
				return err
			}
		}
		return nil
	})
	for _, reading := range readings {
		if reading.changed {
			changed = append(changed, reading.file)
		}
	}
	return changed, err
}

// addPieces adds the pieces of a file that have to be read.
func (s *storer) addPieces(batches *batcher[sourcePiece], from *reading, missing map[blob.ID]bool) error {
	if !from.cached {
		from.Blobs = make([]blob.ID, blobCount(from.Size))
		from.settled = from.stamp.settledBy(time.Now())
	}
	for index := range from.Blobs {
		next := sourcePiece{piece{&from.Entry, index}, from}
		if from.cached && !missing[next.id()] {
			s.report(next.size(), 0)
			continue
		}
		if err := s.touch(batches.ctx); err != nil {
			return err
		}
		if err := batches.add(next, next.size()); err != nil {
			return err
		}
	}
	return nil
}

func (s *storer) storePieces(ctx context.Context, pieces []sourcePiece) error {
	var size int64
	for _, piece := range pieces {
		size += piece.size()
	}
	buffer := blob.Borrow(int(size))
	defer buffer.Return()
	free := buffer.Bytes

	var blobs []blob.Blob
	for _, piece := range pieces {
		data := free[:piece.size()]
		free = free[piece.size():]
		unchanged, err := piece.read(data)
		if err != nil {
			return unreadable(piece.from.source, err)
		}
		read := blob.New(data)
		if s.record(piece, read.ID, unchanged) {
			blobs = append(blobs, read)
		}
	}
	put, err := s.put(ctx, blobs)
	if err == nil {
		s.report(size, put)
	}
	return err
}

// read fills data, and reports whether the file is still the one that was described.
func (p sourcePiece) read(data []byte) (unchanged bool, err error) {
	file, err := p.from.listing.disk.OpenFile(p.from.source, readFlags, 0)
	if err != nil {
		return false, err
	}
	defer file.Close()
	_, readErr := file.ReadAt(data, p.offset())
	info, err := file.Stat()
	switch {
	case err != nil || stampOf(info) != p.from.stamp:
		return false, err
	case errors.Is(readErr, io.EOF):
		return false, errors.New("it is shorter than its size says")
	}
	return true, readErr
}

// record notes the ID of a piece that has been read, and reports whether its data is of use.
func (s *storer) record(piece sourcePiece, id blob.ID, unchanged bool) bool {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	from := piece.from
	if !unchanged || from.cached && piece.id() != id {
		from.changed = true
		s.Cache.forget(from.file)
	}
	if from.changed || from.cached {
		return !from.changed
	}
	from.Blobs[piece.index] = id
	from.left--
	if from.left == 0 && from.settled {
		s.Cache.learn(from.file)
	}
	return true
}

func (s *storer) storeManifests(ctx context.Context, listings []*Listing) ([]blob.ID, error) {
	trees := make([]blob.ID, len(listings))
	putBatch := func(ctx context.Context, blobs []blob.Blob) error {
		_, err := s.put(ctx, blobs)
		return err
	}
	err := inBatches(ctx, putBatch, func(batches *batcher[blob.Blob]) (err error) {
		add := func(part blob.Blob) error { return batches.add(part, int64(len(part.Data))) }
		for i, listing := range listings {
			trees[i], err = writeManifest(listing, add)
			if err != nil {
				return err
			}
		}
		return s.touch(ctx)
	})
	if err != nil {
		return nil, err
	}
	return trees, nil
}

// put puts those blobs that the store lacks and no other batch has taken on, and returns their size.
func (s *storer) put(ctx context.Context, blobs []blob.Blob) (size int64, err error) {
	var ids []blob.ID
	s.mutex.Lock()
	for _, next := range blobs {
		if _, taken := s.claimed[next.ID]; !taken {
			s.claimed[next.ID] = false
			ids = append(ids, next.ID)
		}
	}
	s.mutex.Unlock()
	missing, err := s.missing(ctx, ids)
	if err != nil {
		return 0, err
	}
	var needed []blob.Blob
	for _, next := range blobs {
		if missing[next.ID] {
			delete(missing, next.ID)
			needed = append(needed, next)
			size += int64(len(next.Data))
		}
	}
	if len(needed) == 0 {
		return 0, nil
	}
	if err := s.store.Put(ctx, needed); err != nil {
		return 0, err
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, next := range needed {
		s.claimed[next.ID] = true
	}
	return size, nil
}

// missing returns those of the blobs that the store lacks, and notes that it has the others.
func (s *storer) missing(ctx context.Context, ids []blob.ID) (map[blob.ID]bool, error) {
	missing := map[blob.ID]bool{}
	if s.store == nil {
		return missing, nil
	}
	for question := range slices.Chunk(ids, questionBlobs) {
		answer, err := s.store.Missing(ctx, question)
		if err != nil {
			return nil, err
		}
		for _, id := range answer {
			missing[id] = true
		}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	for _, id := range ids {
		if !missing[id] {
			s.claimed[id] = true
		}
	}
	return missing, nil
}

// touch keeps the store from collecting the first blobs of a long send, to which nothing refers yet.
func (s *storer) touch(ctx context.Context) error {
	began := wallClock()
	if began.Before(s.nextTouch) {
		return nil
	}
	var stored []blob.ID
	s.mutex.Lock()
	for id, has := range s.claimed {
		if has {
			stored = append(stored, id)
		}
	}
	s.mutex.Unlock()
	missing, err := s.missing(ctx, stored)
	s.nextTouch = began.Add(max(blob.HoldInterval, touchRest*time.Since(began)))
	if len(missing) > 0 {
		return fmt.Errorf("%d blobs were lost while the rest were stored: try again", len(missing))
	}
	return err
}

func (s *storer) report(done, put int64) {
	if s.Progress != nil {
		s.Progress(done, put)
	}
}
