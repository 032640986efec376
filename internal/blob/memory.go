package blob

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"sync"
)

// Memory is a Store for tests and simulations. It has no clock or goroutine, and its zero value is empty.
type Memory struct {
	mu    sync.Mutex
	blobs map[ID][]byte
}

// Missing implements Store.
func (m *Memory) Missing(_ context.Context, ids []ID) ([]ID, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	var missing []ID
	for _, id := range ids {
		if _, held := m.blobs[id]; !held {
			missing = append(missing, id)
		}
	}
	return missing, nil
}

// Put implements Store.
func (m *Memory) Put(_ context.Context, blobs []Blob) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.blobs == nil {
		m.blobs = make(map[ID][]byte)
	}
	for _, b := range blobs {
		if err := b.Check(); err != nil {
			return err
		}
		m.blobs[b.ID] = bytes.Clone(b.Data)
	}
	return nil
}

// Get implements Store.
func (m *Memory) Get(_ context.Context, ids []ID, use func(Blob) error) error {
	for _, id := range ids {
		m.mu.Lock()
		data, held := m.blobs[id]
		m.mu.Unlock()
		if !held {
			return Gone(id)
		}
		if err := use(Blob{ID: id, Data: data}); err != nil {
			return err
		}
	}
	return nil
}

// Delete forgets some blobs.
func (m *Memory) Delete(ids ...ID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, id := range ids {
		delete(m.blobs, id)
	}
}

// IDs lists the blobs, in order.
func (m *Memory) IDs() []ID {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.SortedFunc(maps.Keys(m.blobs), ID.Compare)
}
