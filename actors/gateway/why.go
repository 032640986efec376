package gateway

import (
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

func (g *gateway) why(c call, request *messages.WhyRequest) {
	g.read(c, false, func(snapshot *registry.Snapshot) {
		service, failure := snapshot.FindService(request.Namespace, request.Name)
		if failure != nil {
			c.answer(failure)
			return
		}
		question := &plumbing.Explain{Explanations: []*plumbing.Explanation{{Service: service.Id, Detailed: true}}}
		kit.Ask(c.Context, g.leaders(g.Ballot), question, explainTimeout, func(answer *plumbing.Explain, err error) {
			if err != nil || len(answer.Explanations) != 1 {
				c.answer(messages.Failf(unavailable, "the leader has not said how the voters stand: %v", err))
				return
			}
			now := c.Now()
			compute(c, "why", func() (*messages.WhyResponse, *messages.Failure) {
				return whyOf(snapshot, snapshot.Rules(service.Id), answer.Explanations[0], now), nil
			}, func() {})
		})
	})
}

func whyOf(snapshot *registry.Snapshot, service *registry.ServiceRules, explanation *plumbing.Explanation, now time.Time) *messages.WhyResponse {
	response := &messages.WhyResponse{
		Status:  statusOf(snapshot, service.ServiceView, explanation, now),
		Nodes:   scheduler.Verdicts(snapshot, service, explanation.Hints),
		Summary: scheduler.Explain(snapshot, service, explanation.Hints).Reason,
	}
	if service.All.Unplaced > service.All.HeldUnplaced {
		response.Voters = explanation.Voters
	}
	add := func(remedies ...string) {
		for _, remedy := range remedies {
			if !slices.Contains(response.Remedies, remedy) {
				response.Remedies = append(response.Remedies, remedy)
			}
		}
	}
	switch {
	case service.Outcome == messages.ServiceState_SERVICE_STATE_FAILED:
		add(fmt.Sprintf("see troupe logs %s, and then troupe rerun --failed %[1]s", service.Name))
	case service.Spec.Stopped || service.Spec.Loaded || service.Failed > 0 && !service.Spec.IsJob():
		add("troupe start " + service.Name)
	}
	for _, wait := range response.Status.Waits {
		switch wait.Stage {
		case "placement", "volume":
			add(scheduler.Remedies(snapshot, service, explanation.Hints)...)
		case "after":
			for _, name := range service.Spec.After {
				if other := snapshot.ServiceView(snapshot.ServiceNamed(service.Namespace, name).GetId()); other == nil {
					add("apply " + name + ", or leave it out of after")
				} else if !other.Ready() {
					add("see troupe why " + name)
				}
			}
		case "pools":
			if pool := outgrownPool(snapshot, service.ServiceView); pool != "" {
				add(fmt.Sprintf("enlarge pool %s to %d values, or make the gang smaller", pool, service.Slots))
			} else {
				add("enlarge the pool, or stop a task that holds one of its values")
			}
		case "concurrency":
			add("raise its concurrency")
		case "restart":
			add("see troupe logs " + service.Name + " for why its tasks end")
		}
	}
	return response
}

// maxPreviews bounds the previews that are worked out at once, since each may take seconds of a core.
const maxPreviews = 2

func (g *gateway) preview(c call, request *messages.PreviewRequest) {
	apply := request.Apply
	if apply == nil {
		apply = &messages.ApplyRequest{}
	}
	if err := validate.ApplyRequest(apply); err != nil {
		c.answer(messages.Failf(invalid, "%v", err))
		return
	}
	g.read(c, false, func(snapshot *registry.Snapshot) {
		if g.previews >= maxPreviews {
			c.answer(messages.Failf(messages.FailureCode_FAILURE_CODE_OVERLOADED, "the server has %d previews in hand", maxPreviews))
			return
		}
		g.previews++
		now := c.Now()
		compute(c, "preview", func() (*messages.PreviewResponse, *messages.Failure) { return scheduler.Preview(snapshot, apply, now) }, func() { g.previews-- })
	})
}
