package registry

import (
	"fmt"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
)

const registerServer = `register_server {key: %q name: %q address: %q}`

func TestServersRegisterMoveAndLeave(t *testing.T) {
	f := newFixture(t)
	f.writer.RecordWriter("k1", "cluster")
	f.do(registerServer, "k1", "west", "w:1")
	f.refuses(conflict, "last server", `remove_server {name: "west"}`)
	f.do(registerServer, "k2", "east", "e:1")
	f.do(registerServer, "k2", "east", "e:1")
	equal(t, "registering unchanged wrote", f.wrote, false)
	f.refuses(exists, "another server is named east", registerServer, "k3", "east", "e:2")
	f.do(registerServer, "k2", "east", "e:2")
	equal(t, "the directory", fmt.Sprint(f.Directory().Leader, f.Directory().Servers), "w:1[e:2 w:1]")
	equal(t, "a member", f.CheckServer("k2"), nil)
	equal(t, "a stranger", f.CheckServer("k3").GetCode(), forbidden)

	const remove = `remove_server {request_id: "r" name: "east"}`
	f.do(remove)
	equal(t, "event", f.lastEvent(), "server.removed east")
	equal(t, "a removed server", f.CheckServer("k2").GetCode(), removed)
	f.refuses(removed, "was removed", registerServer, "k2", "north", "n:1")
	f.refuses(notFound, "no server", `remove_server {name: "east"}`)
	f.refuses(conflict, "last server", `remove_server {name: "west"}`)
	f.do(registerServer, "k3", "east", "e:3")
	f.do(remove)
	equal(t, "servers after a retried removal", fmt.Sprint(f.Directory().Servers), "[e:3 w:1]")
}

func TestAllServersHaveOneDatabaseForActors(t *testing.T) {
	f := newFixture(t)
	const register = `register_server {key: %[1]q name: %[1]q address: "a:1" actor_database: %q}`
	f.do(register, "s1", "")
	f.refuses(conflict, "the server s1 keeps the state of actors in the cluster's own store", register, "s2", "ours")
	f.do(register, "s1", "ours")
	f.refuses(conflict, "in PostgreSQL: give the --actor-state that the server s1 has", register, "s2", "")
	f.refuses(conflict, "in another database", register, "s2", "theirs")
	f.do(register, "s2", "ours")
	f.refuses(conflict, "in PostgreSQL", register, "s1", "")
}

func TestOnlyTheLatestRemovedServersAreKept(t *testing.T) {
	f := newFixture(t)
	f.do(registerServer, "stays", "stays", "a:1")
	for i := range maxRemovedServers + 1 {
		f.now = f.now.Add(time.Second)
		f.do(registerServer, fmt.Sprint(maxRemovedServers-i), "s", "a:2")
		f.do(`remove_server {name: "s"}`)
	}
	equal(t, "records", serverTable.Len(f.db), maxRemovedServers+1)
	equal(t, "the first removed", f.CheckServer(fmt.Sprint(maxRemovedServers)).GetCode(), forbidden)
	equal(t, "the last removed", f.CheckServer("0").GetCode(), removed)
}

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
