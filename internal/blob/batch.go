package blob

import (
	"context"
	"errors"
	"iter"
	"slices"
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
	// This pays for the store's buffer too. To wait for the budget twice could be to wait for ever.
	buffer, err := borrowWithin(ctx, MaxSize, 2*MaxSize)
	if err != nil {
		return 0, err
	}
	defer buffer.Return()
	ctx = WithBudget(ctx, nil)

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
	err = from.Get(ctx, ids, func(b Blob) error {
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

// CopyAll is Copy, except that it passes over blobs that are gone.
func CopyAll(ctx context.Context, from Store, ids []ID, put func(context.Context, []Blob) error) error {
	for len(ids) > 0 {
		copied, err := Copy(ctx, from, ids, put)
		if errors.Is(err, ErrGone) {
			copied++
		} else if err != nil {
			return err
		}
		ids = ids[copied:]
	}
	return nil
}

// Without returns the IDs that are not among the others, in their order.
func Without(ids, others []ID) []ID {
	excluded := make(map[ID]bool, len(others))
	for _, id := range others {
		excluded[id] = true
	}
	return slices.DeleteFunc(slices.Clone(ids), func(id ID) bool { return excluded[id] })
}

// IDs returns the IDs of some blobs.
func IDs(blobs []Blob) []ID {
	ids := make([]ID, len(blobs))
	for i, b := range blobs {
		ids[i] = b.ID
	}
	return ids
}
