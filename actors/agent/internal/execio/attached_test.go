package execio

import (
	"errors"
	"io"
	"os"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/pipes"
)

const taskID = 1

var errClientGone = errors.New("the client has gone")

// pipedTask is a task's end of its input.
type pipedTask struct {
	Attachments
	stdin  *os.File
	failed chan string
}

func startPipedTask(t *testing.T, wait time.Duration) *pipedTask {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	task := &pipedTask{Attachments: Attachments{patience: wait}, stdin: reader, failed: make(chan string, 1)}
	task.Add(taskID, Streams{
		Input: writer, EndInput: func() { writer.Close() }, Unread: func() int { return pipes.Unread(reader) },
		Fail: func(reason string) { task.failed <- reason },
		Close: func() {
			writer.Close()
			reader.Close()
		},
	})
	t.Cleanup(func() { task.End(taskID) })
	return task
}

// serve gives the task an input in the background.
func (p *pipedTask) serve(t *testing.T, input ...io.Reader) <-chan error {
	served := make(chan error, 1)
	go func() { served <- p.Serve(t.Context(), taskID, driver.Exec{Stdin: io.MultiReader(input...)}) }()
	return served
}

func (p *pipedTask) read(t *testing.T, want string) {
	t.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(p.stdin, got); err != nil || string(got) != want {
		t.Fatalf("the task read %.20q, and wanted %.20q: %v", got, want, err)
	}
}

func (p *pipedTask) end(t *testing.T, wantRead, wantShort bool) {
	t.Helper()
	if read, short := p.End(taskID); read != wantRead || short != wantShort {
		t.Errorf("at its end, read is %t and short is %t", read, short)
	}
}

func TestAWholeInputIsEnded(t *testing.T) {
	task := startPipedTask(t, time.Hour)
	input := strings.Repeat("0123456789", 50_000)
	served := task.serve(t, strings.NewReader(input))
	got, err := io.ReadAll(task.stdin)
	if err := errors.Join(err, <-served); err != nil || string(got) != input {
		t.Fatalf("the task read %d of %d bytes: %v", len(got), len(input), err)
	}
	if _, refused := errors.AsType[Refusal](<-task.serve(t, strings.NewReader("more"))); !refused {
		t.Error("a second client was not refused")
	}
	task.end(t, true, false)
}

func TestATaskFailsOnceItHasReadAllOfACutInput(t *testing.T) {
	task := startPipedTask(t, time.Hour)
	served := task.serve(t, strings.NewReader("part"), iotest.ErrReader(errClientGone))
	task.read(t, "pa")
	if err := <-served; !errors.Is(err, errClientGone) || len(task.failed) > 0 {
		t.Fatalf("with input left to read, it has failed %d times: %v", len(task.failed), err)
	}
	task.read(t, "rt")
	if reason := <-task.failed; reason != InputCut {
		t.Errorf("it failed with %q", reason)
	}
	if _, hungUp := pipes.Poll(task.stdin, false); hungUp {
		t.Error("the task was given an end to its input")
	}
}

func TestAClientThatGaveNothingLeavesTheTaskToAnother(t *testing.T) {
	task := startPipedTask(t, time.Hour)
	if err := <-task.serve(t, iotest.ErrReader(errClientGone)); !errors.Is(err, errClientGone) {
		t.Fatal(err)
	}
	task.serve(t, strings.NewReader("all"))
	task.read(t, "all")
	task.end(t, true, false)
}

func TestATaskWithoutAClientFailsOnlyIfItReads(t *testing.T) {
	deaf := startPipedTask(t, time.Millisecond)
	pipes.Poll(deaf.stdin, true)
	deaf.end(t, false, false)
	if len(deaf.failed) > 0 {
		t.Errorf("a task that reads nothing failed: %s", <-deaf.failed)
	}

	reading := startPipedTask(t, time.Millisecond)
	reading.read(t, "\x00")
	if reason := <-reading.failed; reason != InputCut {
		t.Errorf("it failed with %q", reason)
	}
	reading.end(t, false, true)
}

func TestATerminalThatNobodyTakesFailsItsTask(t *testing.T) {
	all := Attachments{patience: time.Millisecond}
	failed := make(chan string)
	all.Add(taskID, Streams{Output: strings.NewReader(""), Fail: func(reason string) { failed <- reason }})
	if reason := <-failed; reason != TerminalGone {
		t.Errorf("it failed with %q", reason)
	}
}
