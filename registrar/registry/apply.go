package registry

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

// keptRevisions is how many of a service's latest revisions stay, beside those in use.
const keptRevisions = 5

// apply stores a request that has passed its Validate.
func (w *Writer) apply(request *messages.ApplyRequest, outcome *messages.Outcome) *messages.Failure {
	for _, pool := range request.GetPools() {
		outcome.Changes = append(outcome.Changes, w.declarePool(pool))
	}
	specs := make([]*messages.ServiceSpec, len(request.GetServices()))
	for i, declared := range request.GetServices() {
		change, failure := w.declare(declared, request.AppliedBy)
		if failure != nil {
			return failure
		}
		outcome.Changes = append(outcome.Changes, change)
		specs[i] = w.live.Spec(w.live.Service(change.Id))
	}
	return w.live.checkReferences(specs)
}

// checkReferences runs once everything is declared, so that the order within a request is free.
func (s *Snapshot) checkReferences(specs []*messages.ServiceSpec) *messages.Failure {
	for _, spec := range specs {
		for _, pool := range spec.Template.Claims {
			if s.Pool(pool) == nil {
				return messages.Failf(invalid, "%s %q: claims: there is no pool %q; declare it under pools", spec.Noun(), spec.Name, pool)
			}
		}
		for _, after := range spec.After {
			if s.ServiceNamed(spec.Namespace, after) == nil {
				return messages.Failf(invalid, "%s %q: after: there is no service or job %q in namespace %s",
					spec.Noun(), spec.Name, after, spec.Namespace)
			}
		}
	}
	first, problem := messages.CheckRelations(s.withFollowers(specs), func(namespace, service string) *messages.ServiceSpec {
		return s.Spec(s.ServiceNamed(namespace, service))
	})
	if first != nil {
		return messages.Failf(invalid, "%s %q: %v", first.Noun(), first.Name, problem)
	}
	return nil
}

// withFollowers adds the services that must share a node with any of these, whose rules a change to
// these may contradict.
func (s *Snapshot) withFollowers(specs []*messages.ServiceSpec) []*messages.ServiceSpec {
	seen := make(map[uint64]bool)
	for i := 0; i < len(specs); i++ {
		for id, spec := range s.Mentioning(specs[i].Namespace, specs[i].Name) {
			if !seen[id] && slices.Contains(spec.Placement.With, specs[i].Name) && !s.Service(id).Removed {
				seen[id], specs = true, append(specs, spec)
			}
		}
	}
	return specs
}

func (w *Writer) declare(declared *messages.ServiceDeclaration, by string) (*messages.Change, *messages.Failure) {
	spec := declared.Spec.WithDefaults()
	stored := w.live.ServiceNamed(spec.Namespace, spec.Name)
	old := w.live.Spec(stored)
	if old != nil && old.Mode != spec.Mode {
		return nil, messages.Failf(conflict, "%s is a %s, and cannot become a %s: remove it first, or use another name",
			spec.Name, modeName(old), modeName(spec))
	}

	action, service := "updated", proto.CloneOf(stored)
	if stored == nil {
		action = "created"
		service = &messages.Service{Id: issue(&w.editMeta().LastService), Namespace: spec.Namespace, Name: spec.Name, StartedAt: w.now}
	} else if beginsIteration(old, spec) || spec.Gang && spec.Itemised && !w.live.hasItems(service, declared.Items) {
		w.nextIteration(service)
		if spec.IsJob() || spec.Gang || old.Itemised != spec.Itemised {
			w.dropItems(service)
		}
	}
	if itemsChanged := spec.Itemised && w.setItems(service, declared.Items); !itemsChanged && proto.Equal(old, spec) && service.Iteration == stored.GetIteration() {
		return changeOf(service, spec, "unchanged"), nil
	}
	service.AppliedBy, service.Source = by, declared.Source
	w.revise(service, old, spec)
	w.event(spec.Noun()+"."+action, service.Namespace, service.Name, "revision %d, applied by %s", service.Revision, cmp.Or(by, "the API"))
	return changeOf(service, spec, action), nil
}

func modeName(spec *messages.ServiceSpec) string {
	if spec.IsGlobal() {
		return "global " + spec.Noun()
	}
	return "replicated " + spec.Noun()
}

func changeOf(service *messages.Service, spec *messages.ServiceSpec, action string) *messages.Change {
	return &messages.Change{Kind: spec.Noun(), Namespace: service.Namespace, Name: service.Name, Id: service.Id, Action: action}
}

// beginsIteration reports whether a change reruns a job, or replaces every task of a service.
func beginsIteration(old, next *messages.ServiceSpec) bool {
	a, b := old.Template, next.Template
	if old.Itemised != next.Itemised || a.Shell != b.Shell || !slices.Equal(a.Argv, b.Argv) || !maps.Equal(a.Env, b.Env) {
		return true
	}
	if old.Gang != next.Gang || next.Gang && old.GetCount() != next.GetCount() {
		return true
	}
	// A job keeps its successes through these, but a service's tasks cannot take them on as they run.
	return !next.IsJob() && (a.Workdir != b.Workdir || a.SourceDir != b.SourceDir || a.Leased != b.Leased || !slices.Equal(a.Claims, b.Claims) ||
		!maps.Equal(a.Resources.DeviceMillis, b.Resources.DeviceMillis) || !slices.EqualFunc(a.Ports, b.Ports, samePort))
}

func (w *Writer) nextIteration(service *messages.Service) {
	service.Iteration++
	w.reopen(service)
	w.forgetSlots(service.Id, 0)
}

func (w *Writer) reopen(service *messages.Service) {
	service.Outcome, service.StartedAt, service.EndedAt = noOutcome, w.now, 0
}

// revise stores a user's change to a service, which is the caller's own copy. Old is nil for a new one.
func (w *Writer) revise(service *messages.Service, old, spec *messages.ServiceSpec) {
	if !proto.Equal(old, spec) {
		service.Revision++
		// An agent that reaches no server restarts a service's task by the policy in the task's revision.
		if !proto.Equal(old.GetTemplate(), spec.Template) || old.Gang != spec.Gang || !spec.IsJob() && !proto.Equal(old.Restart, spec.Restart) {
			service.TemplateRevision = service.Revision
		}
		w.revisions.put(&messages.Revision{Service: service.Id, Number: service.Revision, Spec: spec})
	}
	switch {
	case spec.IsGlobal():
		service.SlotLimit = math.MaxUint64
	case !spec.Itemised:
		service.SlotLimit, service.Slots = uint64(spec.GetCount()), uint64(spec.GetCount())
	}
	if old != nil && !spec.IsJob() {
		// A service's finished slots get another chance from any change that could matter to them.
		from := service.SlotLimit
		if old.Stopped != spec.Stopped || old.Loaded != spec.Loaded || !proto.Equal(old.Template, spec.Template) || !proto.Equal(old.Restart, spec.Restart) {
			from = 0
		}
		w.forgetSlots(service.Id, from)
	}
	service.Generation++
	service.UpdatedAt = w.now
	w.services.put(service)

	if service.Outcome != noOutcome {
		w.reviewOutcome(service)
	}
	w.pruneRevisions(service)
}

// reviewOutcome reopens an ended job that has been given more to do.
func (w *Writer) reviewOutcome(service *messages.Service) {
	standing := w.live.Standing(service.Id)
	if standing.Spec.IsGlobal() {
		return
	}
	next := proto.CloneOf(service)
	if next.Outcome = standing.Conclusion(); next.Outcome == noOutcome {
		w.reopen(next)
	}
	w.services.put(next)
}

func (w *Writer) pruneRevisions(service *messages.Service) {
	if service.Revision <= keptRevisions {
		return
	}
	for _, revision := range slices.Collect(under(w.live.revisions, key{a: service.Id})) {
		old := revision.Number+keptRevisions <= service.Revision
		if old && revision.Number != service.TemplateRevision && !w.live.inUse(revision) {
			w.revisions.delete(revision)
		}
	}
}
