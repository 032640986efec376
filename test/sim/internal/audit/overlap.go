package audit

import (
	"slices"

	"github.com/troupe/troupe/messages"
)

// Overlap is the checker of tasks that must not run together.
const Overlap Check = "10 one writer"

// writesData reports whether a template mounts something writable that outlasts a task.
func writesData(template *messages.TaskTemplate) bool {
	mounts := slices.Concat(template.ProcessMounts, template.Container.GetMounts())
	return slices.ContainsFunc(mounts, func(mount *messages.Mount) bool { return !mount.ReadOnly && !mount.Scratch })
}

func isProcess(template *messages.TaskTemplate) bool { return template.Container == nil }

func startsFirst(spec *messages.ServiceSpec) bool {
	return spec.Update.GetOrder() == messages.UpdateOrder_UPDATE_ORDER_START_FIRST
}

// alwaysSingle reports whether a task's service has had one replica on a node at most, ever since the task's revision.
func (t *task) alwaysSingle() bool {
	for number, spec := range t.service.revisions {
		if number >= t.record.Revision && spec.GetCount() != 1 {
			return t.service.global()
		}
	}
	return true
}

// checkOverlap checks that a run starts only after the runs that do the same work have ended, unless two at once are
// known to be safe. Once the cluster has given up on a run, only that run's own machine can wait for it.
func (a *Audit) checkOverlap(r *run) {
	t := r.task
	if startsFirst(t.spec) || !r.counts() {
		return
	}
	for _, other := range a.running {
		sameMachine := other.machine == r.machine
		if other == r || !t.sameWork(other.task) || !other.counts() && !sameMachine {
			continue
		}
		ours, theirs := t.spec.Template, other.task.spec.Template
		switch {
		case startsFirst(other.task.spec) && other.task.record.Id > t.record.Id:
			// The older of the two is late, and the newer asked not to wait for it.
		case writesData(ours) || writesData(theirs):
			a.Fail(Overlap, "two tasks of a slot write to its data: %v, and %v", r, other)
		case sameMachine && (isProcess(ours) || isProcess(theirs)) && t.alwaysSingle() && other.task.alwaysSingle():
			a.Fail(Overlap, "a single process runs twice on one node: %v, and %v", r, other)
		default:
			a.Seen["overlaps that are safe"]++
		}
	}
}
