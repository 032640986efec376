package disk

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/troupe/troupe/internal/blob"
)

var errDamaged = errors.New("the data is damaged")

// reader keeps open the pack that it read last.
type reader struct {
	pack *pack
	file *os.File
}

func (r *reader) close() {
	if r.file != nil {
		_ = r.file.Close() // It was only read.
	}
	*r = reader{}
}

// read fills data, and returns errDamaged unless that is the blob.
func (r *reader) read(l location, data []byte) (err error) {
	if r.pack != l.pack {
		r.close()
		if r.file, err = os.Open(l.pack.path + dataSuffix); err == nil {
			r.pack = l.pack
		}
	}
	if err == nil {
		_, err = r.file.ReadAt(data, int64(l.offset))
	}
	switch {
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, io.EOF), errors.Is(err, syscall.EIO):
		return errDamaged
	case err == nil && checksum(data) != l.checksum:
		return errDamaged
	}
	return err
}

// Get implements blob.Store.
func (s *Store) Get(ctx context.Context, ids []blob.ID, use func(blob.Blob) error) error {
	var r reader
	defer r.close()
	for _, id := range ids {
		buffer, err := s.read(ctx, &r, id)
		if err != nil {
			return err
		}
		err = use(blob.Blob{ID: id, Data: buffer.Bytes})
		buffer.Return()
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) read(ctx context.Context, r *reader, id blob.ID) (*blob.Buffer, error) {
	// A read that fails is repeated if compaction has moved the blob meanwhile.
	for ctx.Err() == nil {
		s.mu.Lock()
		l, held := s.blobs[id]
		s.mu.Unlock()
		if !held {
			return nil, blob.Gone(id)
		}
		buffer, err := blob.BorrowWithin(ctx, int(l.size))
		if err != nil {
			return nil, err
		}
		if err = r.read(l, buffer.Bytes); err == nil {
			return buffer, nil
		}
		buffer.Return()
		if errors.Is(err, errDamaged) {
			err = s.dropIfAt(id, l)
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, ctx.Err()
}

func (s *Store) dropIfAt(id blob.ID, l location) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	changes := edits{}
	if s.blobs[id].samePlace(l) {
		s.dropDamaged(id, changes)
	}
	return changes.write(!s.config.Volatile)
}

// Scrub reads every blob, and so forgets all that are damaged.
func (s *Store) Scrub(ctx context.Context) error {
	var r reader
	defer r.close()
	for _, ids := range s.contents(func(*pack) bool { return true }) {
		for _, id := range ids {
			buffer, err := s.read(ctx, &r, id)
			if err == nil {
				buffer.Return()
			} else if !errors.Is(err, blob.ErrGone) {
				return err
			}
		}
	}
	return nil
}
