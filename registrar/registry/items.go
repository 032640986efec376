package registry

import (
	"bytes"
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

// itemFiles returns the file tree that was sent with a slot's item, or nil.
func (s *Snapshot) itemFiles(service, slot uint64) []byte {
	return elementOf(s.itemPage(service, slot).GetFiles(), slot%itemsPerPage)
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

// withOwnItems returns the declaration of a spec with the items that a service has now.
func (s *Snapshot) withOwnItems(service *plumbing.Service, spec *messages.ServiceSpec) *messages.ServiceDeclaration {
	declared := &messages.ServiceDeclaration{Spec: spec, Source: service.Source}
	if spec.ItemsFrom != "" {
		return declared
	}
	for page := range itemTable.Group(s.db, key{a: s.itemOwner(service.Id)}) {
		for i, item := range page.Items {
			if item == "" {
				continue
			}
			declared.Items = append(declared.Items, item)
			if tree := elementOf(page.Files, uint64(i)); spec.Template.SendItems && len(tree) > 0 {
				declared.ItemFiles = append(declared.ItemFiles, tree)
			}
		}
	}
	return declared
}

// filesByItem returns each item of a declaration with its file tree, which is nil if it has none.
func filesByItem(declared *messages.ServiceDeclaration) map[string][]byte {
	files := make(map[string][]byte, len(declared.Items))
	for i, item := range declared.Items {
		files[item] = elementOf(declared.ItemFiles, uint64(i))
	}
	return files
}

// keepsItems reports whether a declaration has all of a service's items with the same files, and how many others.
func (s *Snapshot) keepsItems(service uint64, declared *messages.ServiceDeclaration) (kept bool, added int) {
	files := filesByItem(declared)
	for page := range itemTable.Group(s.db, key{a: service}) {
		for i, item := range page.Items {
			tree, listed := files[item]
			if item != "" && (!listed || !bytes.Equal(tree, elementOf(page.Files, uint64(i)))) {
				return false, 0
			}
			delete(files, item)
		}
	}
	return true, len(files)
}

// hasItems reports whether a declaration has just the service's items, in any order.
func (s *Snapshot) hasItems(service uint64, declared *messages.ServiceDeclaration) bool {
	kept, added := s.keepsItems(service, declared)
	return kept && added == 0
}

func setOf[T comparable](list []T) map[T]bool {
	set := make(map[T]bool, len(list))
	for _, member := range list {
		set[member] = true
	}
	return set
}

// itemEdits holds changed copies of a service's pages of items, by number.
type itemEdits map[uint64]*plumbing.ItemPage

// page returns the copy of a page, in which every list has its full length.
func (e itemEdits) page(s *Snapshot, service, number uint64) *plumbing.ItemPage {
	page := e[number]
	if page == nil {
		old := itemTable.Get(s.db, key{a: service, b: number})
		page = &plumbing.ItemPage{
			Service: service, Page: number, Items: make([]string, itemsPerPage), Files: make([][]byte, itemsPerPage),
			Added: make([]bool, itemsPerPage),
		}
		copy(page.Items, old.GetItems())
		copy(page.Files, old.GetFiles())
		copy(page.Added, old.GetAdded())
		e[number] = page
	}
	return page
}

func (e itemEdits) set(s *Snapshot, service, slot uint64, item string, tree []byte) {
	page := e.page(s, service, slot/itemsPerPage)
	page.Items[slot%itemsPerPage], page.Files[slot%itemsPerPage] = item, tree
}

// trimmed returns a list without the empty elements at its end.
func trimmed[T string | []byte](list []T) []T {
	for len(list) > 0 && len(list[len(list)-1]) == 0 {
		list = list[:len(list)-1]
	}
	if len(list) == 0 {
		return nil
	}
	return list
}

func (w *Writer) storeItems(edits itemEdits) {
	for _, number := range slices.Sorted(maps.Keys(edits)) {
		page := edits[number]
		page.Items, page.Files = trimmed(page.Items), trimmed(page.Files)
		if !slices.Contains(page.Added, true) {
			page.Added = nil
		}
		if page.Items == nil {
			itemTable.Delete(w.tx, page)
		} else {
			itemTable.Put(w.tx, page)
		}
	}
}

// setItems makes the declared items those of the service, which is the caller's own copy, and reports whether
// that changed anything. An item that stays keeps its slot, and a new one gets a slot never used,
// so that it cannot inherit another's task or outcome. The slot of an item whose file has changed runs again, but
// for a job with a schedule only at its next tick.
func (w *Writer) setItems(service *plumbing.Service, declared *messages.ServiceDeclaration) bool {
	unseen := filesByItem(declared)
	service.Slots = uint64(len(unseen))

	edits, changed := make(itemEdits), make(map[uint64]bool)
	for page := range itemTable.Group(w.live.db, key{a: service.Id}) {
		for i, item := range page.Items {
			slot := page.Page*itemsPerPage + uint64(i)
			switch tree, listed := unseen[item]; {
			case item == "":
			case !listed:
				edits.set(w.live, service.Id, slot, "", nil)
				w.reopenSlot(service.Id, slot)
			case !bytes.Equal(tree, elementOf(page.Files, uint64(i))):
				edits.set(w.live, service.Id, slot, item, tree)
				if declared.Spec.Schedule == nil {
					w.reopenSlot(service.Id, slot)
					changed[slot] = true
				} else {
					deferToTick(service)
				}
			}
			delete(unseen, item)
		}
	}
	for _, item := range declared.Items {
		if tree, isNew := unseen[item]; isNew {
			delete(unseen, item)
			edits.set(w.live, service.Id, service.SlotLimit, item, tree)
			service.SlotLimit++
		}
	}
	w.storeItems(edits)
	if len(changed) > 0 {
		w.discardAttempts(service.Id, func(slot uint64) bool { return changed[slot] })
	}
	return len(edits) > 0
}

func (w *Writer) dropItems(service *plumbing.Service) {
	itemTable.DeleteAll(w.tx, itemTable.Group(w.live.db, key{a: service.Id}))
	service.SlotLimit, service.Slots = 0, 0
}

// changeItems does what applying the service with the changed list would.
func (w *Writer) changeItems(
	service *ServiceView, action *messages.Action, by string,
) (*messages.Change, *messages.Failure) {
	spec, adds := service.Spec, action.Verb == messages.Verb_VERB_ADD_ITEMS
	switch {
	case !spec.Itemised:
		return nil, messages.Failf(conflict, "%s has no items: give it a list under each", service.Name)
	case spec.ItemsFrom != "":
		return nil, messages.Failf(conflict, "%s has the items of %s: change those", service.Name, spec.ItemsFrom)
	case adds && spec.Template.SendItems:
		return nil, messages.Failf(conflict, "%s is sent the file of each item: apply it with a longer list",
			service.Name)
	}
	if problem := validate.Rows(spec.Template.ItemFormat, action.Items); adds && problem != nil {
		return nil, messages.Failf(invalid, "%s: %v", service.Name, problem)
	}
	present, named := w.live.withOwnItems(service.Service, spec), setOf(action.Items)
	declared := &messages.ServiceDeclaration{Spec: spec, Source: service.Source}
	for i, item := range present.Items {
		if named[item] {
			continue
		}
		declared.Items = append(declared.Items, item)
		if spec.Template.SendItems {
			declared.ItemFiles = append(declared.ItemFiles, elementOf(present.ItemFiles, uint64(i)))
		}
	}
	if adds {
		declared.Items = append(declared.Items, action.Items...)
	}
	if limit := validate.MaxSlots(spec); len(declared.Items) > limit {
		return nil, messages.Failf(conflict, "%s would have %d items, and the limit is %d", service.Name,
			len(declared.Items), limit)
	}
	added := w.live.addedItems(service.Id)
	if adds {
		had := setOf(present.Items)
		added = append(added, slices.DeleteFunc(slices.Clone(action.Items), func(i string) bool { return had[i] })...)
	}
	return w.applyService(declared, added, by)
}
