//go:build system

package e2e

import (
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/internal/postgrestest"
)

// withDatabase prepares a command that has the URL of a database in its environment.
func (c *cluster) withDatabase(url string, args ...string) *process {
	p := c.command(args...)
	p.cmd.Env = append(slices.Clone(c.env), "TROUPE_ACTOR_STATE="+url)
	return p
}

// serveOn starts a server, and has the commands use it. An empty URL is no database.
func (c *cluster) serveOn(url, name string, flags ...string) {
	c.daemons[name] = c.withDatabase(url, c.serverArgs(name, flags...)...).start()
	c.awaitAdmin(name, 0)
	c.env = append(c.env, "TROUPE_CONFIG="+c.path(name+"/admin.yaml"))
	awaitLook(c, name+" to serve", func([]node) bool { return true }, "nodes")
}

func (c *cluster) stop(name string) { c.daemons[name].signal(syscall.SIGTERM).exits(0) }

// expectNoPassword checks what every command has said, and what some servers remember.
func (c *cluster) expectNoPassword(servers ...string) {
	var texts []string
	for _, p := range c.started {
		texts = append(texts, p.stdout.String(), p.stderr.String())
	}
	for _, name := range servers {
		text, err := os.ReadFile(c.path(name + "/daemon.json"))
		c.must(err)
		texts = append(texts, string(text))
	}
	for _, text := range texts {
		if strings.Contains(text, postgrestest.Password) {
			c.t.Fatalf("the password is in this:\n%s", text)
		}
	}
}

func (c *cluster) expectRecords(url string, want int) {
	var got int
	c.must(postgrestest.Exec(url, "select count(*) from troupe_actors", &got))
	if got != want {
		c.t.Fatalf("the database has %d records, want %d", got, want)
	}
}

func TestEveryServerMustHaveTheClustersPostgreSQL(t *testing.T) {
	t.Parallel()
	postgres := postgrestest.Start(t)
	ours, empty, theirs := postgres.NewDatabase(), postgres.NewDatabase(), postgres.NewDatabase()
	c := emptyCluster(t)
	refused := func(url, name string, flags ...string) *process {
		return c.withDatabase(url, c.serverArgs(name, flags...)...).start()
	}

	// A cluster of one server that has no state can begin to use a database.
	c.serveOn("", "other")
	c.stop("other")
	c.serveOn(theirs, "other")
	c.run(0, "actor", "ls")
	c.stop("other")
	refused(theirs, "s1").exits(2).says("has the state of another cluster")

	c.serveOn(ours, "s1")
	c.addNotebookHost(t)
	c.start(noteArgs("books", "a")...).replies("a")
	c.expectRecords(ours, 1)

	join := c.token("server")
	refused("", "s2", "--join", join).exits(1).says("keeps the state of actors in PostgreSQL")
	refused(empty, "s2", "--join", join).exits(2).says("has the state of no cluster")
	refused(theirs, "s2", "--join", join).exits(1).says("in another database")
	c.expectVoters("s1")

	c.stop("s1")
	refused("", "s1").exits(2).says("keeps the state of actors in the PostgreSQL database postgres at ")
	refused(empty, "s1").exits(2).says("does not have the state of this cluster's actors")
	refused(theirs, "s1").exits(2).says("does not have the state of this cluster's actors")

	// With the database down, only what needs it fails.
	postgres.Crash()
	refused(empty, "new").exits(1).says("--actor-state: cannot connect to the PostgreSQL database")
	c.serveOn(ours, "s1")
	c.daemons["s1"].says("will wait for their database")
	c.start(noteArgs("parrots", "awake")...).replies("awake")
	c.awaitCommand("a call to say why it waits", func() bool {
		p := c.start(noteArgs("books", "b", "--request-id", "b", "--timeout", "2s")...).wait()
		if p.cmd.ProcessState.Success() {
			t.Fatalf("a call was answered without the database\n%s", p)
		}
		return strings.Contains(p.stderr.String(), "cannot connect to the PostgreSQL database")
	})
	postgres.Restart()
	c.start(noteArgs("books", "b", "--request-id", "b")...).replies("ab")

	c.serveOn(ours, "s2", "--join", join)
	c.start(noteArgs("books", "c")...).replies("abc")
	c.stop("s2")
	refused("", "s2").exits(2).says("give --actor-state")
	c.expectNoPassword("s1", "s2")
}

// diaries hold no lease, so after a restore they wait for none. Shelves are shards, which wait for 17 s and their grace.
const diaries = `troupe: 1
services:
  diaries: {actor: {kind: notebook}, each: [alice], on_disconnect: keep}
  shelves: {actor: {kind: notebook, on_demand: true}, replicas: 2, stop: {grace: 1s}}
`

func TestStateMovesToPostgreSQLAndBackByBackupAndRestore(t *testing.T) {
	t.Parallel()
	postgres := postgrestest.Start(t)
	url := postgres.NewDatabase()
	c := clusterFor(t, "--node-timeout", "3s")
	c.addNotebookHost(t)
	c.applyFile(diaries, "--wait")
	c.start(noteArgs("shelves", "x")...).replies("x")
	c.start(noteArgs("diaries", "a", "--request-id", "first")...).replies("a")
	address := c.adminOf("s1").Servers[0]
	c.run(0, "backup", "own.backup")
	c.stop("s1")
	c.withDatabase(url, c.serverArgs("s1")...).start().exits(2).says("has the state of actors in its own store")

	c.withDatabase(url, "restore", "own.backup", "--data-dir", "r1").start().exits(0).prints("state of 2 actors")
	c.expectRecords(url, 2)
	c.start(c.serverArgs("r1")...).exits(2).says("give --actor-state")
	c.serveOn(url, "r1", "--listen", address)
	c.start(noteArgs("diaries", "a", "--request-id", "first")...).replies("a")
	c.start(noteArgs("diaries", "b")...).replies("ab")
	c.run(0, "backup", "postgres.backup")
	c.start(noteArgs("diaries", "c")...).replies("abc")
	c.stop("r1")

	// A database is never overwritten. The one that the backup was taken from has newer state, and keeps it.
	c.withDatabase(url, "restore", "own.backup", "--data-dir", "r2").start().exits(2).says("give an empty one")
	c.withDatabase(url, "restore", "postgres.backup", "--data-dir", "r2").start().exits(0).says("keeps what it has")
	c.serveOn(url, "r2", "--listen", address)
	c.start(noteArgs("diaries", "d")...).replies("abcd")
	c.stop("r2")

	c.run(0, "restore", "postgres.backup", "--data-dir", "r3").says("as it was at the backup")
	postgres.Crash()
	c.serveOn("", "r3", "--listen", address)
	c.start(noteArgs("diaries", "e")...).replies("abe")
	c.start(noteArgs("shelves", "y")...).replies("xy")
	c.expectNoPassword("r1", "r2")
}
