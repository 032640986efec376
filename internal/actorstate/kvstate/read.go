package kvstate

import (
	"bytes"
	"cmp"
	"context"
	"slices"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
)

const (
	// entryPage is how many entries a scan holds at once. They take up to 5 MiB.
	entryPage = 2048
	// namePage is the same for services and fences.
	namePage = 256
)

// Load implements [actorstate.Store].
func (s *Store) Load(ctx context.Context, load *plumbing.LoadState) (*plumbing.StateLoaded, error) {
	if err := actorstate.CheckLoad(load); err != nil {
		return nil, err
	}
	var keys []string
	for _, shard := range load.GetShards() {
		id := shardID(shard.Key)
		for _, identity := range shard.Identities {
			keys = append(keys, entries+id+identity)
		}
	}
	loaded := &plumbing.StateLoaded{}
	err := s.kv.View(ctx, func(snapshot Snapshot) error {
		values, err := getWithRoot(snapshot, keys)
		if err != nil {
			return err
		}
		found := make([]Pair, len(keys))
		for i, key := range keys {
			found[i] = Pair{key, values[i]}
		}
		size := func(_ string, h header) int { return h.size }
		records, err := readRecords(snapshot, found, actorstate.MaxLoadBytes, size)
		loaded.Records = make([][]byte, len(records))
		for i, record := range records {
			loaded.Records[i] = record.Record
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return loaded, nil
}

// readRecords copies the records of the first few entries, whose sizes come to no more than the limit. An entry may be
// absent.
func readRecords(
	snapshot Snapshot, found []Pair, limit int, size func(identity string, h header) int,
) ([]*plumbing.StateWrite, error) {
	var records, large []*plumbing.StateWrite
	var largeKeys []string
	for _, entry := range found {
		h, inline, err := decodeEntry(entry.Value)
		if err != nil {
			return nil, err
		}
		identity := identityOf(entry.Key)
		limit -= size(identity, h)
		if limit < 0 {
			break
		}
		record := &plumbing.StateWrite{Identity: identity, Record: bytes.Clone(inline), WakeAt: h.wakeAt}
		records = append(records, record)
		if h.large() {
			large = append(large, record)
			largeKeys = append(largeKeys, largeKey(entry.Key))
		}
	}
	if len(large) == 0 {
		return records, nil
	}
	values, err := snapshot.Get(largeKeys)
	if err != nil {
		return nil, err
	}
	for i, value := range values {
		if value == nil {
			return nil, errDamaged
		}
		large[i].Record = bytes.Clone(value)
	}
	return records, nil
}

// Wakes implements [actorstate.Store].
func (s *Store) Wakes(ctx context.Context, list *plumbing.ListWakes) (*plumbing.WakeList, error) {
	if err := actorstate.CheckWakes(list); err != nil {
		return nil, err
	}
	id := shardID(list.Key)
	keys := under(wakes + id)
	if list.After != nil {
		keys = keys.after(wakeKey(id, list.After.At, list.After.Identity))
	}
	var page []Pair
	err := s.kv.View(ctx, func(snapshot Snapshot) error {
		_, err := getWithRoot(snapshot, nil)
		if err == nil {
			page, err = snapshot.Scan(keys.from, keys.to, int(list.Limit))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	listed := &plumbing.WakeList{Wakes: make([]*plumbing.Wake, len(page))}
	for i, pair := range page {
		if listed.Wakes[i], err = decodeWake(pair.Key); err != nil {
			return nil, err
		}
	}
	return listed, nil
}

// Services implements [actorstate.Store].
func (s *Store) Services(ctx context.Context) ([]actorstate.Service, error) {
	var list []actorstate.Service
	err := s.kv.View(ctx, func(snapshot Snapshot) error {
		list = nil
		if _, err := getWithRoot(snapshot, nil); err != nil {
			return err
		}
		return eachService(snapshot, func(service *plumbing.StateService) error {
			if service.Fences > 0 || service.Deleting {
				list = append(list, actorstate.Service{
					Namespace: service.Namespace, Name: service.Service, Shards: service.ShardCount,
					Actors: service.Actors, Bytes: service.Bytes,
				})
			}
			return nil
		})
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(list, func(a, b actorstate.Service) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	return list, nil
}

func eachService(snapshot Snapshot, visit func(*plumbing.StateService) error) error {
	return eachPage(snapshot, under(services), namePage, func(page []Pair) error {
		for _, pair := range page {
			service := &plumbing.StateService{}
			if err := decode(pair.Value, service); err != nil {
				return err
			}
			if err := visit(service); err != nil {
				return err
			}
		}
		return nil
	})
}

// entrySpans returns the entries that belong to a page of fences. etcd counts the whole rest of a span for each page of
// it, so shards that may have many entries get a span each. Slots and items, which have one, share a span.
func entrySpans(service *plumbing.StateService, page []Pair) []span {
	spans := make([]span, len(page))
	for i, fence := range page {
		spans[i] = under(entries + shardOf(fence.Key))
	}
	if service.ShardCount == 0 {
		return []span{{spans[0].from, spans[len(spans)-1].to}}
	}
	return spans
}
