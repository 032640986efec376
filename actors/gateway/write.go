package gateway

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/internal/plumbing"
)

// operation declares a write whose request is itself a kind of Operation. The kind is found by the request's type, so
// an ApplyRequest becomes an Operation_Apply, which the registry's Writer.dispatch takes from there.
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

// responseOf returns a response that is empty, but for a field named changes, which gets the operation's. A write that
// answers with anything else needs a handler of its own, as changeNode is.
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
