package registry

import (
	"cmp"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// apply stores a request that has passed its Validate.
func (w *Writer) apply(request *messages.ApplyRequest, outcome *plumbing.Outcome) *messages.Failure {
	if failure := w.checkTakeovers(request); failure != nil {
		return failure
	}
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
	first, problem := validate.Relations(s.withFollowers(specs), func(namespace, service string) *messages.ServiceSpec {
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
		for id, spec := range s.ServicesReferringTo(specs[i].Namespace, specs[i].Name) {
			if !seen[id] && slices.Contains(spec.Placement.With, specs[i].Name) && !s.Service(id).Removed {
				seen[id], specs = true, append(specs, spec)
			}
		}
	}
	return specs
}

func (w *Writer) declare(declared *messages.ServiceDeclaration, by string) (*messages.Change, *messages.Failure) {
	spec := declared.Spec.WithDefaults()
	if failure := cmp.Or(w.live.checkHiddenData(spec), w.live.checkSecretsOf(&messages.Revision{Spec: spec})); failure != nil {
		return nil, failure
	}
	spec.Template.SecretChanges = w.live.secretChanges(spec, nil)
	old := w.live.Spec(w.live.ServiceNamed(spec.Namespace, spec.Name))
	if old != nil && old.Mode != spec.Mode {
		return nil, messages.Failf(conflict, "%s is a %s, and cannot become a %s: remove it first, or use another name",
			spec.Name, modeName(old), modeName(spec))
	}
	return w.store(spec, declared.Items, declared.Source, &messages.Revision{AppliedBy: by}), nil
}

// store makes a spec, which has its defaults, that of the service with its name. The revision says where it
// comes from, and is filled in and stored if the spec is new.
func (w *Writer) store(spec *messages.ServiceSpec, items []string, source string, revision *messages.Revision) *messages.Change {
	stored := w.live.ServiceNamed(spec.Namespace, spec.Name)
	action, service, old := "updated", proto.CloneOf(stored), w.live.Spec(stored)
	switch {
	case stored == nil:
		action = "created"
		service = &plumbing.Service{Id: issue(&w.editMeta().LastService), Namespace: spec.Namespace, Name: spec.Name, StartedAt: w.now}
		if spec.Schedule != nil {
			service.Outcome, service.StartedAt = scheduled, 0
		}
	case old.Itemised != spec.Itemised || old.Gang != spec.Gang,
		spec.Gang && (old.GetCount() != spec.GetCount() || spec.Itemised && !w.live.hasItems(service, items)):
		w.reshape(service, spec)
		w.dropItems(service)
	case spec.Schedule != nil || sameWork(old.Template, spec.Template, spec.IsJob()):
	case spec.IsJob() || spec.Gang:
		w.nextIteration(service)
		w.dropItems(service)
	default:
		w.nextIteration(service)
		service.OldestKept = stored.OldestKept
	}
	if itemsChanged := spec.Itemised && w.setItems(service, items); !itemsChanged && proto.Equal(old, spec) && service.Iteration == stored.GetIteration() {
		return changeOf(service, spec, "unchanged")
	}
	if revision.Restores != 0 {
		w.revise(service, old, spec, revision)
		w.event(spec.Noun()+"."+action, service.Namespace, service.Name, "revision %d, a rollback to revision %d", service.Revision, revision.Restores)
		return changeOf(service, spec, action)
	}
	service.AppliedBy, service.Source = revision.AppliedBy, source
	w.revise(service, old, spec, revision)
	w.event(spec.Noun()+"."+action, service.Namespace, service.Name, "revision %d, applied by %s", service.Revision, cmp.Or(revision.AppliedBy, "the API"))
	return changeOf(service, spec, action)
}

func modeName(spec *messages.ServiceSpec) string {
	if spec.IsGlobal() {
		return "global " + spec.Noun()
	}
	return "replicated " + spec.Noun()
}

func changeOf(service *plumbing.Service, spec *messages.ServiceSpec, action string) *messages.Change {
	return &messages.Change{
		Kind: spec.Noun(), Namespace: service.Namespace, Name: service.Name, Id: service.Id, Action: action,
		Revision: service.Revision, Iteration: service.Iteration,
	}
}

// nextIteration reruns a job, or replaces every task of a service.
func (w *Writer) nextIteration(service *plumbing.Service) {
	service.Iteration++
	service.OldestKept = service.Iteration
	w.reopen(service)
	w.forgetSlots(service.Id, 0)
}

func (w *Writer) reopen(service *plumbing.Service) {
	service.Outcome, service.StartedAt, service.EndedAt = noOutcome, w.now, 0
}

// revise stores a user's change to a service, which is the caller's own copy. Old is nil for a new one.
func (w *Writer) revise(service *plumbing.Service, old, spec *messages.ServiceSpec, revision *messages.Revision) {
	if !proto.Equal(old, spec) {
		service.Revision++
		// An agent that reaches no server restarts a service's task by the policy in the task's revision.
		if !proto.Equal(old.GetTemplate(), spec.Template) || old.Gang != spec.Gang || !spec.IsJob() && !proto.Equal(old.Restart, spec.Restart) {
			service.TemplateRevision = service.Revision
		}
		revision.Service, revision.Number, revision.Spec, revision.CreatedAt = service.Id, service.Revision, spec, w.now
		revision.Minor = old != nil && old.Itemised == spec.Itemised && proto.Equal(asScaled(old, spec), spec)
		w.recordSecrets(revision, old)
		w.revisions.put(revision)
	}
	if spec.Schedule != nil && (old.GetStopped() || !proto.Equal(old.GetSchedule(), spec.Schedule)) {
		service.LastTick = max(service.LastTick, w.now)
	}
	slots := w.live.Service(service.Id).GetSlotLimit()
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
	if needsProbation(spec) && (service.SlotLimit > slots || old.GetStopped() || old.GetLoaded()) {
		service.OnProbation = true
	}
	w.reviewRollout(service, spec)
	service.Generation++
	service.UpdatedAt = w.now
	w.services.put(service)

	if service.Outcome != noOutcome && spec.Schedule == nil {
		w.reviewOutcome(service)
	}
	w.pruneRevisions(service)
}

// reviewOutcome reopens an ended job that has been given more to do.
func (w *Writer) reviewOutcome(service *plumbing.Service) {
	standing := w.live.ServiceView(service.Id)
	if standing.Spec.IsGlobal() && service.Outcome != scheduled {
		return
	}
	next := proto.CloneOf(service)
	next.Outcome = standing.FinalOutcome()
	if next.Outcome == noOutcome {
		w.reopen(next)
	}
	w.services.put(next)
}
