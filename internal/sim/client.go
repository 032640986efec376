package sim

import (
	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// ReplyFunc is an actor address that passes each reply to a function.
type ReplyFunc func(proto.Message)

// SendUserMessage implements actor.Process.
func (deliver ReplyFunc) SendUserMessage(_ *actor.PID, envelope any) {
	if reply, ok := actor.UnwrapEnvelopeMessage(envelope).(proto.Message); ok {
		deliver(reply)
	}
}

// SendSystemMessage implements actor.Process.
func (ReplyFunc) SendSystemMessage(*actor.PID, any) {}

// Stop implements actor.Process.
func (ReplyFunc) Stop(*actor.PID) {}

// AsRetry returns a copy of a request. If it is a write with an ID, the copy says that it may have been carried out.
func AsRetry(request proto.Message) proto.Message {
	retry := proto.Clone(request).ProtoReflect()
	fields := retry.Descriptor().Fields()
	if flag := fields.ByName("retry"); flag != nil && retry.Has(fields.ByName("request_id")) {
		retry.Set(flag, protoreflect.ValueOfBool(true))
	}
	return retry.Interface()
}
