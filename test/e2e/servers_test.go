package e2e

import (
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

func (c *cluster) expectVoters(want ...string) {
	var got []string
	for _, s := range look[[]server](c.world, "servers") {
		got = append(got, s.Name)
		if !s.Voter {
			c.t.Fatalf("%s does not vote", s.Name)
		}
	}
	slices.Sort(got)
	if !slices.Equal(got, want) {
		c.t.Fatalf("the servers are %v, want %v", got, want)
	}
}

func TestClusterGrowsAndReplacesServers(t *testing.T) {
	c := newCluster(t)
	c.run(1, "server", "rm", "s1").says("last server")
	c.addAgents("a1")
	web := c.deploy("web", 2)
	c.addServers("s2", "s3")
	c.expectVoters("s1", "s2", "s3")
	c.run(1, "server", "rm", "s9").says("s9")

	c.kill("s3")
	c.run(0, "server", "rm", "s3").prints("server s3 removed")
	c.run(1, "nodes", "--config=s3/admin.yaml").says("revoked")
	c.addServers("s4")
	c.expectVoters("s1", "s2", "s4")
	c.restart("s3")
	c.daemons["s3"].exits(1).says("removed")

	// The agent's token named only s1, so it must have learnt of the others.
	c.env = append(c.env, "TROUPE_CONFIG="+c.path("s4/admin.yaml"))
	own := c.command("server", "rm", "s1")
	own.cmd.Env = append(slices.Clone(c.env), "TROUPE_CONFIG=", "TROUPE_TOKEN="+c.adminOf("s1").Token)
	own.start().exits(1).says("would be revoked")
	c.awaitAdmin("s1", 3)
	c.write("mine.yaml", strings.Join(c.lines("s1/admin.yaml"), "\n"))
	c.run(0, "server", "rm", "s1", "--config=mine.yaml").says("mine.yaml", "now has the token")
	c.daemons["s1"].wait().says("removed")
	c.expectVoters("s2", "s4")
	// Its token goes with it, and whoever was using that is not locked out.
	c.run(0, "nodes", "--config=mine.yaml")
	c.run(1, "nodes", "--config=s1/admin.yaml").says("revoked")
	c.awaitAdmin("s4", 2)
	c.daemons["a1"].signal(syscall.SIGTERM).exits(0)
	c.restart("a1")
	c.run(0, "run", "--", "echo", "hello").prints("hello")
	c.expectUndisturbed("web", web)
}

func TestReplacementIsToldThatItsTokenNamesOnlyItself(t *testing.T) {
	c := newCluster(t)
	token, address := c.token("server"), c.adminOf("s1").Servers[0]
	c.kill("s1")
	c.launch(c.serverArgs("s2", "--listen", address, "--join", token)...).
		exits(2).says("names no other server", address, "troupe token create --role server")
}

func TestServerThatCannotBeReachedIsWarnedOf(t *testing.T) {
	c := newCluster(t)
	otherProgram := httptest.NewServer(http.NotFoundHandler())
	t.Cleanup(otherProgram.Close)
	wrong := otherProgram.Listener.Addr().String()
	c.addServers("s2")
	c.launch(c.serverArgs("s3", "--advertise", wrong, "--join", c.token("server"))...)

	const warning = "cannot be reached at the address that it advertises"
	for name, daemon := range c.daemons {
		if log := daemon.says(warning, "server=s3 address="+wrong).stderr.String(); strings.Count(log, warning) != 1 {
			t.Errorf("%s should warn once, of s3 alone:\n%s", name, log)
		}
	}
}

func TestClusterResumesWhenQuorumReturns(t *testing.T) {
	c := newCluster(t)
	c.addServers("s2", "s3")
	c.addAgents("a1")
	web := c.deploy("web", 2)
	leader, followers := c.leader()
	c.kill(followers[0].Name, followers[1].Name)

	write, read, list := c.start("scale", "web=2"), c.start("status"), c.start("servers")
	list.exits(0).says("no quorum").prints("s1", "s2", "s3")
	if strings.Contains(list.stdout.String(), "leader") {
		t.Errorf("a leader is shown without a quorum:\n%s", list)
	}
	write.exits(3).says("quorum")
	read.exits(3).says("quorum")
	c.expectRunning(leader.Name, "a1")

	c.restart(followers[0].Name)
	c.awaitServing(leader, followers[0])
	c.run(0, "run", "--", "echo", "hello").prints("hello")
	c.expectUndisturbed("web", web)
}

func TestRestoreRebuildsClusterAroundItsAgents(t *testing.T) {
	c := newCluster(t)
	c.addServers("s2", "s3")
	c.addAgents("a1", "a2")
	web := c.deploy("web", 2)
	viewer := c.token("viewer")
	c.write("state.backup", "an earlier one")
	c.run(0, "backup", "state.backup")
	if info, err := os.Stat(c.path("state.backup")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the backup is %v, %v", info, err)
	}
	piped := c.run(0, "backup", "-").stdout.String()
	later := c.deploy("later", 2)
	c.addAgents("a3")

	leader, followers := c.leader()
	c.kill("s1", "s2", "s3")
	whole, err := os.ReadFile(c.path("state.backup"))
	c.must(err)
	c.write("cut.backup", piped[:len(piped)-1])
	if p := c.start("restore", "cut.backup", "--data-dir", "cut").wait(); p.cmd.ProcessState.Success() {
		t.Errorf("a backup that was cut short was restored:\n%s", p)
	}
	c.write("piped.backup", piped)
	c.run(0, "restore", "piped.backup", "--data-dir", "piped")
	c.run(0, "restore", "state.backup", "--data-dir", "r1")
	c.launch(c.serverArgs("r1", "--listen", followers[0].Address)...)
	c.awaitAdmin("r1", 1)
	c.env = append(c.env, "TROUPE_CONFIG="+c.path("r1/admin.yaml"))
	c.expectVoters("r1")

	// The same name is given the same place in the sequence of IDs, but for the epoch.
	c.run(1, "status", "later")
	c.deploy("later", 2)
	again := c.awaitStarts("later", 4)[2:]
	c.awaitDeaths([]int{later[0].pid, later[1].pid})
	for _, l := range again {
		if !alive(l.pid) || slices.ContainsFunc(append(later, web...), func(old processStart) bool {
			return old.task == l.task
		}) {
			t.Errorf("the new task %v is dead, or has the ID of one of %v", l, append(later, web...))
		}
	}
	// The backup does not know a3, but its certificate is still good.
	c.awaitNodes("ready", "a1", "a2", "a3")
	c.expectUndisturbed("web", web)
	if logs := c.run(0, "logs", "later").stdout.String(); strings.Count(logs, "up on") != 2 {
		t.Errorf("want the output of the two new tasks alone:\n%s", logs)
	}
	c.as(viewer, "status", "web").exits(0)

	// Nothing is written over a backup when there is none to take.
	c.run(3, "backup", "state.backup", "--timeout", "200ms", c.via(leader))
	if now, err := os.ReadFile(c.path("state.backup")); err != nil || !slices.Equal(now, whole) {
		t.Errorf("the backup was changed: %v", err)
	}
}
