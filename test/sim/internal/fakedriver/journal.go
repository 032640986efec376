package fakedriver

import (
	"bytes"
	"context"

	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/memory"
)

// CopyJournal returns what a copy of an agent's data directory would have.
func CopyJournal(ctx context.Context, journal storage.Storage) (*memory.Store, error) {
	var chunks, records []storage.Part
	_, err := journal.Load(ctx, func(part storage.Part) error {
		part.Data = bytes.Clone(part.Data)
		if part.Checkpoint {
			chunks = append(chunks, part)
		} else {
			records = append(records, part)
		}
		return nil
	})
	copied, head := memory.New(), uint64(0)
	if err == nil && len(chunks) > 0 {
		head = chunks[0].Version
		err = copyCheckpoint(ctx, copied, chunks)
	}
	for ; err == nil && len(records) > 0; records = records[1:] {
		err = copied.Append(ctx, head, storage.Head{Version: records[0].Version}, records[0].Data)
		head = records[0].Version
	}
	return copied, err
}

func copyCheckpoint(ctx context.Context, to *memory.Store, chunks []storage.Part) error {
	// A checkpoint is of a version that the log has reached.
	version := chunks[0].Version
	if err := to.Append(ctx, 0, storage.Head{Version: version}, nil); err != nil {
		return err
	}
	return to.Checkpoint(ctx, version, func(yield func([]byte, error) bool) {
		for _, chunk := range chunks {
			if !yield(chunk.Data, nil) {
				return
			}
		}
	})
}
