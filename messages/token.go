package messages

import (
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
)

const (
	joinTokenLife   = 24 * time.Hour
	clientTokenLife = 90 * 24 * time.Hour
)

// Credential returns the request that stores a new token's credential, with the default life filled in.
func (r *CreateTokenRequest) Credential(id string, secret []byte) *PutCredentialRequest {
	put := &PutCredentialRequest{Id: id, Secret: secret, Role: r.Role, Ttl: r.Ttl}
	switch {
	case put.Ttl != nil:
	case r.Role == Role_ROLE_AGENT || r.Role == Role_ROLE_SERVER:
		put.Ttl = durationpb.New(joinTokenLife)
	default:
		put.Ttl = durationpb.New(clientTokenLife)
	}
	return put
}
