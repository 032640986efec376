package gateway

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/dryrun"
	"github.com/troupe/troupe/scheduler/explain"
)

func (g *gateway) why(c call, request *messages.WhyRequest) {
	g.read(c, false, func(snapshot *registry.Snapshot) {
		service, failure := snapshot.FindService(request.Namespace, request.Name)
		if failure != nil {
			c.answer(failure)
			return
		}
		question := &plumbing.Explain{Explanations: []*plumbing.Explanation{{Service: service.Id, Detailed: true}}}
		g.askBallot(c, question, func(answer *plumbing.Explain, err error) {
			if err != nil || len(answer.Explanations) != 1 {
				c.answer(messages.Failf(unavailable, "the leader has not said how the voters stand: %v", err))
				return
			}
			now := c.Now()
			compute(c, "why", func() proto.Message {
				rules := snapshot.PlacementRules(service.Id)
				status := statusOf(snapshot, rules.ServiceView, answer.Explanations[0], now)
				return explain.Why(status, rules, answer.Explanations[0])
			}, c.answer)
		})
	})
}

// maxPreviews bounds the previews that are worked out at once, since each may take seconds of a core.
const maxPreviews = 2

func (g *gateway) preview(c call, request *messages.PreviewRequest) {
	apply := cmp.Or(request.Apply, &messages.ApplyRequest{})
	if err := validate.ApplyRequest(apply); err != nil {
		c.answer(messages.Failf(invalid, "%v", err))
		return
	}
	g.read(c, false, func(snapshot *registry.Snapshot) {
		if g.previews >= maxPreviews {
			c.answer(messages.Failf(overloaded, "the server has %d previews in hand", maxPreviews))
			return
		}
		g.previews++
		now := c.Now()
		compute(c, "preview", func() proto.Message {
			response, failure := dryrun.Preview(snapshot, request, now)
			if failure != nil {
				return failure
			}
			return response
		}, func(reply proto.Message) {
			g.previews--
			c.answer(reply)
		})
	})
}
