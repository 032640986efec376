package registry

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// FindService returns the service that a user named, or says that there is none.
func (s *Snapshot) FindService(namespace, service string) (*ServiceView, *messages.Failure) {
	namespace = cmp.Or(namespace, messages.DefaultNamespace)
	if found := s.ServiceViewNamed(namespace, service); found != nil {
		return found, nil
	}
	for other := range s.Services() {
		if other.Name == service && !other.Removed {
			return nil, messages.Failf(notFound,
				"there is no service or job %q in namespace %s, but there is one in %s",
				service, namespace, other.Namespace)
		}
	}
	return nil, messages.Failf(notFound, "there is no service or job %q in namespace %s", service, namespace)
}

func (w *Writer) act(request *messages.ActRequest, outcome *plumbing.Outcome) *messages.Failure {
	var edited edits
	for _, action := range request.GetActions() {
		was, failure := w.live.FindService(action.Namespace, action.Name)
		if failure != nil {
			return failure
		}
		edited.note(was.Id, was)
		change, failure := w.applyAction(was, action, request.AppliedBy)
		if failure != nil {
			return failure
		}
		outcome.Changes = append(outcome.Changes, change)
	}
	if failure := w.settleEdits(&edited); failure != nil {
		return failure
	}
	w.completeChanges(&edited, outcome.Changes)
	return nil
}

func (w *Writer) applyAction(
	was *ServiceView, action *messages.Action, by string,
) (*messages.Change, *messages.Failure) {
	if problem := whyNotApplicable(was, action); problem != "" {
		return nil, messages.Failf(conflict, "%s %s", was.Name, problem)
	}
	switch action.Verb {
	case messages.Verb_VERB_ROLLBACK:
		return w.rollBack(was, action.Revision, by)
	case messages.Verb_VERB_ADD_ITEMS, messages.Verb_VERB_REMOVE_ITEMS:
		return w.changeItems(was, action, by)
	case messages.Verb_VERB_RERUN_SLOTS:
		return w.rerunNamedSlots(was, action)
	case messages.Verb_VERB_RERUN_FAILED:
		w.rerunFailedUpstream(was, make(map[uint64]bool))
		was = w.live.ServiceView(was.Id)
	}
	service, spec := proto.CloneOf(was.Service), proto.CloneOf(was.Spec)
	done, detail := w.applyVerb(action, was, service, spec)
	if done != "" {
		w.storeService(service, was.Spec, spec, &messages.Revision{AppliedBy: by})
		w.eventOf(service, spec.KindName()+"."+done, "%s", detail)
	}
	return changeOf(service, spec, cmp.Or(done, "unchanged")), nil
}

// whyNotApplicable says why an action makes no sense for a service, or returns nothing.
func whyNotApplicable(view *ServiceView, action *messages.Action) string {
	spec := view.Spec
	maxGang := min(cmp.Or(spec.Concurrency, validate.MaxGang), validate.MaxGang)
	ended := view.Outcome != noOutcome && spec.Schedule == nil
	reruns := slices.Contains([]messages.Verb{
		messages.Verb_VERB_RERUN, messages.Verb_VERB_RERUN_FAILED, messages.Verb_VERB_RERUN_SLOTS,
	}, action.Verb)
	switch verb := action.Verb; {
	case verb == messages.Verb_VERB_SCALE && spec.IsGlobal():
		return "is global: it has one task on each node, and cannot be scaled"
	case verb == messages.Verb_VERB_SCALE && spec.Itemised:
		return "has one slot for each item: change its list instead of scaling it"
	case verb == messages.Verb_VERB_SCALE && spec.OnDemand() && action.Count != spec.GetCount():
		return fixedShards(spec)
	case verb == messages.Verb_VERB_RESTART && spec.IsJob():
		return "is a job: use rerun to run it again"
	case reruns && !spec.IsJob():
		return "is a service: use restart to replace its tasks"
	case verb == messages.Verb_VERB_SCALE && spec.Gang && action.Count > maxGang:
		return fmt.Sprintf("is a gang, and can have at most %d slots", maxGang)
	case verb == messages.Verb_VERB_REBALANCE && spec.IsJob():
		return "is a job, whose tasks are left to finish where they are"
	case verb == messages.Verb_VERB_REBALANCE && spec.IsGlobal():
		return "is global: it has one task on each node already"
	case verb == messages.Verb_VERB_REBALANCE && spec.Gang:
		return "is a gang, whose tasks move only together: use restart to place them again"
	case verb == messages.Verb_VERB_LOAD && spec.Schedule != nil:
		return "has a schedule, and no tasks to place between its runs"
	case (verb == messages.Verb_VERB_START || verb == messages.Verb_VERB_LOAD) && ended:
		return "has ended: use rerun to run it again"
	}
	return ""
}

// applyVerb changes the caller's copies of a service and its spec. It returns the word for what it
// did, or nothing if there was nothing to do.
func (w *Writer) applyVerb(
	action *messages.Action, was *ServiceView, service *plumbing.Service, spec *messages.ServiceSpec,
) (done, detail string) {
	switch action.Verb {
	case messages.Verb_VERB_SCALE:
		if spec.GetCount() != action.Count {
			spec.Count = proto.Uint32(action.Count)
			if spec.Gang {
				w.resetSlots(service, spec)
			}
			return "scaled", fmt.Sprintf("from %d to %d", was.Spec.GetCount(), action.Count)
		}
	case messages.Verb_VERB_STOP:
		if !spec.Stopped && (service.Outcome == noOutcome || spec.Schedule != nil) {
			spec.Stopped, spec.Loaded = true, false
			return "stopped", "its tasks are told to stop"
		}
	case messages.Verb_VERB_START:
		hasFinishedSlots := !spec.IsJob() && was.Succeeded+was.Failed > 0
		if hasFinishedSlots {
			w.forgetSlots(service.Id, 0)
		}
		if service.Rollout.Paused() {
			resumeRollout(service)
			w.markRevisionsFailed(was, false)
			return "started", "its update goes on"
		}
		if spec.Stopped || spec.Loaded || hasFinishedSlots {
			spec.Stopped, spec.Loaded = false, false
			return "started", "its open slots get tasks"
		}
	case messages.Verb_VERB_LOAD:
		if !spec.Loaded {
			spec.Stopped, spec.Loaded = false, true
			return "loaded", "its tasks are placed, and none runs until it is started"
		}
	case messages.Verb_VERB_REBALANCE:
		service.Rebalancing = true
		service.RebalanceShortfall = ""
		return "rebalancing", "its tasks move until they lie evenly"
	case messages.Verb_VERB_RESTART:
		spec.Stopped, spec.Loaded = false, false
		w.nextIteration(service)
		return "restarted", "every task is replaced"
	case messages.Verb_VERB_RERUN:
		spec.Stopped, spec.Loaded = false, false
		w.nextIteration(service)
		return "rerun", fmt.Sprintf("iteration %d", service.Iteration)
	case messages.Verb_VERB_RERUN_FAILED:
		unfinished := service.Outcome != succeeded && service.Outcome != scheduled
		if unfinished && (was.Failed > 0 || spec.Stopped || spec.Loaded) {
			spec.Stopped, spec.Loaded = false, false
			return "rerun", w.rerunFailed(was, service)
		}
	case messages.Verb_VERB_REMOVE:
		service.Removed = true
		return "removed", "its tasks are told to stop"
	}
	return "", ""
}

func (w *Writer) endRebalance(end *plumbing.EndRebalance) {
	service := w.live.Service(end.GetService())
	if service.GetRebalancing() && service.Generation == end.Generation {
		w.updateService(service.Id, func(s *plumbing.Service) {
			s.Rebalancing, s.RebalanceShortfall = false, end.Shortfall
		})
		w.eventOf(service, "service.balanced", "%s", cmp.Or(end.Shortfall, "no move would even it out further"))
	}
}

func (w *Writer) recordExec(record *plumbing.RecordExec, outcome *plumbing.Outcome) *messages.Failure {
	task := w.live.taskAt(record.GetTask())
	if task.GetState() != taskRunning {
		return messages.Failf(conflict, "the task is not running")
	}
	// The arguments are left out, since they may hold secrets and viewers read events.
	w.taskEvent("task.exec", task, "is entered by %s, to run %.60q", record.By, record.Program)
	outcome.Exec = &plumbing.ExecSession{
		Id: record.Session, Node: task.Node, Task: task.Ref(), AgentMark: record.AgentMark,
	}
	return nil
}
