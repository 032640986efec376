package kvstate

import (
	"bytes"
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
)

const (
	// maxCacheBytes bounds the cache, which starts again when it has grown to that.
	maxCacheBytes = 16 << 20
	// cachedKeyBytes is what a key takes in the cache besides its own bytes.
	cachedKeyBytes = 80
)

// cache is what some keys hold for as long as the root is the same. A transaction is conditional on the root, so one
// that finds all its keys here need not read. Of an entry it has only the header.
type cache struct {
	root    []byte
	values  map[string][]byte
	headers map[string]header
	bytes   int
}

func (c *cache) reset(root []byte) {
	*c = cache{root: root, values: map[string][]byte{}, headers: map[string]header{}}
}

func (c *cache) has(key string) (found bool) {
	if strings.HasPrefix(key, entries) {
		_, found = c.headers[key]
	} else {
		_, found = c.values[key]
	}
	return found
}

func (c *cache) add(key string, value []byte) (err error) {
	c.bytes += len(key) + cachedKeyBytes
	if strings.HasPrefix(key, entries) {
		c.headers[key], _, err = decodeEntry(value)
		return err
	}
	c.bytes += len(value)
	c.values[key] = bytes.Clone(value)
	return nil
}

// read adds the keys that the cache lacks. It says whether it has asked the KV, and so knows that it is current.
func (c *cache) read(ctx context.Context, kv KV, keys []string, confirm bool) (current bool, err error) {
	if c.values == nil || c.bytes > maxCacheBytes {
		c.reset(nil)
		confirm = true
	}
	var missing []string
	for _, key := range keys {
		if !c.has(key) {
			missing = append(missing, key)
		}
	}
	if len(missing) == 0 && !confirm {
		return false, nil
	}
	return true, kv.View(ctx, func(snapshot Snapshot) error {
		values, err := snapshot.Get(append(missing, RootKey))
		if err != nil {
			return err
		}
		if root := values[len(missing)]; !bytes.Equal(root, c.root) {
			c.reset(bytes.Clone(root))
			if len(missing) < len(keys) {
				missing = slices.Clone(keys)
				if values, err = snapshot.Get(missing); err != nil {
					return err
				}
			}
		}
		for i, key := range missing {
			if err := c.add(key, values[i]); err != nil {
				return err
			}
		}
		return nil
	})
}

// txn is a transaction that is being decided. It changes the cache as it goes.
type txn struct {
	cache   *cache
	root    *plumbing.StateRoot
	quota   int64
	changes []Pair
	// services has those that were read, by ID. It is written back for those that are in changed.
	services map[string]*plumbing.StateService
	changed  []string
	// rootChanged has the transaction written even if it changes no other key.
	rootChanged bool
}

// transact has decide make a transaction from some keys, and again if another server has written meanwhile. The caller
// has the turn.
func (s *Store) transact(ctx context.Context, keys []string, decide func(*txn) error) (err error) {
	defer func() {
		if err != nil {
			s.cache = cache{}
		}
	}()
	for confirm := false; ; confirm = true {
		current, err := s.cache.read(ctx, s.kv, keys, confirm)
		if err != nil {
			return err
		}
		t := &txn{cache: &s.cache, quota: s.kv.Quota(), services: map[string]*plumbing.StateService{}}
		if t.root, err = decodeRoot(s.cache.root); err != nil {
			return err
		}
		err = decide(t)
		if err != nil && !current {
			s.cache = cache{}
			continue
		}
		if err != nil {
			return err
		}
		if len(t.changes) == 0 && len(t.changed) == 0 && !t.rootChanged {
			// With no write to prove it, what was decided stands only if the cache is known to be current.
			if current {
				return nil
			}
			continue
		}
		if written, err := t.write(ctx, s.kv); err != nil || written {
			return err
		}
		s.cache = cache{}
	}
}

func (t *txn) write(ctx context.Context, kv KV) (bool, error) {
	for _, id := range t.changed {
		if err := t.put(services+id, t.services[id]); err != nil {
			return false, err
		}
	}
	t.root.Format = format
	t.root.Version++
	root, err := proto.Marshal(t.root)
	if err != nil {
		return false, err
	}
	before := t.cache.root
	t.cache.root = root
	return kv.Write(ctx, before, append(t.changes, Pair{RootKey, root}))
}

// put sets a key that the transaction has read.
func (t *txn) put(key string, message proto.Message) error {
	value, err := proto.Marshal(message)
	t.cache.values[key] = value
	t.changes = append(t.changes, Pair{key, value})
	return err
}

// service returns a service whose key the transaction has read. It is empty if the store has never had it.
func (t *txn) service(id string) (*plumbing.StateService, error) {
	if service := t.services[id]; service != nil {
		return service, nil
	}
	service := &plumbing.StateService{}
	t.services[id] = service
	return service, decode(t.cache.values[services+id], service)
}

// touch has a service written back.
func (t *txn) touch(id string) {
	if !slices.Contains(t.changed, id) {
		t.changed = append(t.changed, id)
	}
}

// setEntry replaces or deletes an entry that the transaction has read, with its large record and its wake.
func (t *txn) setEntry(service *plumbing.StateService, write entryWrite) {
	old := t.cache.headers[write.key]
	if old.size == 0 && write.size == 0 {
		return
	}
	t.cache.headers[write.key] = write.header
	t.changes = append(t.changes, Pair{write.key, write.entry})
	if old.large() || write.large() {
		t.changes = append(t.changes, Pair{largeKey(write.key), write.record})
	}
	shard, identity := shardOf(write.key), identityOf(write.key)
	if old.wakeAt != 0 && old.wakeAt != write.wakeAt {
		t.changes = append(t.changes, Pair{wakeKey(shard, old.wakeAt, identity), nil})
	}
	if write.wakeAt != 0 && old.wakeAt != write.wakeAt {
		t.changes = append(t.changes, Pair{wakeKey(shard, write.wakeAt, identity), wakeValue})
	}

	t.root.Used += write.cost(identity) - old.cost(identity)
	if old.size > 0 {
		service.Actors--
		service.Bytes -= int64(len(identity) + old.size)
	}
	if write.size > 0 {
		service.Actors++
		service.Bytes += int64(len(identity) + write.size)
	}
}
