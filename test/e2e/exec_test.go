package e2e

import (
	"strings"
	"syscall"
	"testing"
)

func TestExecRunsACommandInATask(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	c.applyFile("troupe: 1\nservices:\n  web: {command: exec sleep 600, replicas: 2, env: {MODE: live}}\n", "--wait")

	p := c.run(7, "exec", "web", "--slot", "1", "--", "sh", "-c", "echo $MODE $TROUPE_SLOT; echo oops >&2; exit 7")
	if p.stdout.String() != "live 1\n" || p.stderr.String() != "oops\n" {
		t.Errorf("got %s", p)
	}
	input := strings.Repeat("\x00\x1b[2J\xff0123456789\r\n", 60_000)
	if got := c.feed(input, 0, "exec", "web", "--", "cat").stdout.String(); got != input {
		t.Errorf("%d bytes went in, and %d other ones came out", len(input), len(got))
	}
	c.run(1, "exec", "web", "--", "test", "-t", "0")
	c.feed("typed\n", 0, "exec", "web", "-t", "--", "sh", "-c",
		`read line; stty size; echo "got $line"`).Prints("24 80\r\ngot typed\r\n")
	c.run(1, "exec", "web", "--", "no-such-program").says("no-such-program")
	c.run(1, "exec", "web", "--slot", "5", "--", "true").says("no running task in slot 5")

	c.run(1, "exec", "web", "--config", c.viewerConfig(), "--", "touch", c.path("entered")).says("admin")
	if _, there := c.files("")[c.path("entered")]; there {
		t.Error("a viewer ran a command")
	}
	c.run(0, "events").Prints(`to run "cat"`)

	// The command does not outlive its client.
	p = c.start("exec", "web", "--", "sh", "-c", "echo $$ >>"+c.path("pids")+"; exec sleep 600")
	c.awaitLines("pids", 1)
	p.signal(syscall.SIGINT).exits(130)
	c.awaitDeaths(c.pids())
}
