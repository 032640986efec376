package registry

import (
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// changeItems does what applying the service with the changed list would.
func (w *Writer) changeItems(service *ServiceView, action *messages.Action, by string, outcome *plumbing.Outcome) *messages.Failure {
	if !service.Spec.Itemised {
		return messages.Failf(conflict, "%s has no items: give it a list under each", service.Name)
	}
	named := make(map[string]bool, len(action.Items))
	for _, item := range action.Items {
		named[item] = true
	}
	items := slices.DeleteFunc(slices.Collect(w.live.Items(service.Id)), func(item string) bool { return named[item] })
	if action.Verb == messages.Verb_VERB_ADD_ITEMS {
		items = append(items, action.Items...)
	}
	if limit := validate.MaxSlots(service.Spec); len(items) > limit {
		return messages.Failf(conflict, "%s would have %d items, and the limit is %d", service.Name, len(items), limit)
	}
	change, failure := w.declare(&messages.ServiceDeclaration{Spec: service.Spec, Items: items, Source: service.Source}, by)
	outcome.Changes = append(outcome.Changes, change)
	return failure
}
