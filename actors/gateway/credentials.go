package gateway

import (
	"crypto/sha256"
	"crypto/subtle"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// revocationWait is how long a follower waits to learn whether a credential that it knows has just
// been revoked. Beyond that there is no quorum, and only stale reads can succeed anyway.
const revocationWait = 100 * time.Millisecond

func (g *gateway) authenticate(c call, request *plumbing.AuthenticateRequest) {
	check := func(snapshot *registry.Snapshot) { c.answer(checkCredential(snapshot, request, c.Now())) }
	snapshot := g.source().Snapshot()
	switch {
	case snapshot.Credential(request.Id) == nil:
		// It may be newer than this server's snapshot.
		g.read(c, false, check)
	case g.leading:
		check(snapshot)
	default:
		caughtUp := func(*plumbing.Outcome, error) { check(g.source().Snapshot()) }
		kit.Ask(c.Context, g.Replica.PID, &plumbing.Operation{}, revocationWait, caughtUp)
	}
}

// AuthenticateFromSnapshot gives the answer of a leader's gateway from its snapshot, if the credential is good.
// Otherwise it returns nil, and the gateway must be asked.
func AuthenticateFromSnapshot(
	snapshot *registry.Snapshot, request *plumbing.AuthenticateRequest, now time.Time,
) *plumbing.AuthenticateResponse {
	response, _ := checkCredential(snapshot, request, now).(*plumbing.AuthenticateResponse)
	return response
}

func checkCredential(snapshot *registry.Snapshot, request *plumbing.AuthenticateRequest, now time.Time) proto.Message {
	const unauthenticated = messages.FailureCode_FAILURE_CODE_UNAUTHENTICATED
	credential := snapshot.Credential(request.Id)
	hash := sha256.Sum256(request.Secret)
	if subtle.ConstantTimeCompare(hash[:], credential.GetSecretHash()) != 1 {
		return messages.Failf(unauthenticated, "the token has been revoked, or is not one of this cluster's")
	}
	expiry := time.Unix(0, credential.ExpiresAt).UTC()
	if credential.ExpiresAt != 0 && !now.Before(expiry) {
		return messages.Failf(unauthenticated, "the token expired at %s: create another", expiry.Format(time.RFC3339))
	}
	return &plumbing.AuthenticateResponse{Role: credential.Role}
}

func (g *gateway) putCredential(c call, request *plumbing.PutCredentialRequest) {
	now := c.Now()
	hash := sha256.Sum256(request.Secret)
	stored := &plumbing.Credential{Id: request.Id, SecretHash: hash[:], Role: request.Role, CreatedAt: now.UnixNano()}
	ttl := request.Ttl.AsDuration()
	if ttl > 0 {
		stored.ExpiresAt = now.Add(ttl).UnixNano()
	}
	op := &plumbing.Operation{Kind: &plumbing.Operation_PutCredential{PutCredential: stored}}
	g.store(c, op, func(*plumbing.Outcome) proto.Message { return &plumbing.PutCredentialResponse{} })
}

func listTokens(snapshot *registry.Snapshot, _ *messages.ListTokensRequest) proto.Message {
	response := &messages.ListTokensResponse{}
	for credential := range snapshot.Credentials() {
		response.Tokens = append(response.Tokens, &messages.TokenInfo{
			Id: credential.Id, Role: credential.Role, CreatedAt: timestamp(credential.CreatedAt),
			ExpiresAt: timestamp(credential.ExpiresAt),
		})
	}
	return response
}

func checkPeer(snapshot *registry.Snapshot, request *plumbing.CheckPeerRequest) proto.Message {
	const forbidden = messages.FailureCode_FAILURE_CODE_FORBIDDEN
	failure := messages.Failf(forbidden, "only agents and servers have certificates")
	switch request.Role {
	case messages.Role_ROLE_AGENT:
		failure = snapshot.CheckNode(request.Node, request.Key)
	case messages.Role_ROLE_SERVER:
		failure = snapshot.CheckServer(request.Key)
	}
	if failure != nil {
		return failure
	}
	return &plumbing.CheckPeerResponse{}
}
