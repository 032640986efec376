package blob

import (
	"context"
	"iter"
	"math/bits"
	"sync"
)

// BatchSize is the most blobs that travel together. Their data has at most MaxSize bytes in all.
const BatchSize = 4096

// Batches cuts a list into batches.
func Batches(blobs []Blob) iter.Seq[[]Blob] {
	return func(yield func([]Blob) bool) {
		for rest := blobs; len(rest) > 0; {
			count := 1
			size := len(rest[0].Data)
			for count < min(len(rest), BatchSize) && size+len(rest[count].Data) <= MaxSize {
				size += len(rest[count].Data)
				count++
			}
			if !yield(rest[:count]) {
				return
			}
			rest = rest[count:]
		}
	}
}

// Copy gets blobs from one store, and passes them to put a batch at a time. It returns how many of them were put,
// which are all that it got before any error.
func Copy(ctx context.Context, from Store, ids []ID, put func(context.Context, []Blob) error) (copied int, _ error) {
	buffer := Borrow(MaxSize)
	defer buffer.Return()
	var batch []Blob
	var putErr error
	used := 0
	flush := func() {
		if putErr = put(ctx, batch); putErr == nil {
			copied += len(batch)
		}
		batch = nil
		used = 0
	}
	err := from.Get(ctx, ids, func(b Blob) error {
		if len(batch) == BatchSize || used+len(b.Data) > MaxSize {
			flush()
		}
		data := buffer.Bytes[used : used+len(b.Data)]
		used += copy(data, b.Data)
		batch = append(batch, Blob{ID: b.ID, Data: data})
		return putErr
	})
	if putErr == nil && len(batch) > 0 {
		flush()
	}
	if putErr != nil {
		return copied, putErr
	}
	return copied, err
}

// Buffer is memory for the data of blobs. It is used again, since clearing it would cost as much as a copy.
type Buffer struct{ Bytes []byte }

// buffers has a pool for each power of two up to MaxSize.
var buffers = make([]sync.Pool, bits.Len(MaxSize))

// Borrow returns a buffer of a size up to MaxSize, with any content.
func Borrow(size int) *Buffer {
	class := sizeClass(size)
	buffer, _ := buffers[class].Get().(*Buffer)
	if buffer == nil {
		buffer = &Buffer{Bytes: make([]byte, 1<<class)}
	}
	buffer.Bytes = buffer.Bytes[:size]
	return buffer
}

// Return ends the use of a buffer.
func (b *Buffer) Return() { buffers[sizeClass(cap(b.Bytes))].Put(b) }

func sizeClass(size int) int { return bits.Len(uint(max(size, 1) - 1)) }
