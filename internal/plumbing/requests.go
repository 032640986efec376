package plumbing

import (
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
)

const (
	joinTokenLife   = 24 * time.Hour
	clientTokenLife = 90 * 24 * time.Hour
)

// NewPutCredential returns the request that stores a new token's credential, with the default life filled in.
func NewPutCredential(r *messages.CreateTokenRequest, id string, secret []byte) *PutCredentialRequest {
	put := &PutCredentialRequest{Id: id, Secret: secret, Role: r.Role, Ttl: r.Ttl}
	switch {
	case put.Ttl != nil:
	case r.Role == messages.Role_ROLE_AGENT || r.Role == messages.Role_ROLE_SERVER:
		put.Ttl = durationpb.New(joinTokenLife)
	default:
		put.Ttl = durationpb.New(clientTokenLife)
	}
	return put
}

// VoterSection names the nested registry of a host's voter.
func VoterSection(voter string) string { return "voter/" + voter }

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
	if c.Node != 0 && c.TokenId == "" {
		return messages.Failf(messages.FailureCode_FAILURE_CODE_FORBIDDEN,
			"a node may not %s without a token: set member.Config.Token to one with the role %s", action, name(needed))
	}
	return messages.Failf(messages.FailureCode_FAILURE_CODE_FORBIDDEN,
		"a token with the role %s may not %s: use one with the role %s", name(c.Role), action, name(needed))
}
