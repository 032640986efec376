package disk

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/troupe/troupe/internal/atomicfile"
	"github.com/troupe/troupe/internal/blob"
	"github.com/troupe/troupe/internal/units"
)

const (
	// maxWriters is how many batches are written at once, each to a pack of its own, so that their syncs overlap.
	maxWriters = 8
	// Blobs leave a tenth of the disk free, within these bounds. The least is two segments of etcd's log.
	minReserve = 128 << 20
	maxReserve = 2 << 30
)

// spaceAt returns the figures of the file system that holds a directory, or will.
func spaceAt(dir string) (free, total int64, err error) {
	var stat syscall.Statfs_t
	if err = syscall.Statfs(dir, &stat); errors.Is(err, fs.ErrNotExist) {
		err = syscall.Statfs(filepath.Dir(dir), &stat)
	}
	block := uint64(stat.Bsize)
	return int64(stat.Bavail * block), int64(stat.Blocks * block), err
}

// room returns the free space and the reserve. A file system that gives no figures has none.
func (s *Store) room() (free, reserve int64) {
	free, total, err := s.config.Space()
	switch {
	case err != nil || total == 0:
		return 0, 0
	case s.config.Volatile:
		// There is no etcd on this disk.
		return free, min(total/10, minReserve)
	}
	return free, min(max(total/10, minReserve), maxReserve)
}

// Low reports whether the disk is nearly too full to take blobs.
func (s *Store) Low() bool {
	free, reserve := s.room()
	return free < 2*reserve
}

// Put implements blob.Store.
func (s *Store) Put(ctx context.Context, blobs []blob.Blob) error {
	for batch := range blob.Batches(blobs) {
		if err := s.putBatch(ctx, batch); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) putBatch(ctx context.Context, batch []blob.Blob) error {
	fresh, size, err := s.notHeld(ctx, batch)
	if err != nil || len(fresh) == 0 {
		return err
	}
	select {
	case s.writers <- struct{}{}:
		defer func() { <-s.writers }()
	case <-ctx.Done():
		return ctx.Err()
	}
	s.mu.Lock()
	s.promised += size
	promised := s.promised
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.promised -= size
	}()
	if free, reserve := s.room(); reserve > 0 && free-promised < reserve {
		return fmt.Errorf("%w: the disk of %s has %s free, and the last %s are kept for the cluster's own state",
			blob.ErrFull, s.config.Dir, units.Bytes(free), units.Bytes(reserve))
	}
	return s.append(fresh, func(id blob.ID, l location, changes edits) {
		if other, held := s.blobs[id]; held {
			changes.add(other, nil)
		}
		s.place(id, l)
	})
}

// notHeld returns each blob that the store lacks once, and the space that they need. The others count as used.
func (s *Store) notHeld(ctx context.Context, batch []blob.Blob) (fresh []blob.Blob, size int64, _ error) {
	byID := make(map[blob.ID]blob.Blob, len(batch))
	for _, b := range batch {
		if len(b.Data) > blob.MaxSize {
			return nil, 0, b.Check()
		}
		byID[b.ID] = b
	}
	missing, err := s.Missing(ctx, blob.IDs(batch))
	for _, id := range missing {
		if b, first := byID[id]; first {
			delete(byID, id)
			fresh = append(fresh, b)
			size += int64(len(b.Data)) + recordBytes
		}
	}
	return fresh, size, err
}

// append makes blobs durable in some pack, and then calls publish for each with the lock held.
func (s *Store) append(blobs []blob.Blob, publish func(blob.ID, location, edits)) error {
	p := s.takePack()
	locations, err := s.write(p, blobs)

	s.mu.Lock()
	defer s.mu.Unlock()
	p.busy = false
	if err != nil {
		// The pack takes no more, since nobody knows what a failed sync has left at its end.
		if p.live == 0 && p.remove() == nil {
			delete(s.packs, p)
		}
		if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) {
			return fmt.Errorf("%w: %w", blob.ErrFull, err)
		}
		return err
	}
	changes := edits{}
	for i, l := range locations {
		p.size += int64(l.size)
		p.records++
		publish(blobs[i].ID, l, changes)
	}
	if p.size+int64(p.records)*recordBytes < packBytes {
		s.open = append(s.open, p)
	}
	return changes.write(false)
}

// takePack gives the caller a pack to itself. The files of a new one do not exist yet.
func (s *Store) takePack() *pack {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.open) > 0 {
		p := s.open[len(s.open)-1]
		s.open = s.open[:len(s.open)-1]
		if sizeOnDisk(p, map[*pack]int64{}) == p.size {
			p.busy = true
			return p
		}
	}
	p := &pack{path: packPath(s.config.Dir, s.nextPack), busy: true}
	s.nextPack++
	s.packs[p] = struct{}{}
	return p
}

func (s *Store) write(p *pack, blobs []blob.Blob) ([]location, error) {
	now := s.config.Now().Unix()
	locations := make([]location, len(blobs))
	data := make([][]byte, len(blobs))
	records := make([]byte, 0, len(blobs)*recordBytes)
	offset := uint32(p.size)
	for i, b := range blobs {
		locations[i] = location{
			pack: p, record: p.records + uint32(i), offset: offset, size: uint32(len(b.Data)),
			checksum: checksum(b.Data), used: now,
		}
		data[i] = b.Data
		records = appendRecord(records, b.ID, locations[i])
		offset += locations[i].size
	}

	created := p.records == 0
	if created {
		if err := os.MkdirAll(s.config.Dir, 0o700); err != nil {
			return nil, err
		}
	}
	if err := s.extend(p.path+dataSuffix, p.size, data...); err != nil {
		return nil, err
	}
	if err := s.extend(p.path+indexSuffix, int64(p.records)*recordBytes, records); err != nil {
		return nil, err
	}
	if created && !s.config.Volatile {
		return locations, errors.Join(atomicfile.SyncDir(s.config.Dir), atomicfile.SyncDir(filepath.Dir(s.config.Dir)))
	}
	return locations, nil
}

// extend writes at the end of a file, and makes that durable.
func (s *Store) extend(path string, end int64, parts ...[]byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	size := 0
	for _, part := range parts {
		size += len(part)
	}
	writer := bufio.NewWriterSize(io.NewOffsetWriter(file, end), min(size, blob.WriteSize))
	for _, part := range parts {
		for step := range slices.Chunk(part, blob.WriteSize) {
			_, _ = writer.Write(step) // Flush returns the error.
		}
	}
	if err = writer.Flush(); err == nil && !s.config.Volatile {
		err = file.Sync()
	}
	if err != nil {
		_ = file.Truncate(end) // This only frees space sooner than compaction would.
	}
	return errors.Join(err, file.Close())
}
