package link

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/internal/kit"
)

// protocol is the newest version of the link protocol that this build speaks.
const protocol = flowProtocol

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
	listenForBytes(c, conn, func(data []byte) (bool, error) {
		frame := P(new(F))
		if err := proto.Unmarshal(data, frame); err != nil {
			return false, err
		}
		return handle(frame), nil
	}, closed)
}

// listenForBytes is listen for frames that are still encoded. Handle returns an error for one that is malformed.
func listenForBytes(c *kit.Context, conn Conn, handle func([]byte) (bool, error), closed func(error)) {
	over := false
	conn.Notify(func() {
		c.Post("frames", func() {
			frames, err := conn.Receive()
			for _, data := range frames {
				if over {
					return
				}
				more, bad := handle(data)
				if bad != nil {
					err = fmt.Errorf("a frame is malformed: %w", bad)
					break
				}
				over = !more
			}
			if err != nil && !over {
				over = true
				if errors.Is(err, errOverflow) {
					c.Log().Warn("dropped a link, because a frame could not be queued", "error", err)
				}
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
