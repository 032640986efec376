package registry

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// FindService returns the standing of the service that a user named, or says that there is none.
func (s *Snapshot) FindService(namespace, service string) (*ServiceView, *messages.Failure) {
	namespace = cmp.Or(namespace, messages.DefaultNamespace)
	if found := s.ServiceView(s.serviceIDs.get(name{namespace, service})); found != nil {
		return found, nil
	}
	for other := range s.Services() {
		if other.Name == service && !other.Removed {
			return nil, messages.Failf(notFound, "there is no service or job %q in namespace %s, but there is one in %s",
				service, namespace, other.Namespace)
		}
	}
	return nil, messages.Failf(notFound, "there is no service or job %q in namespace %s", service, namespace)
}

func (w *Writer) act(request *messages.ActRequest, outcome *plumbing.Outcome) *messages.Failure {
	for _, action := range request.GetActions() {
		standing, failure := w.live.FindService(action.Namespace, action.Name)
		if failure != nil {
			return failure
		}
		if problem := objection(standing, action); problem != "" {
			return messages.Failf(conflict, "%s %s", standing.Name, problem)
		}
		if action.Verb == messages.Verb_VERB_ROLLBACK {
			change, failure := w.rollBack(standing, action.Revision, request.AppliedBy)
			if failure != nil {
				return failure
			}
			outcome.Changes = append(outcome.Changes, change)
			continue
		}
		if action.Verb == messages.Verb_VERB_ADD_ITEMS || action.Verb == messages.Verb_VERB_REMOVE_ITEMS {
			if failure := w.changeItems(standing, action, request.AppliedBy, outcome); failure != nil {
				return failure
			}
			continue
		}
		service, spec := proto.CloneOf(standing.Service), proto.CloneOf(standing.Spec)
		done, detail := w.perform(action, standing, service, spec)
		if done != "" {
			w.revise(service, standing.Spec, spec, &messages.Revision{AppliedBy: request.AppliedBy})
			w.event(spec.Noun()+"."+done, service.Namespace, service.Name, "%s", detail)
		}
		outcome.Changes = append(outcome.Changes, changeOf(service, spec, cmp.Or(done, "unchanged")))
	}
	return nil
}

// objection says why an action makes no sense for a service, or returns nothing.
func objection(standing *ServiceView, action *messages.Action) string {
	spec := standing.Spec
	switch verb := action.Verb; {
	case verb == messages.Verb_VERB_SCALE && spec.IsGlobal():
		return "is global: it has one task on each node, and cannot be scaled"
	case verb == messages.Verb_VERB_SCALE && spec.Itemised:
		return "has one slot for each item: change its list instead of scaling it"
	case verb == messages.Verb_VERB_RESTART && spec.IsJob():
		return "is a job: use rerun to run it again"
	case (verb == messages.Verb_VERB_RERUN || verb == messages.Verb_VERB_RERUN_FAILED) && !spec.IsJob():
		return "is a service: use restart to replace its tasks"
	case verb == messages.Verb_VERB_SCALE && spec.Gang && (action.Count > validate.MaxGang || spec.Concurrency > 0 && action.Count > spec.Concurrency):
		return fmt.Sprintf("is a gang, and can have at most %d slots", min(cmp.Or(spec.Concurrency, validate.MaxGang), validate.MaxGang))
	case verb == messages.Verb_VERB_REBALANCE && spec.IsJob():
		return "is a job, whose tasks are left to finish where they are"
	case verb == messages.Verb_VERB_REBALANCE && spec.IsGlobal():
		return "is global: it has one task on each node already"
	case verb == messages.Verb_VERB_REBALANCE && spec.Gang:
		return "is a gang, whose tasks move only together: use restart to place them again"
	case verb == messages.Verb_VERB_LOAD && spec.Schedule != nil:
		return "has a schedule, and no tasks to place between its runs"
	case (verb == messages.Verb_VERB_START || verb == messages.Verb_VERB_LOAD) && standing.Outcome != noOutcome && spec.Schedule == nil:
		return "has ended: use rerun to run it again"
	}
	return ""
}

// perform changes the caller's copies of a service and its spec. It returns the word for what it
// did, or nothing if there was nothing to do.
func (w *Writer) perform(action *messages.Action, was *ServiceView, service *plumbing.Service, spec *messages.ServiceSpec) (done, detail string) {
	switch action.Verb {
	case messages.Verb_VERB_SCALE:
		if spec.GetCount() != action.Count {
			spec.Count = proto.Uint32(action.Count)
			if spec.Gang {
				w.reshape(service, spec)
			}
			return "scaled", fmt.Sprintf("from %d to %d", was.Spec.GetCount(), action.Count)
		}
	case messages.Verb_VERB_STOP:
		if !spec.Stopped && (service.Outcome == noOutcome || spec.Schedule != nil) {
			spec.Stopped, spec.Loaded = true, false
			return "stopped", "its tasks are told to stop"
		}
	case messages.Verb_VERB_START:
		revive := !spec.IsJob() && was.Succeeded+was.Failed > 0
		if revive {
			w.forgetSlots(service.Id, 0)
		}
		if service.Rollout.Paused() {
			resume(service)
			w.markFailed(was, false)
			return "started", "its update goes on"
		}
		if spec.Stopped || spec.Loaded || revive {
			spec.Stopped, spec.Loaded = false, false
			return "started", "its open slots get tasks"
		}
	case messages.Verb_VERB_LOAD:
		if !spec.Loaded {
			spec.Stopped, spec.Loaded = false, true
			return "loaded", "its tasks are placed, and none runs until it is started"
		}
	case messages.Verb_VERB_REBALANCE:
		service.Rebalancing, service.RebalanceShortfall = true, ""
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
		if service.Outcome != succeeded && service.Outcome != scheduled && (was.Failed > 0 || spec.Stopped || spec.Loaded) {
			spec.Stopped, spec.Loaded = false, false
			w.reopen(service)
			w.reviveFailed(service.Id)
			return "rerun", fmt.Sprintf("iteration %d goes on, with %d failed slots to run again", service.Iteration, was.Failed)
		}
	case messages.Verb_VERB_REMOVE:
		service.Removed = true
		return "removed", "its tasks are told to stop"
	}
	return "", ""
}

func (w *Writer) balanced(news *plumbing.EndRebalance) {
	if service := w.live.Service(news.GetService()); service.GetRebalancing() && service.Generation == news.Generation {
		service = proto.CloneOf(service)
		service.Rebalancing, service.RebalanceShortfall = false, news.Shortfall
		w.services.put(service)
		w.event("service.balanced", service.Namespace, service.Name, "%s", cmp.Or(news.Shortfall, "no move would even it out further"))
	}
}
