package kvstate

import (
	"bytes"
	"context"
	"sync"

	"github.com/tidwall/btree"
)

// MemoryQuota is the usual quota of a store in memory.
const MemoryQuota = 1 << 30

// InMemory returns an empty store that lasts as long as its process. One goroutine alone never waits for it.
func InMemory() *Store { return New(NewMemoryKV(MemoryQuota)) }

// Volatile reports whether the store is lost with its process.
func (s *Store) Volatile() bool {
	_, inMemory := s.kv.(*memoryKV)
	return inMemory
}

// NewMemoryKV returns an empty KV in a copy-on-write B-tree.
func NewMemoryKV(quota int64) KV { return &memoryKV{quota: quota} }

type memoryKV struct {
	quota int64
	mu    sync.Mutex
	keys  btree.Map[string, []byte]
}

func (m *memoryKV) Quota() int64 { return m.quota }

// View holds up writes, which spares them the copying that follows a LongView.
func (m *memoryKV) View(ctx context.Context, read func(Snapshot) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return read(memorySnapshot{&m.keys})
}

func (m *memoryKV) LongView(ctx context.Context, read func(Snapshot) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	m.mu.Lock()
	keys := m.keys.Copy()
	m.mu.Unlock()
	return read(memorySnapshot{keys})
}

func (m *memoryKV) Write(ctx context.Context, root []byte, changes []Pair) (bool, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	stored, _ := m.keys.Get(RootKey)
	if err := ctx.Err(); err != nil || !bytes.Equal(stored, root) {
		return false, err
	}
	for _, change := range changes {
		if change.Value == nil {
			m.keys.Delete(change.Key)
		} else {
			m.keys.Set(change.Key, change.Value)
		}
	}
	return true, nil
}

type memorySnapshot struct{ keys *btree.Map[string, []byte] }

func (s memorySnapshot) Get(keys []string) ([][]byte, error) {
	values := make([][]byte, len(keys))
	for i, key := range keys {
		values[i], _ = s.keys.Get(key)
	}
	return values, nil
}

func (s memorySnapshot) Scan(from, to string, limit int) (page []Pair, _ error) {
	s.keys.Ascend(from, func(key string, value []byte) bool {
		if key >= to {
			return false
		}
		page = append(page, Pair{key, value})
		return len(page) < limit
	})
	return page, nil
}
