package docker

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
)

var hangingCheck = driver.Exec{Argv: []string{"hang"}, Timeout: 10 * time.Millisecond}

func (f *fake) runningCommands() (count int) {
	for _, exec := range f.execs {
		if exec.Running {
			count++
		}
	}
	return count
}

// exec runs a command in task 1, and returns a function that waits for its error.
func (r *fixture) exec(ctx context.Context, exec driver.Exec) func() error {
	done := make(chan error, 1)
	go func() {
		_, err := r.Exec(ctx, ref(1), exec)
		done <- err
	}()
	return func() error { return <-done }
}

func TestExec(t *testing.T) {
	r := newFixture(t)
	if _, err := r.Exec(t.Context(), ref(1), driver.Exec{}); err == nil {
		t.Error("a command ran in no task")
	}
	r.running(1, plain)
	var stdout, stderr bytes.Buffer
	exec := driver.Exec{Argv: []string{"a", "b"}, Stdin: strings.NewReader("in"), Stdout: &stdout, Stderr: &stderr}
	code, err := r.Exec(t.Context(), ref(1), exec)
	expect(t, "result", fmt.Sprintln(code, err, stdout.String(), stderr.String()), "7 <nil> IN a b\n")
}

func TestACommandThatIsGivenUpIsKilledFromInside(t *testing.T) {
	r := newFixture(t)
	r.running(1, plain)
	ctx, cancel := context.WithCancel(t.Context())
	result := r.exec(ctx, driver.Exec{Argv: []string{"hang"}})
	r.await("the command", func() bool { return r.engine.runningCommands() == 1 })
	cancel()
	if err := result(); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	r.await("its end", func() bool { return r.engine.runningCommands() == 0 })

	expect(t, "a check", r.exec(t.Context(), hangingCheck)(), driver.ErrTimedOut.Error())
	r.await("the check's end", func() bool { return r.engine.runningCommands() == 0 })
}

func TestChecksThatCannotBeKilledDoNotPileUp(t *testing.T) {
	r := newFixture(t)
	r.engine.do(func() { r.engine.noShell = true })
	r.running(1, plain)
	expect(t, "the first check", r.exec(t.Context(), hangingCheck)(), driver.ErrTimedOut.Error())
	task, err := r.find(ref(1))
	r.must(err)
	r.await("the try at killing it", func() bool {
		task.taskMu.Lock()
		defer task.taskMu.Unlock()
		return task.stuckCheck != ""
	})
	expect(t, "the second check", r.exec(t.Context(), hangingCheck)(), driver.ErrTimedOut.Error())
	r.engine.do(func() { expect(t, "commands", r.engine.runningCommands(), "1") })
}

func TestAnEngineThatIsFrozenOrAbsentIsUnavailableAndFailsNoCheck(t *testing.T) {
	r := newFixture(t)
	r.running(1, plain)
	wantUnavailable := func(when string, err error) {
		if !errors.Is(err, driver.ErrUnavailable) || errors.Is(err, driver.ErrTimedOut) {
			t.Errorf("%s: got %v", when, err)
		}
	}
	frozen := make(chan struct{})
	r.engine.do(func() { r.engine.onExec = func() { r.engine.frozen = frozen } })
	wantUnavailable("frozen during a check", r.exec(t.Context(), hangingCheck)())

	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	wantUnavailable("frozen before it", r.exec(ctx, hangingCheck)())
	close(frozen)
	r.engine.down()
	wantUnavailable("absent", r.exec(t.Context(), hangingCheck)())
}
