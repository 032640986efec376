package plumbing

import (
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

// Envelope is a request for the gateway together with the identity of its caller. It does not leave the process:
// a follower sends the two parts to the leader as fields of a FollowerFrame.
type Envelope struct {
	proto.Message
	// Caller is nil for a request of Troupe's own or of the program that embeds it. Those are trusted.
	Caller *Caller
}

// IgnoreDeadLetterLogging keeps the request, which may hold a secret, out of Proto.Actor's log.
func (*Envelope) IgnoreDeadLetterLogging() {}

// OpenEnvelope returns the request in a message and its caller. A message that is not an Envelope has no caller.
func OpenEnvelope(message proto.Message) (proto.Message, *Caller) {
	if envelope, ok := message.(*Envelope); ok {
		return envelope.Message, envelope.Caller
	}
	return message, nil
}

// Forbidden returns the failure that tells a caller which role an action needs.
func (c *Caller) Forbidden(action string, needed messages.Role) *messages.Failure {
	name := func(role messages.Role) string { return strings.ToLower(strings.TrimPrefix(role.String(), "ROLE_")) }
	return messages.Failf(messages.FailureCode_FAILURE_CODE_FORBIDDEN,
		"a token with the role %s may not %s: use one with the role %s", name(c.Role), action, name(needed))
}
