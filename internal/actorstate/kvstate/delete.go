package kvstate

import (
	"context"
	"errors"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
)

// deletePage is how many actors one transaction deletes. Their keys come to less than 1 MiB.
const deletePage = 512

// errDeleted ends a deletion that another has finished. The service may have new state by now.
var errDeleted = errors.New("the service is not being deleted")

// Delete implements [actorstate.Store]. It takes many small transactions, so that other commits go on between them.
func (s *Store) Delete(ctx context.Context, namespace, name string, lastTask uint64) error {
	return s.deleteService(ctx, namespace, name, func(t *txn, service *plumbing.StateService) error {
		if t.root.Importing {
			return actorstate.ErrImporting
		}
		if service.LastTask > lastTask && !service.Deleting {
			return actorstate.ErrInUse
		}
		service.FirstTask = max(service.FirstTask, lastTask+1)
		return nil
	})
}

// deleteService deletes a service's state, unless begin fails in the first transaction.
func (s *Store) deleteService(
	ctx context.Context, namespace, name string, begin func(*txn, *plumbing.StateService) error,
) error {
	d := deletion{store: s, id: serviceID(namespace, name)}
	err := s.update(ctx, []string{services + d.id}, func(t *txn) (err error) {
		if d.service, err = t.service(d.id); err != nil {
			return err
		}
		if err := begin(t, d.service); err != nil {
			return err
		}
		d.service.Namespace, d.service.Service, d.service.Deleting = namespace, name, true
		t.touch(d.id)
		return nil
	})
	if err != nil {
		return err
	}
	if err := d.run(ctx); !errors.Is(err, errDeleted) {
		return err
	}
	return nil
}

// deletion is the deleting of one service, which takes no commits meanwhile.
type deletion struct {
	store *Store
	id    string
	// service is as it was at the start.
	service *plumbing.StateService
}

func (d deletion) run(ctx context.Context) error {
	latest := latest{ctx, d.store.kv}
	err := eachPage(latest, under(fences+d.id), namePage, func(page []Pair) error {
		for _, keys := range entrySpans(d.service, page) {
			err := eachPage(latest, keys, deletePage, func(page []Pair) error { return d.deleteEntries(ctx, page) })
			if err != nil {
				return err
			}
		}
		return d.deleteFences(ctx, page)
	})
	if err != nil {
		return err
	}
	return d.update(ctx, nil, func(_ *txn, service *plumbing.StateService) error {
		service.Deleting, service.ShardCount = false, 0
		return nil
	})
}

func (d deletion) deleteEntries(ctx context.Context, page []Pair) error {
	return d.update(ctx, page, func(t *txn, service *plumbing.StateService) error {
		for _, entry := range page {
			t.setEntry(service, entryWrite{key: entry.Key})
		}
		return nil
	})
}

func (d deletion) deleteFences(ctx context.Context, page []Pair) error {
	return d.update(ctx, page, func(t *txn, service *plumbing.StateService) error {
		for _, fence := range page {
			value := t.cache.values[fence.Key]
			if value == nil {
				continue
			}
			shard := &plumbing.StateShard{}
			if err := decode(value, shard); err != nil {
				return err
			}
			t.cache.values[fence.Key] = nil
			t.changes = append(t.changes, Pair{fence.Key, nil})
			t.root.Used -= fenceCost(shard.Shard)
			service.Fences--
		}
		return nil
	})
}

// update makes a transaction on the service and the keys of a page, if this deletion is still the one under way.
func (d deletion) update(ctx context.Context, page []Pair, decide func(*txn, *plumbing.StateService) error) error {
	keys := []string{services + d.id}
	for _, pair := range page {
		keys = append(keys, pair.Key)
	}
	return d.store.update(ctx, keys, func(t *txn) error {
		service, err := t.service(d.id)
		if err != nil {
			return err
		}
		if !service.Deleting || service.LastTask != d.service.LastTask {
			return errDeleted
		}
		t.touch(d.id)
		return decide(t, service)
	})
}

// latest scans the keys of a KV in a view of its own each time, so that writes can go between the pages. It returns no
// values, since they end with the view.
type latest struct {
	ctx context.Context
	kv  KV
}

func (l latest) Scan(from, to string, limit int) (page []Pair, err error) {
	err = l.kv.View(l.ctx, func(snapshot Snapshot) error {
		page, err = snapshot.Scan(from, to, limit)
		return err
	})
	for i := range page {
		page[i].Value = nil
	}
	return page, err
}
