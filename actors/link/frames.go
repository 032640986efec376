package link

import (
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/internal/kit"
)

// protocol is the newest version of the link protocol that this build speaks.
const protocol = 1

func send(c *kit.Context, conn Conn, frame proto.Message) {
	data, err := proto.Marshal(frame)
	if err != nil {
		c.Log().Error("cannot encode a frame", "error", err)
		conn.Close()
		return
	}
	conn.Send(data)
}

// listen hands the actor each frame that arrives, and then the reason why the stream closed. Handle
// returns false to stop there.
func listen[F any, P interface {
	*F
	proto.Message
}](c *kit.Context, conn Conn, handle func(P) bool, closed func(error)) {
	over := false
	conn.Notify(func() {
		c.Post("frames", func() {
			frames, err := conn.Receive()
			for _, data := range frames {
				if over {
					return
				}
				frame := P(new(F))
				if bad := proto.Unmarshal(data, frame); bad != nil {
					err = fmt.Errorf("a frame is malformed: %w", bad)
					break
				}
				over = !handle(frame)
			}
			if err != nil && !over {
				over = true
				closed(err)
			}
		})
	})
}

// wrap puts a message in the case of a frame's oneof that has its type, if there is one.
func wrap(frame, message proto.Message) bool {
	into, value := frame.ProtoReflect(), message.ProtoReflect()
	cases := into.Descriptor().Oneofs().Get(0).Fields()
	for i := range cases.Len() {
		if field := cases.Get(i); field.Message() == value.Descriptor() {
			into.Set(field, protoreflect.ValueOfMessage(value))
			return true
		}
	}
	return false
}

// unwrap returns the message in a frame, or nil if it is of a kind that this version does not know.
func unwrap(frame proto.Message) proto.Message {
	from := frame.ProtoReflect()
	if field := from.WhichOneof(from.Descriptor().Oneofs().Get(0)); field != nil {
		return from.Get(field).Message().Interface()
	}
	return nil
}
