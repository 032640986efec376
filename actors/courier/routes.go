package courier

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/troupe/troupe/internal/chain"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
)

const (
	// watchRetry is how long the uplink gets to answer a watch.
	watchRetry = time.Second
	// A service is no longer watched once it has had no call for between one and two times unusedAfter.
	unusedAfter = 10 * time.Minute
)

type serviceKey struct{ namespace, name string }

// service is one that has been called lately.
type service struct {
	serviceKey
	// calls counts those that are not over. waiting has them until the routes are known.
	calls   int
	waiting chain.List[call]
	known   bool
	// problem is why the uplink could not answer.
	problem string
	// used is set by each call, and cleared now and then.
	used          bool
	retry, expiry *kit.Pending

	shards uint32
	// routes and lanes are by the name of a slot, which is its item or else its number. names has that by number.
	routes map[string]*plumbing.ActorRoute
	names  map[uint64]string
	lanes  map[string]*lane
}

func (r *courier) route(next *call) {
	key := serviceKey{next.Namespace, next.Service}
	s := r.services[key]
	if s == nil {
		s = &service{
			serviceKey: key,
			routes:     map[string]*plumbing.ActorRoute{}, names: map[uint64]string{}, lanes: map[string]*lane{},
		}
		r.services[key] = s
		r.watch(s)
		r.expireLater(s)
	}
	next.service = s
	s.calls++
	s.used = true
	if s.known {
		r.pump(s.enqueue(next))
	} else {
		s.waiting.PushBack(&next.inLane, next)
	}
}

func (s *service) slotOf(name string) string {
	if s.shards > 0 {
		return strconv.FormatUint(named.ShardOf(name, s.shards), 10)
	}
	return cmp.Or(name, "0")
}

func (r *courier) watch(s *service) {
	r.c.SendAs(r.c.Self(), r.uplink, &plumbing.WatchActors{Namespace: s.namespace, Service: s.name})
	s.retry.Cancel()
	s.retry = r.c.After(watchRetry, func() { r.watch(s) })
}

func (r *courier) watchAll() {
	byName := func(a, b *service) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.name, b.name))
	}
	for _, s := range slices.SortedFunc(maps.Values(r.services), byName) {
		r.watch(s)
	}
}

func (r *courier) expireLater(s *service) {
	s.used = false
	s.expiry = r.c.After(unusedAfter, func() {
		if s.used || s.calls > 0 {
			r.expireLater(s)
			return
		}
		r.forget(s)
		r.unwatch(s.serviceKey)
	})
}

func (r *courier) unwatch(key serviceKey) {
	r.c.SendAs(r.c.Self(), r.uplink, &plumbing.WatchActors{Namespace: key.namespace, Service: key.name, Cancel: true})
}

func (r *courier) forget(s *service) {
	s.retry.Cancel()
	s.expiry.Cancel()
	delete(r.services, s.serviceKey)
}

func (r *courier) applyRoutes(update *plumbing.ActorRoutes) {
	key := serviceKey{update.Namespace, update.Service}
	s := r.services[key]
	switch {
	case s == nil && update.Failure == nil:
		r.unwatch(key)
	case s == nil:
	case update.Failure != nil && update.Failure.Retryable():
		// The actors may well be where they were.
		s.problem = update.Failure.Message
		s.retry.Cancel()
		s.retry = r.c.After(watchRetry, func() { r.watch(s) })
	case update.Failure != nil:
		// The next call asks again, so it finds a service that has been applied meanwhile.
		r.forget(s)
		for _, open := range r.takeBack(s) {
			r.finish(open, open.failed(update.Failure))
		}
	case update.Complete:
		r.replaceRoutes(s, update)
	case s.known:
		for _, changed := range s.patch(update) {
			if l := s.lanes[changed]; l != nil {
				r.pump(l)
			}
		}
	}
}

func (r *courier) replaceRoutes(s *service, update *plumbing.ActorRoutes) {
	s.retry.Cancel()
	clear(s.routes)
	clear(s.names)
	s.patch(update)
	if !s.known || s.shards != update.Shards {
		s.known, s.shards = true, update.Shards
		for _, open := range r.takeBack(s) {
			s.waiting.Remove(&open.inLane)
			s.enqueue(open)
		}
	}
	for _, slot := range slices.Sorted(maps.Keys(s.lanes)) {
		r.pump(s.lanes[slot])
	}
}

// patch returns the names of the slots whose routes it has set.
func (s *service) patch(update *plumbing.ActorRoutes) (changed []string) {
	remove := func(slot uint64) {
		if name, had := s.names[slot]; had && s.routes[name].GetSlot() == slot {
			delete(s.routes, name)
		}
		delete(s.names, slot)
	}
	for _, slot := range update.Gone {
		remove(slot)
	}
	for _, route := range update.Routes {
		remove(route.Slot)
		name := cmp.Or(route.Item, strconv.FormatUint(route.Slot, 10))
		s.routes[name], s.names[route.Slot] = route, name
		changed = append(changed, name)
	}
	return changed
}

// takeBack ends a service's lanes, and returns its calls. They all wait as if its routes were not known.
func (r *courier) takeBack(s *service) []*call {
	for _, slot := range slices.Sorted(maps.Keys(s.lanes)) {
		l := s.lanes[slot]
		r.rewind(l)
		l.pause.Cancel()
		for _, open := range l.calls.Members() {
			l.remove(open)
			s.waiting.PushBack(&open.inLane, open)
		}
		l.next = nil
	}
	clear(s.lanes)
	return s.waiting.Members()
}
