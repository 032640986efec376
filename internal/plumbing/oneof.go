package plumbing

import (
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// SetKind puts a message into the first case of a container's oneof that has the message's type. It reports whether
// there is such a case.
func SetKind(container, message proto.Message) bool {
	into, value := container.ProtoReflect(), message.ProtoReflect()
	cases := into.Descriptor().Oneofs().Get(0).Fields()
	for i := range cases.Len() {
		field := cases.Get(i)
		if field.Message() == value.Descriptor() {
			into.Set(field, protoreflect.ValueOfMessage(value))
			return true
		}
	}
	return false
}

// KindOf returns the message in a container's oneof. It returns nil if no case is set that this version knows.
func KindOf(container proto.Message) proto.Message {
	from := container.ProtoReflect()
	field := from.WhichOneof(from.Descriptor().Oneofs().Get(0))
	if field == nil {
		return nil
	}
	return from.Get(field).Message().Interface()
}
