package messages_test

import (
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
)

// parse reads a message in protobuf's text format.
func parse[T any, P interface {
	*T
	proto.Message
}](t *testing.T, text string) P {
	t.Helper()
	message := P(new(T))
	if err := prototext.Unmarshal([]byte(text), message); err != nil {
		t.Fatal(err)
	}
	return message
}
