package gateway

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// answerWithActorStats adds to a listing what the leader knows of the services' actors. If it does not say, the rest
// of the listing is still worth having.
func (g *gateway) answerWithActorStats(c call, services []*registry.ServiceView, list *messages.ListServicesResponse) {
	question := &plumbing.ReadActorStats{}
	for _, service := range services {
		if service.Spec.GetTemplate().GetActor() != nil {
			question.Services = append(question.Services, service.Id)
		}
	}
	if len(question.Services) == 0 {
		c.answer(list)
		return
	}
	kit.Ask(c.Context, g.leaderActor(g.Usage), question, explainTimeout, func(stats *plumbing.ActorStatsList, _ error) {
		for _, status := range list.Services {
			status.ActorStats = stats.GetServices()[status.Id]
		}
		c.answer(list)
	})
}

// relayUsage passes a question to the leader's collector of usage.
func relayUsage[R proto.Message](g *gateway, c call, question R) {
	g.ask(c, g.Usage, question, c.answer)
}
