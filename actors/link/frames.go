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

const (
	invalid        = messages.FailureCode_FAILURE_CODE_INVALID
	conflict       = messages.FailureCode_FAILURE_CODE_CONFLICT
	forbidden      = messages.FailureCode_FAILURE_CODE_FORBIDDEN
	overloaded     = messages.FailureCode_FAILURE_CODE_OVERLOADED
	unavailable    = messages.FailureCode_FAILURE_CODE_UNAVAILABLE
	outcomeUnknown = messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN
)

func unknownRequest() *messages.Failure {
	return messages.Failf(conflict, "the leader is of an older version, and does not know this request")
}

func send(c *kit.Context, conn Conn, frame proto.Message) {
	data, err := proto.Marshal(frame)
	if err != nil {
		c.Log().Error("cannot encode a frame", "error", err)
		conn.Close()
		return
	}
	conn.Send(data)
}

// listen passes each frame that arrives to handle, inside the actor, and at the end passes closed the reason why the
// stream closed. It calls neither once wanted returns false. Handle returns an error for a malformed frame.
func listen[F any, P interface {
	*F
	proto.Message
}](c *kit.Context, conn Conn, wanted func() bool, handle func(frame P, size int) error, closed func(error)) {
	ended := false
	deliver := func() error {
		frames, closeErr := conn.Receive()
		for _, data := range frames {
			if ended || !wanted() {
				break
			}
			frame := P(new(F))
			err := proto.Unmarshal(data, frame)
			if err == nil {
				err = handle(frame, len(data))
			}
			if err != nil {
				return fmt.Errorf("a frame is malformed: %w", err)
			}
		}
		return closeErr
	}
	conn.Notify(func() {
		c.Post("frames", func() {
			err := deliver()
			if err == nil || ended || !wanted() {
				return
			}
			ended = true
			if errors.Is(err, errOverflow) {
				c.Log().Warn("dropped a link, because a frame could not be queued", "error", err)
			}
			closed(err)
		})
	})
}

// pack puts a request or an answer into a follower's frame or one of an actors link. A message whose type has no
// case in the frame goes into the case for any other. It reports whether the message could be encoded.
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
