package registry

import (
	"fmt"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
)

func TestCredentialIsWrittenOnlyWhenItChangesAndCanBeRevoked(t *testing.T) {
	f := newFixture(t)
	for _, fields := range []string{
		`secret_hash: "a"`, `secret_hash: "b"`, `secret_hash: "b" role: ROLE_VIEWER`,
		`secret_hash: "b" role: ROLE_VIEWER expires_at: 5`,
	} {
		f.do(`put_credential {id: "t" created_at: 1 %s}`, fields)
		equal(t, fields+" wrote", f.wrote, true)
		f.do(`put_credential {id: "t" created_at: 2 %s}`, fields)
		equal(t, fields+" again wrote", f.wrote, false)
	}
	equal(t, "event", f.lastEvent(), "token.created t")

	const revoke = `revoke_token {request_id: "r" id: "t"}`
	f.do(revoke)
	equal(t, "the credential", f.Credential("t"), nil)
	equal(t, "event", f.lastEvent(), "token.revoked t")
	f.do(revoke)
	f.refuses(notFound, "no token with that ID", `revoke_token {id: "t"}`)
}

func TestExpiredCredentialsGoAfterAWeekOrToMakeRoom(t *testing.T) {
	f := newFixture(t)
	const put = `put_credential {id: %q expires_at: %d}`
	f.do(put, "old", f.now.UnixNano())
	f.do(put, "recent", f.now.Add(time.Second).UnixNano())
	f.now = f.now.Add(keptExpired + time.Second)
	f.do(put, "expiring", f.now.Add(time.Second).UnixNano())
	equal(t, "old and recent are kept", [2]bool{
		f.Credential("old") != nil, f.Credential("recent") != nil,
	}, [2]bool{false, true})

	lasting := &plumbing.Objects{}
	for i := range maxCredentials - 2 {
		lasting.Credentials = append(lasting.Credentials, &plumbing.Credential{Id: fmt.Sprint(i)})
	}
	f.writer.Replay(&plumbing.Effects{Put: lasting})
	f.do(put, "last", 0)
	equal(t, "the expired one in a full registry", f.Credential("recent"), nil)
	f.refuses(conflict, "revoke some", put, "excess", 0)
}
