package callwire

import (
	"math/rand/v2"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/internal/plumbing"
)

// fill sets some of a message's fields, whichever it has by now.
func fill(t *testing.T, random *rand.Rand, message protoreflect.Message) {
	all := message.Descriptor().Fields()
	for i := range all.Len() {
		field := all.Get(i)
		if random.IntN(2) == 0 {
			continue
		}
		number := random.Uint64() >> random.IntN(65)
		text := strings.Repeat("é", random.IntN(1<<random.IntN(15)))
		if field.Kind() == protoreflect.MessageKind {
			fill(t, random, message.Mutable(field).Message())
			continue
		}
		value, known := map[protoreflect.Kind]any{
			protoreflect.Uint64Kind: number, protoreflect.Int64Kind: int64(number), protoreflect.BoolKind: true,
			protoreflect.EnumKind: protoreflect.EnumNumber(1), protoreflect.StringKind: text, protoreflect.BytesKind: []byte(text),
		}[field.Kind()]
		if !known {
			t.Fatalf("cannot fill %s", field.FullName())
		}
		message.Set(field, protoreflect.ValueOf(value))
	}
}

func expectLibrarysResults(t *testing.T, d *Decoder, data []byte) {
	t.Helper()
	compare := func(got proto.Message, err error) {
		want := got.ProtoReflect().New().Interface()
		wantErr := proto.Unmarshal(data, want)
		if (err == nil) != (wantErr == nil) || err == nil && !proto.Equal(got, want) {
			t.Fatalf("%x: got %v and %v, want %v and %v", data, got, err, want, wantErr)
		}
	}
	compare(d.Calls(data))
	compare(d.Answers(data))
}

func TestEveryFieldIsEncodedAndDecodedAsByTheLibrary(t *testing.T) {
	random, d := rand.New(rand.NewPCG(1, 1)), &Decoder{}
	for range 300 {
		calls, answers := &plumbing.CallFrame{}, &plumbing.AnswerFrame{}
		var callBytes, answerBytes []byte
		for range random.IntN(4) {
			call, answer := &plumbing.Call{}, &plumbing.Answer{}
			fill(t, random, call.ProtoReflect())
			fill(t, random, answer.ProtoReflect())
			calls.Calls, answers.Answers = append(calls.Calls, call), append(answers.Answers, answer)
			callBytes, answerBytes = AppendCall(callBytes, call), AppendAnswer(answerBytes, answer)
		}
		for want, data := range map[proto.Message][]byte{calls: callBytes, answers: answerBytes} {
			got := want.ProtoReflect().New().Interface()
			if err := proto.Unmarshal(data, got); err != nil || !proto.Equal(got, want) {
				t.Fatalf("got %v and %v, want %v", got, err, want)
			}
			expectLibrarysResults(t, d, data)
		}
	}
}

func usualFrames() [][]byte {
	payload := &plumbing.Payload{Type: "bank.Deposit", Value: []byte{8, 1}}
	call := &plumbing.Call{
		Number: 300, Floor: 299, Task: 7, Identity: "alice", Message: payload, WantsReply: true, MadeAt: 1 << 40, TimeoutMillis: -1,
		Resumes: true, Namespace: "default", Service: "accounts",
	}
	answer := &plumbing.Answer{Number: 300, Task: 7, Kind: &plumbing.Answer_Reply{Reply: payload}}
	return [][]byte{AppendCall(nil, call), AppendAnswer(nil, answer)}
}

func TestADamagedFrameIsJudgedAsByTheLibrary(t *testing.T) {
	d := &Decoder{}
	for _, frame := range usualFrames() {
		for at, original := range frame {
			expectLibrarysResults(t, d, frame[:at])
			for value := range 256 {
				frame[at] = byte(value)
				expectLibrarysResults(t, d, frame)
			}
			frame[at] = original
		}
	}
}

func FuzzFrames(f *testing.F) {
	for _, frame := range usualFrames() {
		f.Add(frame)
	}
	f.Fuzz(func(t *testing.T, data []byte) { expectLibrarysResults(t, &Decoder{}, data) })
}
