package gateway

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

func (g *gateway) readOutput(c call, request *messages.ReadOutputRequest) {
	resume := g.startWaiting(c)
	if resume == nil {
		return
	}
	g.ask(c, g.leaderActor(g.Nodes), request, func(reply proto.Message) {
		resume()
		c.answer(reply)
	})
}
