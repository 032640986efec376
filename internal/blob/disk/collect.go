package disk

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/blob"
)

// List implements blob.Backend. visit must not call the store.
func (s *Store) List(_ context.Context, visit func(blob.Entry)) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for id, l := range s.blobs {
		entry := blob.Entry{ID: id, Used: time.Unix(l.used, 0)}
		if l.marked != 0 {
			entry.Marked = time.Unix(l.marked, 0)
		}
		visit(entry)
	}
	return nil
}

// Mark implements blob.Backend.
func (s *Store) Mark(_ context.Context, ids []blob.ID) error {
	return s.edit(ids, func(id blob.ID, l location, changes edits) {
		if l.marked == 0 {
			l.marked = s.config.Now().Unix()
			s.blobs[id] = l
			changes.add(l, appendRecord(nil, id, l))
		}
	})
}

// Delete implements blob.Backend. It also frees the space of packs of which much is waste.
func (s *Store) Delete(ctx context.Context, ids []blob.ID, markedBefore time.Time) error {
	err := s.edit(ids, func(id blob.ID, l location, changes edits) {
		if l.marked != 0 && l.marked < markedBefore.Unix() {
			s.forget(id)
			changes.add(l, nil)
		}
	})
	if err != nil {
		return err
	}
	return s.compact(ctx)
}

// edit calls change for each blob that is held, with the lock. A crash may undo the changes, which only delays
// collection.
func (s *Store) edit(ids []blob.ID, change func(blob.ID, location, edits)) error {
	for batch := range slices.Chunk(ids, blob.BatchSize) {
		s.mu.Lock()
		changes := edits{}
		for _, id := range batch {
			if l, held := s.blobs[id]; held {
				change(id, l, changes)
			}
		}
		err := changes.write(false)
		s.mu.Unlock()
		if err != nil {
			return err
		}
	}
	return nil
}

// contents returns the blobs of each pack that choose accepts, in the order of their data. choose has the lock.
func (s *Store) contents(choose func(*pack) bool) map[*pack][]blob.ID {
	s.mu.Lock()
	defer s.mu.Unlock()
	chosen := make(map[*pack][]blob.ID)
	for p := range s.packs {
		if choose(p) {
			chosen[p] = nil
		}
	}
	if len(chosen) == 0 {
		return nil
	}
	for id, l := range s.blobs {
		if ids, ok := chosen[l.pack]; ok {
			chosen[l.pack] = append(ids, id)
		}
	}
	for _, ids := range chosen {
		slices.SortFunc(ids, func(a, b blob.ID) int { return cmp.Compare(s.blobs[a].record, s.blobs[b].record) })
	}
	return chosen
}

// compact moves what is left of wasteful packs to others, and removes them. It may use the reserve, since it needs at
// most one pack's worth and gives back more.
func (s *Store) compact(ctx context.Context) error {
	// It copies at most so many bytes for each that it frees.
	effort := int64(3)
	if s.Low() {
		effort = 15
	}
	chosen := s.contents(func(p *pack) bool {
		if p.busy || p.waste()*effort < p.live {
			return false
		}
		s.open = slices.DeleteFunc(s.open, func(other *pack) bool { return other == p })
		return true
	})
	// The emptiest go first, since they may need no room at all.
	s.mu.Lock()
	order := slices.SortedFunc(maps.Keys(chosen), func(a, b *pack) int { return cmp.Compare(a.live, b.live) })
	s.mu.Unlock()
	for _, p := range order {
		if err := s.evacuate(ctx, p, chosen[p]); err != nil {
			return err
		}
	}
	return nil
}

func (s *Store) evacuate(ctx context.Context, p *pack, ids []blob.ID) error {
	move := func(_ context.Context, batch []blob.Blob) error {
		return s.append(batch, func(id blob.ID, l location, changes edits) {
			old := s.blobs[id]
			if old.pack != p {
				changes.add(l, nil)
				return
			}
			l.used = old.used
			l.marked = old.marked
			s.place(id, l)
			changes.add(l, appendRecord(nil, id, l))
		})
	}
	if err := blob.CopyAll(ctx, s, ids, move); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.packs, p)
	return p.remove()
}
