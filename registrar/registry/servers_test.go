package registry

import (
	"fmt"
	"testing"
	"time"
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
