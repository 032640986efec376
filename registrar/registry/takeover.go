package registry

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

// checkTakeovers runs before a request's services are declared. It keeps apart different jobs that were given one
// name: it refuses to replace one that is under way or has a schedule, if the request says so, and begins the next
// iteration of one whose directory matters and has changed.
func (w *Writer) checkTakeovers(request *messages.ApplyRequest) *messages.Failure {
	for _, declared := range request.GetServices() {
		if !request.KeepLiveJobs && !declared.DirectoryMatters {
			continue
		}
		spec := declared.Spec.WithDefaults()
		job := w.live.ServiceView(w.live.ServiceNamed(spec.Namespace, spec.Name).GetId())
		if job == nil || !spec.IsJob() || job.Spec.Mode != spec.Mode {
			continue
		}
		onSchedule := job.Spec.Schedule != nil
		if onSchedule && spec.Schedule != nil {
			continue
		}
		if request.KeepLiveJobs && onSchedule && !job.Spec.Stopped {
			return messages.Failf(conflict, "the job %s has a schedule, applied by %s: use another name, "+
				"or `troupe rerun` to run it now", spec.Name, cmp.Or(job.AppliedBy, "the API"))
		}
		moved := declared.DirectoryMatters && job.Spec.Template.SourceDir != spec.Template.SourceDir
		if request.KeepLiveJobs && job.underWay() && (moved || !w.live.continues(job, spec, declared.Items)) {
			return messages.Failf(conflict, "the job %s is under way with other work, applied by %s: "+
				"use another name, wait for it to end, or stop it first", spec.Name, cmp.Or(job.AppliedBy, "the API"))
		}
		if moved {
			service := proto.CloneOf(job.Service)
			w.nextIteration(service)
			w.dropItems(service)
			w.services.put(service)
		}
	}
	return nil
}

// underWay reports whether a job has work left that it will do without anybody's help.
func (v *ServiceView) underWay() bool {
	return v.Outcome == noOutcome && !v.Spec.Stopped && !v.Spec.Loaded && (v.Current.Live > 0 || !v.Stuck())
}

// continues reports whether a spec and its items leave a job all its slots, with the same work in each.
func (s *Snapshot) continues(job *ServiceView, spec *messages.ServiceSpec, items []string) bool {
	old := job.Spec
	if old.Itemised != spec.Itemised || old.Gang != spec.Gang || !sameWork(old.Template, spec.Template, true) {
		return false
	}
	if spec.Gang {
		return old.GetCount() == spec.GetCount() && (!spec.Itemised || s.hasItems(job.Service, items))
	}
	kept := make(map[string]bool, len(items))
	for _, item := range items {
		kept[item] = true
	}
	for item := range s.Items(job.Id) {
		if !kept[item] {
			return false
		}
	}
	return spec.GetCount() >= old.GetCount()
}
