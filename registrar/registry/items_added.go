package registry

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// An item belongs to whoever brought it. One that was added at run time is in no job file, so applying the file leaves
// it. Once an applied list has it, it is that list's, and goes when the list drops it.

// addedItems returns, by slot, the items of a service that were added at run time.
func (s *Snapshot) addedItems(service uint64) (items []string) {
	for page := range itemTable.Group(s.db, key{a: service}) {
		for at, added := range page.Added {
			if item := elementOf(page.Items, uint64(at)); added && item != "" {
				items = append(items, item)
			}
		}
	}
	return items
}

// markAdded stores that these of a service's items, and no others, were added at run time.
func (w *Writer) markAdded(service uint64, items []string) {
	added, edits := setOf(items), make(itemEdits)
	for page := range itemTable.Group(w.live.db, key{a: service}) {
		if len(added)+len(page.Added) == 0 {
			continue
		}
		for at, item := range page.Items {
			if added[item] != elementOf(page.Added, uint64(at)) {
				edits.page(w.live, service, page.Page).Added[at] = added[item]
			}
		}
	}
	w.storeItems(edits)
}

// withAddedItems returns a request whose lists also have the items that were added at run time, and for each of its
// services those that the list lacked.
func (s *Snapshot) withAddedItems(
	request *messages.ApplyRequest,
) (_ *messages.ApplyRequest, added [][]string, _ *messages.Failure) {
	added = make([][]string, len(request.GetServices()))
	whole := request
	for i, declared := range request.GetServices() {
		var failure *messages.Failure
		added[i], failure = s.unlistedItems(declared)
		if failure != nil {
			return nil, nil, failure
		}
		if len(added[i]) == 0 {
			continue
		}
		if whole == request {
			whole = proto.CloneOf(request)
		}
		whole.Services[i].Items = append(whole.Services[i].Items, added[i]...)
	}
	return whole, added, nil
}

// unlistedItems returns the items that were added at run time and that a declaration lacks, or says why it cannot
// keep them. One without a list of its own keeps none.
func (s *Snapshot) unlistedItems(declared *messages.ServiceDeclaration) ([]string, *messages.Failure) {
	spec := declared.Spec
	items := s.addedItems(s.ServiceID(cmp.Or(spec.Namespace, messages.DefaultNamespace), spec.Name))
	if len(items) == 0 || !spec.Itemised || spec.ItemsFrom != "" {
		return nil, nil
	}
	listed := setOf(declared.Items)
	items = slices.DeleteFunc(items, func(item string) bool { return listed[item] })
	problem := ""
	switch {
	case len(items) == 0:
	case spec.Template.GetSendItems():
		problem = "have no files to send"
	case validate.Rows(spec.Template.GetItemFormat(), items) != nil:
		problem = "do not suit its columns"
	case len(listed)+len(items) > validate.MaxSlots(spec):
		problem = "would take it past its limit of slots"
	}
	if problem != "" {
		return nil, messages.Failf(conflict, "%s has items that were added at run time, such as %.80q, and they %s: "+
			"remove them first", spec.Name, items[0], problem)
	}
	return items, nil
}
