package gateway

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// commit is the handler of a write whose request is itself a kind of Operation. If the response has a field named
// changes, that gets the changes which the operation made.
func commit[Response, Request proto.Message](g *gateway, c call, request Request) {
	op := &plumbing.Operation{}
	if !plumbing.SetKind(op, request) {
		c.answer(messages.Failf(invalid, "%s is not a kind of Operation", proto.MessageName(request)))
		return
	}
	g.store(c, op, func(outcome *plumbing.Outcome) proto.Message {
		var none Response
		response := none.ProtoReflect().New()
		if field := response.Descriptor().Fields().ByName("changes"); field != nil {
			for _, change := range outcome.Changes {
				response.Mutable(field).List().Append(protoreflect.ValueOfMessage(change.ProtoReflect()))
			}
		}
		return response.Interface()
	})
}

// store submits an operation, and answers the call with its failure or with the response that respond makes.
func (g *gateway) store(c call, op *plumbing.Operation, respond func(*plumbing.Outcome) proto.Message) {
	g.submit(c, op, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil {
			c.answer(outcome.Failure)
		} else {
			c.answer(respond(outcome))
		}
	})
}
