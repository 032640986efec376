package attach

import (
	"context"
	"errors"
	"io"
	"os"
	"sync"

	"github.com/troupe/troupe/internal/pipes"
)

const (
	chunkBytes = 1 << 20
	// keptBytes is how much of a pipe is remembered, for a task that runs again.
	keptBytes = 16 << 20
)

var errNotKept = errors.New("its task must run again, but the input that it has read is gone: " +
	"more than 16 MiB came through a pipe, and only a file (<FILE) can be read twice")

// Input is a run's standard input. Each task of the job reads it from the beginning, one task at a time.
//
// Nothing is taken from the input until a task has begun to read. So `while read x; do troupe run -- CMD; done` keeps
// its list if CMD reads nothing, as it would with CMD alone.
type Input struct {
	file *os.File
	// start is where the input begins in a regular file, and negative for anything else.
	start int64

	mu sync.Mutex
	// kept is the input from the offset base on, as far as it has been seen. For a regular file, base is how far it has
	// been read, and nothing is kept.
	kept []byte
	base int64
	// err follows what is kept. It is io.EOF at the end.
	err error
	// peeked is set while what is kept is also still in the pipe, and wanted once a task has begun to read.
	peeked, wanted bool
	fetching       bool
	// changed is closed and replaced when any of those changes.
	changed chan struct{}
}

// NewInput takes a file that is no terminal. It returns nil for one that is known to be empty.
func NewInput(file *os.File) *Input {
	info, err := file.Stat()
	if err != nil || info.IsDir() {
		return nil
	}
	in := &Input{file: file, start: -1, changed: make(chan struct{})}
	switch mode := info.Mode(); {
	case mode.IsRegular():
		// The size says nothing of a file in /proc.
		in.start, _ = file.Seek(0, io.SeekCurrent)
		if _, err := file.ReadAt(make([]byte, 1), in.start); err != nil {
			return nil
		}
	case mode&os.ModeDevice != 0:
		if null, err := os.Stat(os.DevNull); err == nil && os.SameFile(info, null) {
			return nil
		}
	default:
		if _, hungUp := pipes.Poll(file, false); hungUp && pipes.Unread(file) == 0 {
			return nil
		}
	}
	return in
}

// HasData reports whether anything has been written to the input so far.
func (in *Input) HasData() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.start >= 0 || in.base > 0 || len(in.kept) > 0 || pipes.Unread(in.file) > 0
}

// noteRead records that a task has begun to read.
func (in *Input) noteRead() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.wanted = true
	if in.peeked {
		in.peeked = false
		_, _ = io.CopyN(io.Discard, in.file, int64(len(in.kept))) // It is there, unless another reader has taken it.
		pipes.Enlarge(in.file, chunkBytes)
	}
	in.announce()
}

// finish moves a regular file past what was given to a task that read it.
func (in *Input) finish() {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.start >= 0 && in.wanted {
		_, _ = in.file.Seek(in.start+in.base, io.SeekStart) // It has been seeked before.
	}
}

func (in *Input) announce() {
	close(in.changed)
	in.changed = make(chan struct{})
}

// isWhole reports whether the input can still be read from its beginning.
func (in *Input) isWhole() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.start >= 0 || in.base == 0
}

// reader is one task's reading of an Input.
type reader struct {
	*Input
	ctx    context.Context
	offset int64
}

func (r *reader) Read(buffer []byte) (int, error) {
	for r.ctx.Err() == nil {
		n, changed, err := r.try(buffer)
		r.offset += int64(n)
		if n > 0 || err != nil {
			return n, err
		}
		select {
		case <-changed:
		case <-r.ctx.Done():
		}
	}
	return 0, r.ctx.Err()
}

// try reads what there is. If there is nothing yet, it returns a channel to wait for.
func (r *reader) try(buffer []byte) (n int, changed <-chan struct{}, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.start >= 0 && (r.wanted || r.offset == 0 || r.offset == r.size()):
		n, err = r.file.ReadAt(buffer, r.start+r.offset)
		r.base = r.offset + int64(n)
	case r.start >= 0:
	case r.offset < r.base:
		err = errNotKept
	case r.offset < r.base+int64(len(r.kept)):
		n = copy(buffer, r.kept[r.offset-r.base:])
	case r.err != nil:
		err = r.err
	case !r.fetching && (r.wanted || r.offset == 0):
		r.fetching = true
		go r.fetch(!r.wanted)
	}
	return n, r.changed, err
}

// size is that of the input in a regular file.
func (in *Input) size() int64 {
	info, err := in.file.Stat()
	if err != nil {
		return -1
	}
	return info.Size() - in.start
}

// fetch adds the next chunk to what is kept. It may wait for ever, so nobody waits for it.
func (in *Input) fetch(peek bool) {
	chunk := make([]byte, chunkBytes)
	var n int
	var err error
	_, hungUp := pipes.Poll(in.file, true)
	if peek {
		n = pipes.Peek(in.file, chunk)
		if n > 0 && hungUp && n == pipes.Unread(in.file) {
			err = io.EOF
		}
	}
	peeked := n > 0
	if !peeked {
		n, err = in.file.Read(chunk)
	}

	in.mu.Lock()
	defer in.mu.Unlock()
	if in.base > 0 || len(in.kept)+n > keptBytes {
		in.base += int64(len(in.kept))
		in.kept = chunk[:n]
	} else {
		in.kept = append(in.kept, chunk[:n]...)
	}
	in.err, in.peeked, in.fetching = err, peeked, false
	in.announce()
}
