package actordriver

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
)

func printAsTold(c actor.Context) {
	if output, ok := c.Message().(*messages.ActorOutput); ok {
		c.Send(c.Parent(), output)
	}
}

// read returns the lines that come within a second, with a mark before those that are not standard output, and a full
// stop once the reader is done.
func read(reader driver.LogReader) string {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	marks := map[messages.LogStream]string{stderr: "!", messages.LogStream_LOG_STREAM_NOTICE: "#"}
	var lines []string
	for {
		batch, _ := reader.Next(ctx)
		for _, line := range batch.Lines {
			lines = append(lines, marks[line.Stream]+string(line.Text))
		}
		if batch.Done {
			return strings.Join(lines, "|") + "."
		}
		if len(batch.Lines) == 0 {
			return strings.Join(lines, "|")
		}
	}
}

func (s *fixture) logs(query *messages.LogQuery) string { return read(s.Logs(query)) }

func (s *fixture) same(got, want string) {
	s.Helper()
	if got != want {
		s.Errorf("got %q, want %q", got, want)
	}
}

func (s *fixture) print(text string, isError bool) {
	s.send(&messages.ActorOutput{Text: text, Error: isError})
	s.after(time.Second, "ActorOutput")
}

func TestAQuerySelectsLines(t *testing.T) {
	withTask(t, false, printAsTold, func(s *fixture) {
		s.running()
		s.print("a\n\nb\n", false)
		since := time.Now().UnixNano()
		s.print("c", true)
		s.same(s.logs(&messages.LogQuery{}), "a||b|!c.")
		s.same(s.logs(&messages.LogQuery{Tail: new(uint32(2))}), "b|!c.")
		s.same(s.logs(&messages.LogQuery{Since: since, Tasks: []uint64{9, 7}}), "!c.")
		s.same(s.logs(&messages.LogQuery{Service: 1}), ".")
		s.same(s.logs(&messages.LogQuery{Slots: []uint64{1}}), ".")
	})
}

func TestAFollowerGetsNewLinesUntilItIsFinished(t *testing.T) {
	withTask(t, false, printAsTold, func(s *fixture) {
		s.running()
		s.print("old", false)
		reader := s.Logs(&messages.LogQuery{Follow: true, Tail: new(uint32(0))})
		time.AfterFunc(time.Second/2, func() { s.send(&messages.ActorOutput{Text: "new"}) })
		s.same(read(reader), "new")
		s.after(0, "ActorOutput")
		s.print("last", false)
		reader.Finish()
		s.print("too late", false)
		s.same(read(reader), "last.")
	})
}

func TestOutputLastsUntilItsTaskIsPruned(t *testing.T) {
	withTask(t, false, func(c actor.Context) {
		if c.Message() == "panic" {
			panic("out of cheese")
		}
	}, func(s *fixture) {
		s.running()
		s.send("panic")
		s.after(0, "string Stopping Stopped [FAILED panic: out of cheese]")
		refs := []*messages.TaskRef{s.launch.Task}
		s.must(s.Forget(s.Context(), refs))
		if logs := s.logs(&messages.LogQuery{}); !strings.HasPrefix(logs, "!panic: out of cheese|") ||
			!strings.Contains(logs, "output_test.go") {
			s.Errorf("the logs are: %s", logs)
		}
		if known, _ := s.Open(s.Context()); len(known) != 1 || known[0].Held {
			s.Errorf("the driver knows %v", known)
		}
		s.must(s.Prune(s.Context(), refs))
		s.same(s.logs(&messages.LogQuery{}), ".")
		s.same(fmt.Sprint(s.output.lines.Len(), len(s.output.tasks), s.output.bytes), "0 0 0")
	})
}

func TestOutputIsBoundedAndSaysWhatIsGone(t *testing.T) {
	withTask(t, false, nil, func(s *fixture) {
		const notice = "#earlier output is gone: a node keeps only the last lines of an actor"
		const tasks, lineBytes = 140, 8 << 10
		text := strings.Repeat("x", lineBytes-lineOverhead)
		for id := range uint64(tasks) {
			s.output.add(&task{ref: &messages.TaskRef{Id: id}}, 1, stdout, strings.Repeat(text+"\n", 40))
		}
		last := &messages.LogQuery{Tasks: []uint64{tasks - 1}}
		s.same(s.logs(last), notice+strings.Repeat("|"+text, maxTaskBytes/lineBytes)+".")
		last.Tail = new(uint32(1))
		s.same(s.logs(last), text+".")
		s.same(s.logs(&messages.LogQuery{Tasks: []uint64{0}}), notice+".")
		s.same(fmt.Sprint(s.output.bytes, s.output.lines.Len()), fmt.Sprint(maxNodeBytes, maxNodeBytes/lineBytes+tasks))
		s.same(copyLine(strings.Repeat("x", maxLineBytes+5))[maxLineBytes:], " [and 5 more bytes]")
	})
}
