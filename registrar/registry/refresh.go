package registry

import (
	"bytes"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/messages"
)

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
			// Its other field, keep_on_disconnect, shows in `leased`.
			same = a.Actor.Text() == b.Actor.Text() && bytes.Equal(a.Actor.GetConfig(), b.Actor.GetConfig())
		case "ports":
			same = job || a.SamePorts(b)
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
	if task == nil || !task.Staying() || service.UpToDate(task) || service.ReplaceReason(task) != "" {
		return
	}
	need := fit.AmountOf(service.Spec.Template.Resources)
	next := task.Edit()
	next.Refreshed = true
	next.Iteration, next.Revision = service.Iteration, service.TemplateRevision
	next.CpuMillis, next.MemoryBytes = need.CPU, need.Memory
	taskTable.Put(w.tx, next)
	// A successor that an earlier change began is now one of this update.
	if stop := next.Handover.GetPredecessor(); stop != nil && stop.Reason != ReasonDraining {
		w.offerAsFirstTask(next)
	}
}
