package registry

import (
	"bytes"
	"cmp"
	"iter"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// keptRevisions is how many of a service's latest revisions stay, beside those in use. Minor ones do not count.
const keptRevisions = 5

// Revisions visits the revisions that a service has kept, oldest first.
func (s *Snapshot) Revisions(service uint64) iter.Seq[*messages.Revision] {
	return revisionTable.Group(s.db, key{a: service})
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

// needsRevision reports whether a service has tasks of a revision, or may start some without being asked.
func (s *Snapshot) needsRevision(service *plumbing.Service, revision *messages.Revision) bool {
	needed := []uint32{service.Revision, service.TemplateRevision, service.Rollout.GetFrom()}
	return slices.Contains(needed, revision.Number) || s.revisionInUse(revision)
}

// withScaleOf returns a spec with the count and the state of another. It shares all else with the first.
func withScaleOf(spec, like *messages.ServiceSpec) *messages.ServiceSpec {
	scaled := &messages.ServiceSpec{}
	for field, value := range spec.ProtoReflect().Range {
		scaled.ProtoReflect().Set(field, value)
	}
	scaled.Count, scaled.Itemised, scaled.Stopped, scaled.Loaded = like.Count, like.Itemised, like.Stopped, like.Loaded
	return scaled
}

// markRevisionsFailed stores whether the revisions that an update leads to have failed. A restart or an automatic
// rollback leads to none.
func (w *Writer) markRevisionsFailed(service *ServiceView, failed bool) {
	if service.Rollout.RolledBack() || service.TemplateRevision <= service.Rollout.GetFrom() {
		return
	}
	for _, revision := range slices.Collect(w.live.Revisions(service.Id)) {
		if revision.Number >= service.TemplateRevision && revision.Failed != failed && !revision.Automatic {
			revision = proto.CloneOf(revision)
			revision.Failed = failed
			revisionTable.Put(w.tx, revision)
		}
	}
}

// lastGoodRevision returns the revision that a rollback goes to unless it names one, or zero.
func (v *ServiceView) lastGoodRevision() uint32 {
	if from := v.Rollout.GetFrom(); from != 0 && v.Rollout.State != rolledBack {
		return from
	}
	below := v.Revision
	present := v.snapshot.withSecretsOf(v.snapshot.Revision(v.Id, v.Revision), v.Spec)
	for _, revision := range slices.Backward(slices.Collect(v.snapshot.Revisions(v.Id))) {
		if revision.Number <= below && !revision.Failed && !revision.Minor &&
			!proto.Equal(v.snapshot.withSecretsOf(revision, withScaleOf(revision.Spec, v.Spec)), present) {
			return revision.Number
		}
		if revision.Automatic {
			below = min(below, revision.Restores)
		}
	}
	return 0
}

// specForRollback returns the spec that a service would have after a rollback to a revision.
func (s *Snapshot) specForRollback(service *ServiceView, number uint32) (*messages.ServiceSpec, *messages.Failure) {
	revision := s.Revision(service.Id, number)
	if revision == nil {
		return nil, messages.Failf(notFound, "%s has no revision %d: troupe revisions lists those that it has kept",
			service.Name, number)
	}
	spec := withScaleOf(revision.Spec, service.Spec)
	declared := s.withOwnItems(service.Service, spec)
	if spec.Template.SendItems && len(declared.ItemFiles) != len(declared.Items) {
		return nil, messages.Failf(conflict, "revision %d of %s needs the files of its items: apply it instead", number,
			service.Name)
	}
	request := &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{declared}}
	if err := validate.ApplyRequest(request); err != nil {
		return nil, messages.Failf(conflict, "revision %d does not suit %s as it is now: %v", number, service.Name, err)
	}
	return spec, cmp.Or(s.checkSecretsOf(revision), s.checkHiddenData(spec), s.checkItemSource(spec),
		s.checkReferences([]*messages.ServiceSpec{spec}))
}

func (w *Writer) rollBack(was *ServiceView, number uint32, by string) (*messages.Change, *messages.Failure) {
	number = cmp.Or(number, was.lastGoodRevision())
	if number == 0 {
		return nil, messages.Failf(conflict, "%s has no earlier revision to go back to", was.Name)
	}
	spec, failure := w.live.specForRollback(was, number)
	if failure != nil {
		return nil, failure
	}
	// If the update began from this revision, the template must stay equal to that of the tasks it has not reached.
	if number != was.Rollout.GetFrom() {
		spec = w.live.withSecretsOf(w.live.Revision(was.Id, number), spec)
	}
	change := w.storeRollback(was, spec, &messages.Revision{Restores: number, AppliedBy: by})
	// Only a spec that is stored can close a cycle.
	if failure := w.live.checkReferences([]*messages.ServiceSpec{w.live.SpecOf(was.Id)}); failure != nil {
		return nil, failure
	}
	if change.Action == "unchanged" {
		rollout := w.live.Service(was.Id).Rollout
		if !rollout.Active() && !rollout.Paused() {
			return change, nil
		}
		// A restart is taken back, or a rollback that failed is tried again.
		w.updateService(was.Id, func(service *plumbing.Service) {
			resumeRollout(service)
			service.Generation++
		})
	}
	change.Action = "rolled back"
	return change, nil
}

// storeRollback stores the spec of an earlier revision. If that is the one that an update began from, the tasks
// that the update has not reached are kept.
func (w *Writer) storeRollback(
	was *ServiceView, spec *messages.ServiceSpec, revision *messages.Revision,
) *messages.Change {
	if was.Rollout.GetFrom() == revision.Restores && was.OldestKept != was.Rollout.FromOldestKept {
		w.updateService(was.Id, func(s *plumbing.Service) { s.OldestKept = was.Rollout.FromOldestKept })
	}
	return w.storeSpec(w.live.withOwnItems(was.Service, spec), revision)
}

// ReasonReplaced is the reason of a task that does not run what its service's template says.
const ReasonReplaced = "it was replaced"

// sameWork reports whether a change leaves a job its successes, or a service its tasks. A field of the
// template that is not named here is part of what runs.
func sameWork(a, b *messages.TaskTemplate, job bool) bool {
	x, y := a.ProtoReflect(), b.ProtoReflect()
	for i, fields := 0, x.Descriptor().Fields(); i < fields.Len(); i++ {
		field := fields.Get(i)
		same := true
		switch field.Name() {
		case "stop", "timeout", "cpu_assumed":
		case "resources":
			same = job || maps.Equal(a.Resources.DeviceMillis, b.Resources.DeviceMillis)
		case "health":
			// Another probe may never pass, and so is tried on one task at a time.
			same = proto.Equal(probeOf(a.Health), probeOf(b.Health))
		case "actor":
			// Of its other fields, keep_on_disconnect shows in `leased`, and on_demand cannot change.
			same = a.Actor.Text() == b.Actor.Text() && bytes.Equal(a.Actor.GetConfig(), b.Actor.GetConfig())
		case "ports":
			same = job || a.SamePorts(b)
		case "attachment":
			// One without a nonce is a pipe that has had nothing to give, which is as good as none.
			same = a.Attachment.GetNonce() == b.Attachment.GetNonce() &&
				proto.Equal(a.Attachment.GetTerminal(), b.Attachment.GetTerminal())
		case "workdir", "source_dir", "leased", "claims":
			same = job || x.Get(field).Equal(y.Get(field))
		default:
			same = x.Get(field).Equal(y.Get(field))
		}
		if !same {
			return false
		}
	}
	return true
}

// hasReadInput reports whether a job's result depends on what a client gave its task. No later request is known to
// give the same, so none is the same work.
func (s *Snapshot) hasReadInput(job *plumbing.Service) bool {
	return s.Spec(job).GetTemplate().GetAttachment() != nil && s.SlotResult(job.Id, 0).GetResult().GetReadInput()
}

func probeOf(check *messages.HealthCheck) *messages.HealthCheck {
	return &messages.HealthCheck{Probe: check.GetProbe(), Port: check.GetPort()}
}

// ReplaceReason says why a live task cannot be brought up to date as it runs, or returns nothing. One of an
// earlier iteration can be, once a change has been taken back.
func (v *ServiceView) ReplaceReason(task *messages.Task) string {
	if task.Iteration < v.OldestKept || task.Iteration != v.Iteration && (v.Spec.IsJob() || v.Spec.Gang) {
		return ReasonReplaced
	}
	if task.Revision == v.TemplateRevision {
		return ""
	}
	if v.comparedRevision != task.Revision {
		v.comparedRevision, v.comparedReason = task.Revision, templateReplaceReason(v.templateOf(task), v.Spec)
	}
	growth := fit.AmountOf(v.Spec.Template.Resources).Minus(fit.HeldBy(task))
	if v.comparedReason == "" && !v.snapshot.NodeResources(task.Node).Free().Covers(growth) {
		return "its node has no room for its new resources"
	}
	return v.comparedReason
}

func (v *ServiceView) templateOf(task *messages.Task) *messages.TaskTemplate {
	return v.snapshot.taskSpec(task).GetTemplate()
}

func templateReplaceReason(was *messages.TaskTemplate, spec *messages.ServiceSpec) string {
	switch next := spec.Template; {
	case !sameWork(was, next, spec.IsJob()) || !slices.Equal(next.Claims, was.Claims) || next.Leased != was.Leased:
		return ReasonReplaced
	case !maps.Equal(next.Resources.DeviceMillis, was.Resources.DeviceMillis) || !was.SamePorts(next):
		return "it cannot take on other devices or ports as it runs"
	case was.Leased && next.Stop.Grace.AsDuration() < was.Stop.Grace.AsDuration():
		// Its node may never hear of the shorter grace, and the evictor must wait out the one in force.
		return "it holds a lease, and cannot take a shorter grace as it runs"
	case tighter(was.Limits().MemoryBytes, next.Limits().MemoryBytes):
		// In place, a limit that is too low would kill every task at once.
		return "it cannot take a lower memory limit as it runs"
	}
	return ""
}

// tighter reports whether a limit allows less than it did. Zero is no limit.
func tighter(was, next int64) bool { return next != 0 && (was == 0 || next < was) }

// UpToDate reports whether a task is of the service's iteration and template.
func (v *ServiceView) UpToDate(task *messages.Task) bool {
	return task.Iteration == v.Iteration && task.Revision == v.TemplateRevision
}

// refresh brings a live task up to date, if that can be done as it runs.
func (w *Writer) refresh(service *ServiceView, task *messages.Task) {
	if task == nil || !task.LiveAndWanted() || service.UpToDate(task) || service.ReplaceReason(task) != "" {
		return
	}
	need := fit.AmountOf(service.Spec.Template.Resources)
	if w.live.Attempts(task.Service, task.Slot).GetMemoryBytes() > 0 {
		need.Memory = max(need.Memory, task.MemoryBytes)
	}
	next := task.ShallowCopy()
	next.Refreshed = true
	next.Iteration, next.Revision = service.Iteration, service.TemplateRevision
	next.CpuMillis, next.MemoryBytes = need.CPU, need.Memory
	taskTable.Put(w.tx, next)
	// A successor that an earlier change began is now one of this update.
	if stop := next.Handover.GetPredecessor(); stop != nil && stop.Reason != ReasonDraining {
		w.offerAsFirstTask(next)
	}
}
