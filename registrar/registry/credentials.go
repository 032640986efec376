package registry

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	maxCredentials = 10_000
	// keptExpired is how long an expired credential is kept, so that its holder can be told that it has expired.
	keptExpired = 7 * 24 * time.Hour
)

func (w *Writer) putCredential(credential *plumbing.Credential) *messages.Failure {
	old := w.live.Credential(credential.GetId())
	if old != nil && bytes.Equal(old.SecretHash, credential.SecretHash) && old.Role == credential.Role &&
		old.ExpiresAt == credential.ExpiresAt {
		return nil
	}
	full := credentialTable.Len(w.live.db) >= maxCredentials
	for _, other := range slices.Collect(w.live.Credentials()) {
		if since := w.now - other.ExpiresAt; other.ExpiresAt != 0 && (since > int64(keptExpired) || full && since > 0) {
			credentialTable.Delete(w.tx, other)
		}
	}
	credentialTable.Put(w.tx, credential)
	if credentialTable.Len(w.live.db) > maxCredentials {
		return messages.Failf(conflict, "the cluster has %d tokens: revoke some", maxCredentials)
	}
	role := strings.ToLower(strings.TrimPrefix(credential.GetRole().String(), "ROLE_"))
	w.event("token.created", "", credential.GetId(), "for the role %s", role)
	return nil
}

func (w *Writer) revoke(id string) *messages.Failure {
	credential := w.live.Credential(id)
	if credential == nil {
		// The ID is not repeated, in case it is a whole token.
		return messages.Failf(notFound, "there is no token with that ID")
	}
	credentialTable.Delete(w.tx, credential)
	w.event("token.revoked", "", id, "it is refused from now on")
	return nil
}
