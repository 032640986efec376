package blob

import (
	"errors"
	"io"
	"io/fs"
	"sync"
)

// Reader is the body of a request that carries the data of blobs. It reads that only until it is closed. An HTTP
// transport may go on reading after its call has ended, when the data is the caller's again.
type Reader struct {
	mu    sync.Mutex
	parts [][]byte
	// part and offset say where the next read begins.
	part, offset int
	closed       bool
}

// NewReader returns a reader of the parts, one after another.
func NewReader(parts ...[]byte) *Reader { return &Reader{parts: parts} }

// Size returns the size of all the parts.
func (r *Reader) Size() (size int64) {
	for _, part := range r.parts {
		size += int64(len(part))
	}
	return size
}

func (r *Reader) Read(buffer []byte) (n int, _ error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed && r.part < len(r.parts) {
		return 0, fs.ErrClosed
	}
	for r.part < len(r.parts) {
		copied := copy(buffer[n:], r.parts[r.part][r.offset:])
		n += copied
		r.offset += copied
		if r.offset < len(r.parts[r.part]) {
			return n, nil
		}
		r.part++
		r.offset = 0
	}
	return n, io.EOF
}

// Seek goes back to the start, and nowhere else.
func (r *Reader) Seek(offset int64, whence int) (int64, error) {
	if offset != 0 || whence != io.SeekStart {
		return 0, errors.ErrUnsupported
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.part = 0
	r.offset = 0
	return 0, nil
}

// Close returns once no read is under way.
func (r *Reader) Close() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.closed = true
	return nil
}
