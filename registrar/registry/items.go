package registry

import (
	"iter"
	"maps"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
)

const itemsPerPage = 256

// item returns a slot's item, or nothing if it has none.
func (s *Snapshot) item(service, slot uint64) string {
	items := s.items.get(key{a: service, b: slot / itemsPerPage}).GetItems()
	if at := slot % itemsPerPage; at < uint64(len(items)) {
		return items[at]
	}
	return ""
}

// Items visits a service's items, by slot.
func (s *Snapshot) Items(service uint64) iter.Seq[string] {
	return func(yield func(string) bool) {
		for page := range under(s.items, key{a: service}) {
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

// setItems makes the items those of the service, which is the caller's own copy, and reports whether
// that changed anything. An item that stays keeps its slot, and a new one gets a slot never used,
// so that it cannot inherit another's task or outcome.
func (w *Writer) setItems(service *plumbing.Service, items []string) bool {
	unseen := make(map[string]bool, len(items))
	for _, item := range items {
		unseen[item] = true
	}
	service.Slots = uint64(len(unseen))

	edited := make(map[uint64][]string)
	assign := func(slot uint64, item string) {
		number := slot / itemsPerPage
		if edited[number] == nil {
			edited[number] = make([]string, itemsPerPage)
			copy(edited[number], w.live.items.get(key{a: service.Id, b: number}).GetItems())
		}
		edited[number][slot%itemsPerPage] = item
	}
	for page := range under(w.live.items, key{a: service.Id}) {
		for i, item := range page.Items {
			if slot := page.Page*itemsPerPage + uint64(i); item != "" && !unseen[item] {
				assign(slot, "")
				w.markSlot(service.Id, slot, noOutcome)
				w.attempts.delete(w.live.Attempts(service.Id, slot))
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
			w.items.delete(page)
		} else {
			w.items.put(page)
		}
	}
	return len(edited) > 0
}

func (w *Writer) dropItems(service *plumbing.Service) {
	for _, page := range slices.Collect(under(w.live.items, key{a: service.Id})) {
		w.items.delete(page)
	}
	service.SlotLimit, service.Slots = 0, 0
}
