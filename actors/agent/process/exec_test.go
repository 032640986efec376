package process_test

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
)

func sh(script string) []string { return []string{"/bin/sh", "-c", script} }

// exec returns both outputs of a script that has to succeed.
func (n *node) exec(id uint64, script string) string {
	n.t.Helper()
	var out strings.Builder
	code, err := n.Exec(n.ctx, ref(id), driver.Exec{Argv: sh(script), Stdout: &out, Stderr: &out})
	if err != nil || code != 0 {
		n.t.Fatalf("%s: exit code %d, %v: %s", script, code, err, &out)
	}
	return strings.TrimSpace(out.String())
}

func TestExecSharesTheTasksSettingEvenUnderTheNextAgent(t *testing.T) {
	n := openNode(t)
	launch := shell(1, "touch here; "+idle)
	launch.Env = []string{"COLOUR=teal"}
	n.run(launch)
	n.processes(1, 1)
	n.must(n.Close())
	n.open()

	var out, complaints strings.Builder
	input := strings.Repeat("x", 1<<20)
	code, err := n.Exec(n.ctx, ref(1), driver.Exec{
		Argv:  sh("echo $COLOUR *; cat; echo no >&2; exit 7"),
		Stdin: strings.NewReader(input), Stdout: &out, Stderr: &complaints,
	})
	if code != 7 || err != nil || out.String() != "teal here\n"+input || complaints.String() != "no\n" {
		t.Errorf("got %d, %v, %d bytes from %.20q, and %q", code, err, out.Len(), &out, &complaints)
	}
	// A daemon that holds the output open does not hold up the answer.
	n.exec(1, daemon("marked"))

	for id, want := range map[uint64]string{
		1: `cannot start "nonesuch": no such program on the task's PATH`, 2: "the task is not running",
	} {
		_, err := n.Exec(n.ctx, ref(id), driver.Exec{Argv: []string{"nonesuch"}})
		if err == nil || err.Error() != want {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestExecHasATerminalThatCanBeResizedAndInterrupted(t *testing.T) {
	n := openNode(t)
	n.run(shell(1, idle))
	keys, typist := io.Pipe()
	screen, out := io.Pipe()
	sizes := make(chan driver.Size)
	codes := make(chan int, 1)
	go func() {
		defer out.Close()
		code, _ := n.Exec(n.ctx, ref(1), driver.Exec{
			Argv: sh(`stty -echo; echo $TERM $(stty size); while [ "$(stty size)" = "24 80" ]; do sleep 0.01; done; ` +
				`stty size; read a; echo "<$a>"; read b`),
			Stdin: keys, Stdout: out,
			Terminal: &driver.Terminal{Name: "vt100", Size: driver.Size{Columns: 80, Rows: 24}, Resized: sizes},
		})
		codes <- code
	}()
	lines := bufio.NewScanner(screen)
	expect := func(want string) {
		t.Helper()
		lines.Scan()
		n.equal("the screen", lines.Text(), want)
	}
	expect("vt100 24 80")
	sizes <- driver.Size{Columns: 120, Rows: 40}
	expect("40 120")
	_, _ = typist.Write([]byte("hello\r"))
	expect("<hello>")
	_, _ = typist.Write([]byte{3})
	_, _ = io.Copy(io.Discard, screen)
	if <-codes != 130 {
		t.Error("Ctrl-C did not interrupt the command")
	}
}

func TestACheckTimesOutOnlyIfItWasSeenToRunTooLong(t *testing.T) {
	n := openNode(t)
	n.run(shell(1, idle))
	check := func(ctx context.Context, script string, timeout time.Duration) error {
		_, err := n.Exec(ctx, ref(1), driver.Exec{Argv: sh(script), Timeout: timeout})
		return err
	}
	n.must(check(n.ctx, "true", testTimeout))
	// A keeper that a busy machine holds up reports that it is unavailable.
	n.eventually("a slow check has timed out", func() bool {
		return errors.Is(check(n.ctx, "sleep 600", 50*time.Millisecond), driver.ErrTimedOut)
	})

	keeper := n.keeper()
	n.freeze(keeper)
	defer n.signal(syscall.SIGCONT, keeper)
	ctx, cancel := context.WithTimeout(n.ctx, 200*time.Millisecond)
	defer cancel()
	if err := check(ctx, "true", time.Millisecond); !errors.Is(err, driver.ErrUnavailable) {
		t.Errorf("a check under a frozen keeper: %v", err)
	}
	if n.Probe(ctx) == nil {
		t.Error("a frozen keeper passed a probe")
	}
}

func TestExecEndsWithItsCallerOrItsTask(t *testing.T) {
	n := openNode(t)
	task := n.run(shell(1, idle))
	begin := func(ctx context.Context) (pid string, result chan error) {
		screen, out := io.Pipe()
		result = make(chan error, 1)
		go func() {
			code, err := n.Exec(ctx, ref(1), driver.Exec{Argv: sh("sleep 600 & echo $!; wait"), Stdout: out})
			if err == nil && code != 143 {
				err = errors.New("it did not get the task's signal")
			}
			out.Close()
			result <- err
		}()
		line, _ := bufio.NewReader(screen).ReadString('\n')
		return strings.TrimSpace(line), result
	}

	ctx, cancel := context.WithCancel(n.ctx)
	pid, result := begin(ctx)
	child := n.find(pid)
	cancel()
	if !errors.Is(<-result, context.Canceled) {
		t.Error("the call outlived its context")
	}
	n.awaitDeath(child)

	pid, result = begin(n.ctx)
	child = n.find(pid)
	n.must(n.Stop(n.ctx, ref(1), driver.Stop{Signal: "TERM", Grace: testTimeout, State: stopped, Reason: "asked"}))
	task.wantEnd(stopped, "asked")
	n.must(<-result)
	n.wantAlive(false, child)
}
