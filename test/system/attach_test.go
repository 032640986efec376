//go:build system

package system

import (
	"crypto/sha256"
	"fmt"
	"io"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
	"github.com/troupe/troupe/test/internal/program"
)

func TestAContainerGetsTheInputOrTheTerminalOfItsRun(t *testing.T) {
	l := lab.New(t)
	engine := l.Machine("a1").Engine().Start()
	l.Servers("s1")
	a1 := l.Agent("a1", "--docker-host", engine.Import("box", l.Layer()).Socket)
	start := func(name, script string, flags ...string) (*program.Process, io.WriteCloser) {
		args := append([]string{"run", "--image", "box", "--name", name}, flags...)
		p := l.Command(lab.Binary(), append(args, "--", "sh", "-c", script)...)
		pipe, err := p.Cmd.StdinPipe()
		l.Must(err)
		return p.Start(), pipe
	}
	send := func(pipe io.Writer, text string) {
		_, err := io.WriteString(pipe, text)
		l.Must(err)
	}

	input := strings.Repeat("\x00\x1b[2J\xff0123456789\r\n", 200_000)
	const failsOnce = `if [ "$TROUPE_ATTEMPT" = 1 ]; then head -c 9999 >/dev/null; exit 1; fi; sha256sum`
	p, pipe := start("retried", failsOnce, "--retries", "1")
	send(pipe, input)
	l.Must(pipe.Close())
	p.Exits(0).Prints(fmt.Sprintf("%x", sha256.Sum256([]byte(input))))

	p, _ = start("idle", "echo done")
	p.Exits(0).Prints("done\n")

	// Neither a client's end nor an agent's may pass for the end of the input.
	const reads = "read -r x; echo begun >&2; cat"
	p, pipe = start("client", reads)
	send(pipe, "first\n")
	p.Says("begun").Signal(syscall.SIGINT).Exits(130)
	awaitLast(l, "client", "failed", "its input was cut short")

	p, pipe = start("agent", reads)
	send(pipe, "first\n")
	p.Says("begun")
	a1.Kill()
	a1.Restart()
	send(pipe, "second\n")
	l.Must(pipe.Close())
	// The task is lost, and the one that replaces it is given all of the input.
	if p.Exits(0).Stdout.String() != "second\n" {
		t.Errorf("got %s", p)
	}

	u := program.OnTerminal(t, l.Command(lab.Binary(), "run", "-t", "--image", "box", "--env", "PS1=ready>", "--", "sh"))
	u.Start()
	u.TryShell("ready>")

	u = program.OnTerminal(t, l.Command(lab.Binary(), "run", "-t", "--image", "box", "--", "echo", "brief"))
	u.Start().Exits(0)
	u.Sees("brief\r\n")

	u = program.OnTerminal(t, l.Command(lab.Binary(), "run", "-t", "--image", "box", "--", "sh", "-c", "echo up; cat"))
	u.Start()
	u.Sees("up").Signal(syscall.SIGHUP).Exits(130)
	l.Await("the containers to be removed", func() bool { return len(engine.Docker("ps", "--quiet")) == 0 })
}
