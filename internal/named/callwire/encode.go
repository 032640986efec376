// Package callwire encodes and decodes the frames between a courier and a host. The bytes are ordinary protobuf. The
// library's codec took a fifth of the time of a call, so the usual calls and answers go without its reflection.
package callwire

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
)

// The numbers of the fields, as in named.proto. A test fails if a message has one that is not encoded here.
const (
	frameCalls, frameAnswers = 2, 1

	payloadType, payloadValue, payloadJSON = 1, 2, 3

	callNumber, callFloor, callTask, callIdentity, callMessage = 1, 2, 3, 4, 5
	callWantsReply, callRepeat, callResumes                    = 6, 7, 8
	callMadeAt, callTimeoutMillis, callKey                     = 9, 10, 11
	callNamespace, callService                                 = 12, 13

	answerNumber, answerTask                              = 1, 2
	answerReply, answerFailure, answerBounce, answerDelay = 3, 4, 5, 6
	answerInDoubt, answerCertain                          = 7, 8
)

// AppendCall adds a call to an encoded CallFrame, which may be empty. Its texts must be valid UTF-8.
func AppendCall(frame []byte, call *plumbing.Call) []byte {
	b, start := begin(frame, frameCalls)
	b = appendNumber(b, callNumber, call.Number)
	b = appendNumber(b, callFloor, call.Floor)
	b = appendNumber(b, callTask, call.Task)
	b = appendContent(b, callIdentity, call.Identity)
	if call.Message != nil {
		b = appendPayload(b, callMessage, call.Message)
	}
	b = appendNumber(b, callWantsReply, protowire.EncodeBool(call.WantsReply))
	b = appendNumber(b, callRepeat, protowire.EncodeBool(call.Repeat))
	b = appendNumber(b, callResumes, protowire.EncodeBool(call.Resumes))
	b = appendNumber(b, callMadeAt, uint64(call.MadeAt))
	b = appendNumber(b, callTimeoutMillis, uint64(call.TimeoutMillis))
	if call.Key != nil {
		b = appendMessage(b, callKey, call.Key)
	}
	b = appendContent(b, callNamespace, call.Namespace)
	b = appendContent(b, callService, call.Service)
	return end(b, start)
}

// AppendAnswer adds an answer to an encoded AnswerFrame, which may be empty. Its texts must be valid UTF-8.
func AppendAnswer(frame []byte, answer *plumbing.Answer) []byte {
	b, start := begin(frame, frameAnswers)
	b = appendNumber(b, answerNumber, answer.Number)
	b = appendNumber(b, answerTask, answer.Task)
	switch kind := answer.Kind.(type) {
	case *plumbing.Answer_Reply:
		b = appendPayload(b, answerReply, kind.Reply)
	case *plumbing.Answer_Failure:
		b = appendMessage(b, answerFailure, kind.Failure)
	case *plumbing.Answer_Bounce:
		b = protowire.AppendString(protowire.AppendTag(b, answerBounce, protowire.BytesType), kind.Bounce)
	case *plumbing.Answer_Delay:
		b = protowire.AppendString(protowire.AppendTag(b, answerDelay, protowire.BytesType), kind.Delay)
	}
	b = appendNumber(b, answerInDoubt, protowire.EncodeBool(answer.InDoubt))
	b = appendNumber(b, answerCertain, protowire.EncodeBool(answer.Certain))
	return end(b, start)
}

// Take returns the frame in a buffer, and empties that for the next. It does not keep a large buffer.
func Take(buffer *[]byte) []byte {
	const maxKept = 16 << 10
	frame := *buffer
	if cap(frame) > maxKept {
		*buffer = nil
		return frame
	}
	*buffer = frame[:0]
	return slices.Clone(frame)
}

func appendPayload(b []byte, field protowire.Number, payload *plumbing.Payload) []byte {
	b, start := begin(b, field)
	b = appendContent(b, payloadType, payload.GetType())
	b = appendContent(b, payloadValue, payload.GetValue())
	b = appendNumber(b, payloadJSON, protowire.EncodeBool(payload.GetJson()))
	return end(b, start)
}

func appendMessage(b []byte, field protowire.Number, message proto.Message) []byte {
	b, start := begin(b, field)
	b, _ = proto.MarshalOptions{}.MarshalAppend(b, message) // only invalid UTF-8 could fail
	return end(b, start)
}

func appendNumber(b []byte, field protowire.Number, value uint64) []byte {
	if value == 0 {
		return b
	}
	return protowire.AppendVarint(protowire.AppendTag(b, field, protowire.VarintType), value)
}

func appendContent[T string | []byte](b []byte, field protowire.Number, content T) []byte {
	if len(content) == 0 {
		return b
	}
	b = protowire.AppendTag(b, field, protowire.BytesType)
	return append(protowire.AppendVarint(b, uint64(len(content))), content...)
}

// begin opens a field that is a message, and leaves one byte for its length. The message starts behind that.
func begin(b []byte, field protowire.Number) (_ []byte, start int) {
	b = append(protowire.AppendTag(b, field, protowire.BytesType), 0)
	return b, len(b)
}

// end fills in the length, and moves the message if that needs more room.
func end(b []byte, start int) []byte {
	length := uint64(len(b) - start)
	if more := protowire.SizeVarint(length) - 1; more > 0 {
		b = slices.Insert(b, start, make([]byte, more)...)
	}
	protowire.AppendVarint(b[:start-1], length)
	return b
}
