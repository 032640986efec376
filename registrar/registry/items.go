package registry

import (
	"iter"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

const itemsPerPage = 256

// itemOwner returns the service that stores a service's items, which is another for a job with items_from.
func (s *Snapshot) itemOwner(service uint64) uint64 {
	for {
		from := s.Service(service).GetItemsFrom()
		if from == 0 {
			return service
		}
		service = from
	}
}

func (s *Snapshot) itemPage(service, slot uint64) *plumbing.ItemPage {
	return itemTable.Get(s.db, key{a: s.itemOwner(service), b: slot / itemsPerPage})
}

// elementOf returns an element of a page's list, which leaves out the empty ones at its end.
func elementOf[T any](list []T, at uint64) (element T) {
	if at < uint64(len(list)) {
		return list[at]
	}
	return element
}

// Item returns a slot's item, or nothing if it has none.
func (s *Snapshot) Item(service, slot uint64) string {
	return elementOf(s.itemPage(service, slot).GetItems(), slot%itemsPerPage)
}

// hasItemsIn reports whether any slot of a page of progress has an item.
func (s *Snapshot) hasItemsIn(service, page uint64) bool {
	first := key{a: s.itemOwner(service), b: page * slotsPerPage / itemsPerPage}
	for next := range itemTable.Group(s.db, first) {
		return next.Page*itemsPerPage/slotsPerPage == page
	}
	return false
}

// SlotOfItem returns the slot that has an item, if there is one.
func (s *Snapshot) SlotOfItem(service uint64, item string) (slot uint64, found bool) {
	for page := range itemTable.Group(s.db, key{a: s.itemOwner(service)}) {
		if at := slices.Index(page.Items, item); at >= 0 && item != "" {
			return page.Page*itemsPerPage + uint64(at), true
		}
	}
	return 0, false
}

// Items visits a service's items, by slot.
func (s *Snapshot) Items(service uint64) iter.Seq[string] {
	return func(yield func(string) bool) {
		for page := range itemTable.Group(s.db, key{a: s.itemOwner(service)}) {
			for _, item := range page.Items {
				if item != "" && !yield(item) {
					return
				}
			}
		}
	}
}

// hasItems reports whether these are the service's items, in any order.
func (s *Snapshot) hasItems(service *plumbing.Service, items []string) bool {
	return slices.Equal(slices.Sorted(s.Items(service.Id)), slices.Compact(slices.Sorted(slices.Values(items))))
}

func setOf[T comparable](list []T) map[T]bool {
	set := make(map[T]bool, len(list))
	for _, member := range list {
		set[member] = true
	}
	return set
}

// setItems makes the items those of the service, which is the caller's own copy, and reports whether
// that changed anything. An item that stays keeps its slot, and a new one gets a slot never used,
// so that it cannot inherit another's task or outcome.
func (w *Writer) setItems(service *plumbing.Service, items []string) bool {
	unseen := setOf(items)
	service.Slots = uint64(len(unseen))

	edited := make(map[uint64][]string)
	assign := func(slot uint64, item string) {
		number := slot / itemsPerPage
		if edited[number] == nil {
			edited[number] = make([]string, itemsPerPage)
			copy(edited[number], itemTable.Get(w.live.db, key{a: service.Id, b: number}).GetItems())
		}
		edited[number][slot%itemsPerPage] = item
	}
	for page := range itemTable.Group(w.live.db, key{a: service.Id}) {
		for i, item := range page.Items {
			if slot := page.Page*itemsPerPage + uint64(i); item != "" && !unseen[item] {
				assign(slot, "")
				w.markSlot(service.Id, slot, noOutcome)
				attemptsTable.Delete(w.tx, w.live.Attempts(service.Id, slot))
			}
			delete(unseen, item)
		}
	}
	for _, item := range items {
		if unseen[item] {
			delete(unseen, item)
			assign(service.SlotLimit, item)
			service.SlotLimit++
		}
	}

	for _, number := range slices.Sorted(maps.Keys(edited)) {
		page := &plumbing.ItemPage{Service: service.Id, Page: number, Items: edited[number]}
		for len(page.Items) > 0 && page.Items[len(page.Items)-1] == "" {
			page.Items = page.Items[:len(page.Items)-1]
		}
		if len(page.Items) == 0 {
			itemTable.Delete(w.tx, page)
		} else {
			itemTable.Put(w.tx, page)
		}
	}
	return len(edited) > 0
}

func (w *Writer) dropItems(service *plumbing.Service) {
	itemTable.DeleteAll(w.tx, itemTable.Group(w.live.db, key{a: service.Id}))
	service.SlotLimit, service.Slots = 0, 0
}

// changeItems does what applying the service with the changed list would.
func (w *Writer) changeItems(
	service *ServiceView, action *messages.Action, by string,
) (*messages.Change, *messages.Failure) {
	if !service.Spec.Itemised {
		return nil, messages.Failf(conflict, "%s has no items: give it a list under each", service.Name)
	}
	named := setOf(action.Items)
	items := slices.DeleteFunc(slices.Collect(w.live.Items(service.Id)), func(item string) bool { return named[item] })
	if action.Verb == messages.Verb_VERB_ADD_ITEMS {
		items = append(items, action.Items...)
	}
	if limit := validate.MaxSlots(service.Spec); len(items) > limit {
		return nil, messages.Failf(conflict, "%s would have %d items, and the limit is %d", service.Name,
			len(items), limit)
	}
	return w.applyService(&messages.ServiceDeclaration{Spec: service.Spec, Items: items, Source: service.Source}, by)
}
