package plumbing

import (
	"slices"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// holds reports whether a message is, or can contain, one with any of the names.
func holds(
	message protoreflect.MessageDescriptor, names []protoreflect.Name, seen map[protoreflect.FullName]bool,
) bool {
	if message == nil || seen[message.FullName()] {
		return false
	}
	seen[message.FullName()] = true
	found := slices.Contains(names, message.Name())
	for i := range message.Fields().Len() {
		found = found || holds(message.Fields().Get(i).Message(), names, seen)
	}
	return found
}

func TestDeadLettersShowNoSecretAndNothingOfAnExec(t *testing.T) {
	private, checked := []protoreflect.Name{"SetSecretRequest", "StartExecRequest", "ExecInput", "ExecOutput"}, 0
	for kind := range protoregistry.GlobalTypes.RangeMessages {
		if holds(kind.Descriptor(), private, map[protoreflect.FullName]bool{}) {
			checked++
			if _, quiet := kind.Zero().Interface().(interface{ IgnoreDeadLetterLogging() }); !quiet {
				t.Errorf("%s would be logged in full if its actor had gone", kind.Descriptor().Name())
			}
		}
	}
	if checked <= len(private) {
		t.Errorf("only %d messages were found", checked)
	}
}
