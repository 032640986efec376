package registry

import (
	"cmp"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// keptRevisions is how many of a service's latest revisions stay, beside those in use. Minor ones do not count.
const keptRevisions = 5

// Revisions visits the revisions that a service has kept, oldest first.
func (s *Snapshot) Revisions(service uint64) iter.Seq[*messages.Revision] {
	return under(s.revisions, key{a: service})
}

func (w *Writer) pruneRevisions(service *plumbing.Service) {
	if service.Revision <= keptRevisions {
		return
	}
	major := 0
	for _, revision := range slices.Backward(slices.Collect(w.live.Revisions(service.Id))) {
		major += int(count(!revision.Minor))
		if (revision.Minor || major > keptRevisions) && !w.live.needsRevision(service, revision) {
			w.deleteRevision(revision)
		}
	}
}

// needsRevision reports whether a service has tasks of a revision, or may start some without a user's asking.
func (s *Snapshot) needsRevision(service *plumbing.Service, revision *messages.Revision) bool {
	number := revision.Number
	return number == service.Revision || number == service.TemplateRevision || number == service.Rollout.GetFrom() || s.inUse(revision)
}

// asScaled returns a spec with the count and the state of another. It shares all else with the first.
func asScaled(spec, like *messages.ServiceSpec) *messages.ServiceSpec {
	scaled := &messages.ServiceSpec{}
	for field, value := range spec.ProtoReflect().Range {
		scaled.ProtoReflect().Set(field, value)
	}
	scaled.Count, scaled.Itemised, scaled.Stopped, scaled.Loaded = like.Count, like.Itemised, like.Stopped, like.Loaded
	return scaled
}

// markFailed stores whether the revisions that an update leads to have failed. A restart or an automatic
// rollback leads to none.
func (w *Writer) markFailed(service *ServiceView, failed bool) {
	if service.Rollout.Undone() || service.TemplateRevision <= service.Rollout.GetFrom() {
		return
	}
	for _, revision := range slices.Collect(w.live.Revisions(service.Id)) {
		if revision.Number >= service.TemplateRevision && revision.Failed != failed && !revision.Automatic {
			revision = proto.CloneOf(revision)
			revision.Failed = failed
			w.revisions.put(revision)
		}
	}
}

// lastGood returns the revision that a rollback goes to unless it names one, or zero.
func (v *ServiceView) lastGood() uint32 {
	if from := v.Rollout.GetFrom(); from != 0 && v.Rollout.State != rolledBack {
		return from
	}
	below, present := v.Revision, v.snapshot.withSecretsOf(v.snapshot.Revision(v.Id, v.Revision), v.Spec)
	for _, revision := range slices.Backward(slices.Collect(v.snapshot.Revisions(v.Id))) {
		if revision.Number <= below && !revision.Failed && !revision.Minor &&
			!proto.Equal(v.snapshot.withSecretsOf(revision, asScaled(revision.Spec, v.Spec)), present) {
			return revision.Number
		}
		if revision.Automatic {
			below = min(below, revision.Restores)
		}
	}
	return 0
}

// restorable returns the spec that a service would have after a rollback to a revision.
func (s *Snapshot) restorable(service *ServiceView, number uint32) (*messages.ServiceSpec, *messages.Failure) {
	revision := s.Revision(service.Id, number)
	if revision == nil {
		return nil, messages.Failf(notFound, "%s has no revision %d: troupe revisions lists those that it has kept", service.Name, number)
	}
	spec := asScaled(revision.Spec, service.Spec)
	request := &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Spec: spec}}}
	if spec.Gang && spec.Itemised {
		request.Services[0].Items = slices.Collect(s.Items(service.Id))
	}
	if err := validate.ApplyRequest(request); err != nil {
		return nil, messages.Failf(conflict, "revision %d does not suit %s as it is now: %v", number, service.Name, err)
	}
	return spec, cmp.Or(s.checkSecretsOf(revision), s.checkHiddenData(spec), s.checkReferences([]*messages.ServiceSpec{spec}))
}

func (w *Writer) rollBack(was *ServiceView, number uint32, by string) (*messages.Change, *messages.Failure) {
	number = cmp.Or(number, was.lastGood())
	if number == 0 {
		return nil, messages.Failf(conflict, "%s has no earlier revision to go back to", was.Name)
	}
	spec, failure := w.live.restorable(was, number)
	if failure != nil {
		return nil, failure
	}
	// Where an update began, the template must stay that of the tasks that it has not reached.
	if number != was.Rollout.GetFrom() {
		spec = w.live.withSecretsOf(w.live.Revision(was.Id, number), spec)
	}
	change := w.restore(was, spec, &messages.Revision{Restores: number, AppliedBy: by})
	if service := proto.CloneOf(w.live.Service(was.Id)); change.Action == "unchanged" && (service.Rollout.Active() || service.Rollout.Paused()) {
		// A restart is taken back, or a rollback that failed is tried again.
		resume(service)
		service.Generation++
		w.services.put(service)
	} else if change.Action == "unchanged" {
		return change, nil
	}
	change.Action = "rolled back"
	return change, nil
}

// restore stores the spec of an earlier revision. If that is the one that an update began from, the tasks
// that the update has not reached are kept.
func (w *Writer) restore(was *ServiceView, spec *messages.ServiceSpec, revision *messages.Revision) *messages.Change {
	if was.Rollout.GetFrom() == revision.Restores && was.OldestKept != was.Rollout.FromOldestKept {
		service := proto.CloneOf(was.Service)
		service.OldestKept = was.Rollout.FromOldestKept
		w.services.put(service)
	}
	return w.store(spec, slices.Collect(w.live.Items(was.Id)), was.Source, revision)
}
