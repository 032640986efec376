// Package prototest lets tests write messages in protobuf's text format.
package prototest

import (
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
)

// Parse reads a message, and fails the test if it cannot.
func Parse[T any, P interface {
	*T
	proto.Message
}](t testing.TB, text string) P {
	t.Helper()
	message := P(new(T))
	if err := prototext.Unmarshal([]byte(text), message); err != nil {
		t.Fatal(err)
	}
	return message
}
