package plumbing

import (
	"time"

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
