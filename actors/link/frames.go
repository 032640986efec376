package link

import (
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// protocol is the newest version of the link protocol that this build speaks.
const protocol = flowProtocol

const outcomeUnknown = messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN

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
	stopped := false
	conn.Notify(func() {
		c.Post("frames", func() {
			frames, err := conn.Receive()
			for _, data := range frames {
				if stopped {
					return
				}
				more, malformed := handle(data)
				if malformed != nil {
					err = fmt.Errorf("a frame is malformed: %w", malformed)
					break
				}
				stopped = !more
			}
			if err != nil && !stopped {
				stopped = true
				if errors.Is(err, errOverflow) {
					c.Log().Warn("dropped a link, because a frame could not be queued", "error", err)
				}
				closed(err)
			}
		})
	})
}

// pack puts a request or an answer into a frame between a follower and the leader. A message whose type has no case
// in the frame goes into the case for any other. It reports whether the message could be encoded.
func pack(frame, message proto.Message) bool {
	if plumbing.SetKind(frame, message) {
		return true
	}
	other, err := anypb.New(message)
	return err == nil && plumbing.SetKind(frame, other)
}

// unpack returns the message that pack put into a frame, or nil if this version does not know its type.
func unpack(frame proto.Message) proto.Message {
	message := plumbing.KindOf(frame)
	other, isOther := message.(*anypb.Any)
	if !isOther {
		return message
	}
	message, err := other.UnmarshalNew()
	if err != nil {
		return nil
	}
	return message
}
