package e2e

import (
	"slices"
	"syscall"
	"testing"

	"github.com/troupe/troupe/test/internal/program"
)

func TestRunGivesATaskThisTerminal(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	for _, run := range [][]string{{"run", "-t"}, {"run", "-t", "--local"}} {
		start := func(args ...string) *program.Terminal {
			p := c.command(slices.Concat(run, args)...)
			defer p.start()
			return program.OnTerminal(t, p.Process)
		}
		start("--env", "PS1=ready>", "--", "sh").TryShell("ready>")
		start("--", "echo", "brief").Sees("brief\r\n").Exits(0)
		start("--", "no-such-program").Sees("no such program").Exits(1)
		start("--", "sh", "-c", "echo up; exec sleep 600").Sees("up").Types("\x03").Exits(130)
		c.feed("typed\n", 0, append(run, "--", "sh", "-c", `read -r x; stty size; echo "got $x"`)...).
			prints("24 80\r\ngot typed\r\n")

		// The task does not outlive its terminal.
		lasting := "echo $$ >>" + c.path("pids") + "; echo up; exec sleep 600"
		start("--", "sh", "-c", lasting).Sees("up").Signal(syscall.SIGHUP).Exits(130)
		c.awaitDeaths(c.pids())
	}
	c.run(2, "run", "-t", "--completions", "2", "--", "sh").says("cannot go with -t")
	c.run(1, "run", "-t", "--local", "--cpu", "1", "--cpus", "2", "--", "sh").says("cannot run on this machine")
}
