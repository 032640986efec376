package callwire

import (
	"bytes"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
)

// Decoder decodes frames. It leaves whatever is unusual or malformed to the library, so its results are the library's.
// They share no memory with the frame. The zero value is ready for use.
type Decoder struct {
	// These are the last of their kinds. The next call or answer probably shares them.
	payloadType, namespace, service sharedText
}

type sharedText string

// decode reports whether the text is valid. It makes a new string only for one that differs from the last.
func (last *sharedText) decode(content []byte, into *string) bool {
	if string(content) != string(*last) {
		if !utf8.Valid(content) {
			return false
		}
		*last = sharedText(content)
	}
	*into = string(*last)
	return true
}

// Calls decodes a CallFrame.
func (d *Decoder) Calls(data []byte) (*plumbing.CallFrame, error) {
	frame := &plumbing.CallFrame{}
	var usual bool
	if frame.Calls, usual = decodeList(data, frameCalls, d.call); usual {
		return frame, nil
	}
	return frame, proto.Unmarshal(data, frame)
}

// Answers decodes an AnswerFrame.
func (d *Decoder) Answers(data []byte) (*plumbing.AnswerFrame, error) {
	frame := &plumbing.AnswerFrame{}
	var usual bool
	if frame.Answers, usual = decodeList(data, frameAnswers, d.answer); usual {
		return frame, nil
	}
	return frame, proto.Unmarshal(data, frame)
}

// decodeList reports false unless a message has only one repeated field, all of whose members are well formed. decode
// returns nil for a member that is unusual.
func decodeList[T any, P interface {
	*T
	proto.Message
}](data []byte, field protowire.Number, decode func([]byte) P) ([]P, bool) {
	const smallMember = 32
	list := make([]P, 0, min(len(data)/smallMember+1, 1024))
	for f := (fields{rest: data}); len(f.rest) > 0; {
		if f.next() != contentTag|tag(field) {
			return nil, false
		}
		member := decode(f.content)
		if member == nil {
			member = new(T)
			if proto.Unmarshal(f.content, member) != nil {
				return nil, false
			}
		}
		list = append(list, member)
	}
	return list, true
}

func (d *Decoder) call(data []byte) *plumbing.Call {
	both := &struct {
		call    plumbing.Call
		payload plumbing.Payload
	}{}
	call := &both.call
	for f := (fields{rest: data}); len(f.rest) > 0; {
		switch f.next() {
		case callNumber:
			call.Number = f.number
		case callFloor:
			call.Floor = f.number
		case callTask:
			call.Task = f.number
		case callWantsReply:
			call.WantsReply = f.number != 0
		case callResumes:
			call.Resumes = f.number != 0
		case callMadeAt:
			call.MadeAt = int64(f.number)
		case callTimeoutMillis:
			call.TimeoutMillis = int64(f.number)
		case contentTag | callIdentity:
			if !utf8.Valid(f.content) {
				return nil
			}
			call.Identity = string(f.content)
		case contentTag | callNamespace:
			if !d.namespace.decode(f.content, &call.Namespace) {
				return nil
			}
		case contentTag | callService:
			if !d.service.decode(f.content, &call.Service) {
				return nil
			}
		case contentTag | callMessage:
			call.Message = &both.payload
			if !d.payload(f.content, call.Message) {
				return nil
			}
		default:
			return nil
		}
	}
	return call
}

func (d *Decoder) answer(data []byte) *plumbing.Answer {
	all := &struct {
		answer  plumbing.Answer
		kind    plumbing.Answer_Reply
		payload plumbing.Payload
	}{}
	answer := &all.answer
	for f := (fields{rest: data}); len(f.rest) > 0; {
		switch f.next() {
		case answerNumber:
			answer.Number = f.number
		case answerTask:
			answer.Task = f.number
		case contentTag | answerReply:
			answer.Kind, all.kind.Reply = &all.kind, &all.payload
			if !d.payload(f.content, &all.payload) {
				return nil
			}
		default:
			return nil
		}
	}
	return answer
}

func (d *Decoder) payload(data []byte, into *plumbing.Payload) (usual bool) {
	for f := (fields{rest: data}); len(f.rest) > 0; {
		switch f.next() {
		case contentTag | payloadType:
			if !d.payloadType.decode(f.content, &into.Type) {
				return false
			}
		case contentTag | payloadValue:
			into.Value = bytes.Clone(f.content)
		default:
			return false
		}
	}
	return true
}

// tag is the number of a field that holds a varint, or that with contentTag for one that holds bytes.
type tag int

const contentTag, unusualTag tag = 1 << 8, -1

// fields reads those of a message.
type fields struct {
	rest []byte
	// One of these is the value of the last.
	number  uint64
	content []byte
}

func (f *fields) next() tag {
	// The usual fields have tags of one byte.
	first := f.rest[0]
	if first >= 0x80 {
		return unusualTag
	}
	field, kind := protowire.DecodeTag(uint64(first))
	found, length := tag(field), -1
	switch kind {
	case protowire.VarintType:
		f.number, length = protowire.ConsumeVarint(f.rest[1:])
	case protowire.BytesType:
		f.content, length = protowire.ConsumeBytes(f.rest[1:])
		found |= contentTag
	}
	if length < 0 {
		return unusualTag
	}
	f.rest = f.rest[1+length:]
	return found
}
