package gateway

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/internal/plumbing"
)

// operation declares a write whose request is itself a kind of Operation. If the response has a field named changes,
// that gets the changes which the operation made.
func operation[Response proto.Message, R writeRequest](access Access, check func(R) error) *Method {
	m := write(access, check, func(g *gateway, c call, request R) {
		op := &plumbing.Operation{}
		plumbing.SetKind(op, request)
		g.store(c, op, responseOf[Response])
	})
	if !plumbing.SetKind(&plumbing.Operation{}, m.Request.New().Interface()) {
		panic(m.Request.Descriptor().FullName() + " has no case in Operation, in operations.proto")
	}
	return m
}

func responseOf[Response proto.Message](outcome *plumbing.Outcome) proto.Message {
	var none Response
	response := none.ProtoReflect().New()
	if field := response.Descriptor().Fields().ByName("changes"); field != nil {
		for _, change := range outcome.Changes {
			response.Mutable(field).List().Append(protoreflect.ValueOfMessage(change.ProtoReflect()))
		}
	}
	return response.Interface()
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
