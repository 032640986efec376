package registry

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/describe"
)

// apply stores a request that has passed validate.ApplyRequest.
func (w *Writer) apply(request *messages.ApplyRequest, outcome *plumbing.Outcome) *messages.Failure {
	if failure := w.live.CheckLevel(request); failure != nil {
		return failure
	}
	request, added, failure := w.live.withAddedItems(request)
	if failure != nil {
		return failure
	}
	services := request.GetServices()
	before := make([]*ServiceView, len(services))
	for i, declared := range services {
		namespace := cmp.Or(declared.Spec.Namespace, messages.DefaultNamespace)
		before[i] = w.live.ServiceViewNamed(namespace, declared.Spec.Name)
	}
	if failure := w.checkJobNames(request); failure != nil {
		return failure
	}
	for _, pool := range request.GetPools() {
		outcome.Changes = append(outcome.Changes, w.applyPool(pool))
	}
	var edited edits
	changes, specs := make([]*messages.Change, len(services)), make([]*messages.ServiceSpec, len(services))
	for _, i := range w.live.inOrderOfItems(services) {
		change, failure := w.applyService(services[i], added[i], request.AppliedBy)
		if failure != nil {
			return failure
		}
		changes[i], specs[i] = change, w.live.SpecOf(change.Id)
		edited.note(change.Id, before[i])
	}
	if failure := w.live.checkReferences(specs); failure != nil {
		return failure
	}
	if failure := w.settleEdits(&edited); failure != nil {
		return failure
	}
	if request.GetRerunStale() {
		w.rerunStale(edited.order)
	}
	w.completeChanges(&edited, changes)
	outcome.Changes = append(outcome.Changes, changes...)
	return nil
}

// checkReferences runs once everything is declared, so that the order within a request is free.
func (s *Snapshot) checkReferences(specs []*messages.ServiceSpec) *messages.Failure {
	for _, spec := range specs {
		for _, pool := range spec.Template.Claims {
			if s.Pool(pool) == nil {
				return messages.Failf(invalid, "%s %q: claims: there is no pool %q; declare it under pools",
					spec.KindName(), spec.Name, pool)
			}
		}
		for _, after := range spec.After {
			if s.ServiceNamed(spec.Namespace, after) == nil {
				return messages.Failf(invalid, "%s %q: after: there is no service or job %q in namespace %s",
					spec.KindName(), spec.Name, after, spec.Namespace)
			}
		}
	}
	specNamed := func(namespace, name string) *messages.ServiceSpec { return s.Spec(s.ServiceNamed(namespace, name)) }
	first, problem := validate.Relations(s.withDependents(specs), specNamed)
	if first != nil {
		return messages.Failf(invalid, "%s %q: %v", first.KindName(), first.Name, problem)
	}
	return nil
}

// withDependents adds the services that must share a node with any of these, whose rules a change to
// these may contradict.
func (s *Snapshot) withDependents(specs []*messages.ServiceSpec) []*messages.ServiceSpec {
	seen := make(map[uint64]bool)
	for i := 0; i < len(specs); i++ {
		for id, spec := range s.ServicesReferringTo(specs[i].Namespace, specs[i].Name) {
			if !seen[id] && slices.Contains(spec.Placement.With, specs[i].Name) && !s.Service(id).Removed {
				seen[id] = true
				specs = append(specs, spec)
			}
		}
	}
	return specs
}

// applyService stores a declaration. Added lists those of its items that were added at run time.
func (w *Writer) applyService(
	declared *messages.ServiceDeclaration, added []string, by string,
) (*messages.Change, *messages.Failure) {
	spec := declared.Spec.WithDefaults()
	failure := cmp.Or(w.live.checkHiddenData(spec), w.live.checkSecretsOf(&messages.Revision{Spec: spec}),
		w.live.checkItemSource(spec))
	if failure != nil {
		return nil, failure
	}
	spec.Template.SecretChanges = w.live.secretChanges(spec, nil)
	old := w.live.Spec(w.live.ServiceNamed(spec.Namespace, spec.Name))
	if old != nil && old.Mode != spec.Mode {
		return nil, messages.Failf(conflict, "%s is a %s, and cannot become a %s: remove it first, or use another name",
			spec.Name, describe.Mode(old), describe.Mode(spec))
	}
	if problem := shardsChange(old, spec); problem != "" {
		return nil, messages.Failf(conflict, "%s %s", spec.Name, problem)
	}
	complete := &messages.ServiceDeclaration{
		Spec: spec, Items: declared.Items, ItemFiles: declared.ItemFiles, Source: declared.Source,
	}
	change := w.storeSpec(complete, &messages.Revision{AppliedBy: by})
	w.markAdded(change.Id, added)
	return change, nil
}

// storeSpec creates or updates the service that a spec names, and begins an iteration if the work has changed. The
// spec has its defaults. The revision says where it comes from, and is filled in and stored if the spec is new.
func (w *Writer) storeSpec(declared *messages.ServiceDeclaration, revision *messages.Revision) *messages.Change {
	spec := w.live.withItemFormat(declared.Spec)
	stored := w.live.ServiceNamed(spec.Namespace, spec.Name)
	service := proto.CloneOf(stored)
	old := w.live.Spec(stored)
	added := w.live.addedItems(stored.GetId())
	action := "updated"
	switch {
	case stored == nil:
		action = "created"
		service = &plumbing.Service{Id: nextID(&w.editMeta().LastService), Namespace: spec.Namespace, Name: spec.Name}
		if spec.Schedule != nil {
			service.Outcome = scheduled
		} else {
			service.StartedAt = w.now
		}
	case old.Itemised != spec.Itemised || old.Gang != spec.Gang || old.ItemsFrom != spec.ItemsFrom,
		spec.Gang && (old.GetCount() != spec.GetCount() || spec.Itemised && !w.live.hasItems(service.Id, declared)):
		w.resetSlots(service, spec)
		w.dropItems(service)
	case spec.Schedule != nil:
		if !sameWork(old.Template, spec.Template, true) {
			deferToTick(service)
		}
	case sameWork(old.Template, spec.Template, spec.IsJob()) && !w.live.hasReadInput(stored) &&
		!stored.ChangeAwaitsTick:
	case spec.IsJob() || spec.Gang:
		w.nextIteration(service)
		w.dropItems(service)
	default:
		w.nextIteration(service)
		service.OldestKept = stored.OldestKept
	}
	service.ItemsFrom = w.live.ServiceID(spec.Namespace, spec.ItemsFrom)
	itemsChanged := spec.Itemised && spec.ItemsFrom == "" && w.setItems(service, declared)
	// The items of a job that begins again have been stored anew.
	w.markAdded(service.Id, added)
	if !itemsChanged && proto.Equal(old, spec) && service.Iteration == stored.GetIteration() {
		return changeOf(service, spec, "unchanged")
	}
	origin := fmt.Sprint("a rollback to revision ", revision.Restores)
	if revision.Restores == 0 {
		origin = "applied by " + describe.Author(revision.AppliedBy)
		service.AppliedBy, service.Source = revision.AppliedBy, declared.Source
	}
	w.storeService(service, old, spec, revision)
	w.eventOf(service, spec.KindName()+"."+action, "revision %d, %s", service.Revision, origin)
	return changeOf(service, spec, action)
}

func changeOf(service *plumbing.Service, spec *messages.ServiceSpec, action string) *messages.Change {
	return &messages.Change{
		Kind: spec.KindName(), Namespace: service.Namespace, Name: service.Name, Id: service.Id, Action: action,
		Revision: service.Revision, Iteration: service.Iteration,
	}
}

// nextIteration reruns a job, or replaces every task of a service.
func (w *Writer) nextIteration(service *plumbing.Service) {
	w.recordEndedRun(service)
	service.Iteration++
	service.HasExpiredSlots, service.StaleAfter, service.ChangeAwaitsTick = false, "", false
	service.OldestKept = service.Iteration
	w.reopen(service)
	w.forgetSlots(service.Id, 0)
}

// deferToTick notes that the last run of a job with a schedule, if it has had one, is out of date. So the job runs
// again if it loses its schedule before the next tick.
func deferToTick(job *plumbing.Service) { job.ChangeAwaitsTick = job.Outcome != scheduled }

func (w *Writer) reopen(service *plumbing.Service) {
	service.Outcome, service.StartedAt, service.EndedAt = noOutcome, w.now, 0
	service.Expired = false
}

// storeService stores a user's change to a service, which is the caller's own copy. Old is nil for a new one.
// The revision may be nil if the spec is the same.
func (w *Writer) storeService(service *plumbing.Service, old, spec *messages.ServiceSpec, revision *messages.Revision) {
	// An agent that reaches no server restarts a service's task by the policy in the task's revision. So for a
	// service that policy counts as part of the template.
	newTemplate := !proto.Equal(old.GetTemplate(), spec.Template) ||
		!spec.IsJob() && !proto.Equal(old.Restart, spec.Restart)
	if !proto.Equal(old, spec) {
		service.Revision++
		if newTemplate || old.Gang != spec.Gang {
			service.TemplateRevision = service.Revision
		}
		revision.Service, revision.Number = service.Id, service.Revision
		revision.Spec = spec
		revision.CreatedAt = w.now
		revision.Minor = old != nil && old.Itemised == spec.Itemised && proto.Equal(withScaleOf(old, spec), spec)
		w.recordSecrets(revision, old)
		w.raiseFences(old, spec)
		revisionTable.Put(w.tx, revision)
		if plumbing.FeatureOfLevel(spec) != "" {
			w.raiseLevel()
		}
	}
	if spec.Schedule != nil && (old.GetStopped() || !proto.Equal(old.GetSchedule(), spec.Schedule)) {
		service.LastTick = max(service.LastTick, w.now)
	}
	oldLimit := w.live.Service(service.Id).GetSlotLimit()
	switch {
	case spec.IsGlobal():
		service.SlotLimit = math.MaxUint64
	case !spec.Itemised:
		service.SlotLimit, service.Slots = uint64(spec.GetCount()), uint64(spec.GetCount())
	}
	if old != nil && !spec.IsJob() {
		// A service's finished slots get another chance from any change that could matter to them.
		from := service.SlotLimit
		if newTemplate || old.Stopped != spec.Stopped || old.Loaded != spec.Loaded {
			from = 0
		}
		w.forgetSlots(service.Id, from)
	}
	if needsProbation(spec) && (service.SlotLimit > oldLimit || old.GetStopped() || old.GetLoaded()) {
		service.OnProbation = true
	}
	w.beginOrEndRollout(service, spec)
	service.Generation++
	service.UpdatedAt = w.now
	serviceTable.Put(w.tx, service)

	if service.Outcome != noOutcome && spec.Schedule == nil {
		w.reopenIfUnfinished(service)
	}
	w.pruneRevisions(service)
}

// reopenIfUnfinished reopens an ended job that has been given more to do.
func (w *Writer) reopenIfUnfinished(service *plumbing.Service) {
	view := w.live.ServiceView(service.Id)
	if view.Spec.IsGlobal() && service.Outcome != scheduled {
		return
	}
	next := proto.CloneOf(service)
	next.Outcome = view.FinalOutcome()
	if next.Outcome == noOutcome {
		w.reopen(next)
	}
	serviceTable.Put(w.tx, next)
}

// checkJobNames deals with different jobs that were given the same name, before a request's services are stored. If
// the request says so, it refuses to replace a job that is under way or has a schedule. It also begins the next
// iteration of a job whose directory matters and has changed.
func (w *Writer) checkJobNames(request *messages.ApplyRequest) *messages.Failure {
	for _, declared := range request.GetServices() {
		if !request.KeepLiveJobs && !declared.DirectoryMatters {
			continue
		}
		spec := declared.Spec.WithDefaults()
		job := w.live.ServiceViewNamed(spec.Namespace, spec.Name)
		if job == nil || !spec.IsJob() || job.Spec.Mode != spec.Mode {
			continue
		}
		onSchedule := job.Spec.Schedule != nil
		if onSchedule && spec.Schedule != nil {
			continue
		}
		if request.KeepLiveJobs && onSchedule && !job.Spec.Stopped {
			return messages.Failf(conflict, "the job %s has a schedule, applied by %s: use another name, "+
				"or `troupe rerun` to run it now", spec.Name, describe.Author(job.AppliedBy))
		}
		moved := declared.DirectoryMatters && job.Spec.Template.SourceDir != spec.Template.SourceDir
		if request.KeepLiveJobs && job.underWay() && (moved || !w.live.keepsSameWork(job, spec, declared)) {
			return messages.Failf(conflict, "the job %s is under way with other work, applied by %s: "+
				"use another name, wait for it to end, or stop it first", spec.Name, describe.Author(job.AppliedBy))
		}
		if moved {
			w.updateService(job.Id, func(service *plumbing.Service) {
				w.nextIteration(service)
				w.dropItems(service)
			})
		}
	}
	return nil
}

// underWay reports whether a job has work left that it will do without anybody's help.
func (v *ServiceView) underWay() bool {
	return v.Outcome == noOutcome && !v.Spec.Stopped && !v.Spec.Loaded && (v.Current.Live > 0 || !v.Stuck())
}

// keepsSameWork reports whether a spec and its items leave a job all its slots, with the same work in each.
func (s *Snapshot) keepsSameWork(
	job *ServiceView, spec *messages.ServiceSpec, declared *messages.ServiceDeclaration,
) bool {
	old := job.Spec
	if old.Itemised != spec.Itemised || old.Gang != spec.Gang || old.ItemsFrom != spec.ItemsFrom ||
		!sameWork(old.Template, s.withItemFormat(spec).Template, true) {
		return false
	}
	if spec.Gang {
		return old.GetCount() == spec.GetCount() && s.hasItems(job.Id, declared)
	}
	kept, _ := s.keepsItems(job.Id, declared)
	return kept && spec.GetCount() >= old.GetCount()
}
