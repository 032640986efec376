package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"syscall"
	"testing"
)

// noise returns bytes that are no text, and the same ones each time.
func noise(size int) string {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // It never fails.
	return string(data)
}

// startWithInput starts troupe with a pipe as its standard input, and returns the pipe's other end.
func (w *world) startWithInput(args ...string) (*process, *os.File) {
	reader, writer, err := os.Pipe()
	w.must(err)
	defer reader.Close()
	p := w.command(args...)
	p.cmd.Stdin = reader
	return p.start(), writer
}

func (w *world) send(to io.Writer, text string) {
	_, err := io.WriteString(to, text)
	w.must(err)
}

func (p *process) printed(want string) *process {
	if got := p.wait().stdout.String(); got != want {
		p.w.fail("want %d bytes of output, %.100q, and got %d:\n%s", len(want), want, len(got), p)
	}
	return p
}

func sha256sum(text string) string { return fmt.Sprintf("%x  -\n", sha256.Sum256([]byte(text))) }

func TestASingleTaskGetsPipedInput(t *testing.T) {
	w := newWorld(t)
	w.feed("hi\n", 0, "run", "--local", "--", "cat").printed("hi\n")
	binary := noise(3 << 20)
	w.feed(binary, 0, "run", "--local", "--", "cat").printed(binary)
	w.feed(binary, 0, "run", "--local", "--", "head", "-c", "5").printed(binary[:5])
	w.feed("hi\n", 0, "run", "--local", "--no-stdin", "--", "cat").printed("")
	w.feed("hi\n", 0, "run", "--local", "--completions", "2", "--", "cat").printed("")

	w.write("list", "a\nb\n")
	list, err := os.Open(w.path("list"))
	w.must(err)
	defer list.Close()
	p := w.command("run", "--local", "--each", "list", "--", "true", "{}")
	p.cmd.Stdin = list
	p.start().exits(0).says("no task gets this run's standard input")
}

func TestInputThatATaskDoesNotReadIsLeftAlone(t *testing.T) {
	w := newWorld(t)
	p, idle := w.startWithInput("run", "--local", "--", "echo", "done")
	defer idle.Close()
	p.exits(0).printed("done\n")

	w.write("list", "a\nb\n")
	loop := `while read -r x; do troupe run --local -- echo "$x"; done`
	for _, script := range []string{loop + " <list", "cat list | " + loop} {
		p := w.command()
		p.cmd.Path, p.cmd.Args = "/bin/sh", []string{"sh", "-c", script}
		p.Start().Exits(0)
		p.printed("a\nb\n")
	}
}

func TestOnlyAJobThatHadInputRunsAgainUnderItsName(t *testing.T) {
	w := newWorld(t)
	w.dev()
	sorting := []string{"run", "--name", "sorting", "--", "sort"}
	for _, input := range []string{"b\na\n", "d\nc\n"} {
		// The input comes only once the job has been applied.
		p, pipe := w.startWithInput(sorting...)
		p.says("sorting")
		w.send(pipe, input)
		w.must(pipe.Close())
		p.exits(0).printed(input[2:] + input[:2])
	}
	w.run(0, sorting...).printed("")
	w.run(0, "logs", "sorting", "--no-prefix").printed("")

	once := []string{"run", "--name", "once", "--", "sh", "-c", "echo ran >>runs"}
	w.run(0, once...)
	p, idle := w.startWithInput(once...)
	defer idle.Close()
	p.exits(0)
	w.run(0, once...)
	if runs := len(w.lines("runs")); runs != 1 {
		t.Errorf("a job that reads no input ran %d times", runs)
	}
}

func TestARetryGetsAllTheInputOrTheRunFails(t *testing.T) {
	w := newWorld(t)
	retried := []string{
		"run", "--local", "--retries", "1", "--", "sh", "-c",
		`if [ "$TROUPE_ATTEMPT" = 1 ]; then cat >/dev/null; exit 1; fi; sha256sum`,
	}
	small, large := noise(2<<20), noise(20<<20)
	w.feed(small, 0, retried...).printed(sha256sum(small))
	w.feed(large, 1, retried...).says("only a file").printed("")

	w.write("large", large)
	file, err := os.Open(w.path("large"))
	w.must(err)
	defer file.Close()
	p := w.command(retried...)
	p.cmd.Stdin = file
	p.start().exits(0).printed(sha256sum(large))
}

func TestInputOnAClusterIsWholeOrFailsItsTask(t *testing.T) {
	c := newCluster(t)
	c.addServers("s2", "s3")
	c.addAgents("a1")
	// The task says in a file when it has read its first line.
	begin := func(name string) (*process, *os.File) {
		p, pipe := c.startWithInput("run", "--name", name, "--", "sh", "-c", "read -r x; echo >"+c.path(name)+"; sha256sum")
		c.send(pipe, "first\n")
		c.awaitLines(name, 1)
		return p, pipe
	}

	input := noise(4 << 20)
	p, pipe := begin("failover")
	c.send(pipe, input[:1<<20])
	leader, _ := c.leader()
	c.kill(leader.Name)
	c.send(pipe, input[1<<20:])
	c.must(pipe.Close())
	p.exits(0).printed(sha256sum(input))

	p, pipe = begin("client")
	defer pipe.Close()
	p.signal(syscall.SIGINT).exits(130)
	c.run(1, "wait", "client")
	c.run(0, "tasks", "client").prints("its input was cut short")

	p, pipe = begin("agent")
	c.kill("a1")
	c.restart("a1")
	c.must(pipe.Close())
	p.exits(1).says("its input was cut short").printed("")
}
