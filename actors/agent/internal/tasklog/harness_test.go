package tasklog

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/messages"
)

const (
	service = 7
	stdout  = messages.LogStream_LOG_STREAM_STDOUT
	stderr  = messages.LogStream_LOG_STREAM_STDERR
)

// node is a directory, with its store and its readers.
type node struct {
	*Store
	t       *testing.T
	ctx     context.Context
	dir     layout.Dir
	readers *Readers
}

// newNode makes segments of the given size, so tests that use it cannot run in parallel.
func newNode(t *testing.T, segmentSize int64) *node {
	jobs, services := jobSegments, serviceSegments
	jobSegments.size, serviceSegments.size = segmentSize, segmentSize
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	n := &node{t: t, ctx: ctx, dir: layout.Dir(t.TempDir())}
	n.open()
	t.Cleanup(func() {
		cancel()
		n.Close()
		jobSegments, serviceSegments = jobs, services
	})
	return n
}

func (n *node) open() {
	readers := NewReaders(n.dir)
	n.readers, n.Store = readers, NewStore(n.dir, readers.NotifyGrowth)
	n.Configure(Budget{}, true)
}

func (n *node) restart() {
	n.Close()
	n.open()
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) equal(what, got, want string) {
	n.t.Helper()
	if got != want {
		n.t.Errorf("%s: got %d bytes, want %d:\n%.300q\n%.300q", what, len(got), len(want), got, want)
	}
}

// writer returns that of a task whose slot is its ID.
func (n *node) writer(id uint64, job bool) *Writer {
	n.t.Helper()
	w, err := n.NewWriter(Task{Key: layout.Key{Service: service, Slot: id, ID: id}, Attempt: 1, Job: job})
	n.must(err)
	return w
}

func (n *node) write(w *Writer, stream messages.LogStream, text string) {
	n.t.Helper()
	if !w.Write(n.ctx, stream, []byte(text), time.Time{}) {
		n.t.Fatal("the writer is still waiting")
	}
}

// run stores the whole standard output of a task.
func (n *node) run(id uint64, job bool, texts ...string) {
	n.t.Helper()
	w := n.writer(id, job)
	for _, text := range texts {
		n.write(w, stdout, text)
	}
	w.Close(time.Now())
}

func (n *node) segments() []string {
	paths, err := filepath.Glob(n.dir.Output(service) + "/*" + segmentSuffix)
	n.must(err)
	return paths
}

func (n *node) read(request *messages.ReadOutputRequest) *messages.ReadOutputResponse {
	n.t.Helper()
	request.Service = service
	response, err := n.readers.ReadOutput(n.ctx, request)
	n.must(err)
	return response
}

// exact reads a task's two streams in responses of some size, up to the first problem.
func (n *node) exact(id uint64, maxBytes uint32) (streams [2]string, problem string) {
	n.t.Helper()
	for {
		from := &messages.OutputRange{
			Task: id, Slot: id, StdoutOffset: int64(len(streams[0])), StderrOffset: int64(len(streams[1])),
		}
		response := n.read(&messages.ReadOutputRequest{Tasks: []*messages.OutputRange{from}, MaxBytes: maxBytes})
		for _, chunk := range response.Chunks {
			if chunk.Problem != "" {
				return streams, chunk.Problem
			}
			n.addChunk(&streams, chunk)
		}
		if response.CaughtUp {
			return streams, ""
		}
	}
}

func (n *node) addChunk(streams *[2]string, chunk *messages.OutputChunk) {
	n.t.Helper()
	if chunk.End {
		return
	}
	stream := &streams[kindOf(chunk.Stream)]
	if chunk.Offset != int64(len(*stream)) {
		n.t.Fatalf("a chunk of task %d begins at %d, after %d bytes", chunk.Task, chunk.Offset, len(*stream))
	}
	*stream += string(chunk.Data)
}

// lines reads until the reader is done, or has given count lines.
func (n *node) lines(reader *Reader, count int) (lines []*messages.LogLine) {
	n.t.Helper()
	for done := false; !done && (count < 0 || len(lines) < count); {
		batch, err := reader.Next(n.ctx)
		n.must(err)
		n.must(n.ctx.Err())
		lines, done = append(lines, batch.Lines...), batch.Done
	}
	return lines
}

// logs shows what a query finds, as "task:line|". A part of a line ends in "~", and a notice is in angle brackets.
func (n *node) logs(query *messages.LogQuery) string {
	n.t.Helper()
	query.Service = service
	return transcript(n.lines(n.readers.Open(query), -1))
}

func transcript(lines []*messages.LogLine) string {
	var text strings.Builder
	for _, line := range lines {
		switch {
		case line.Stream == messages.LogStream_LOG_STREAM_NOTICE:
			fmt.Fprintf(&text, "<%s>", line.Text)
		case line.Partial:
			fmt.Fprintf(&text, "%d:%s~", line.Task, line.Text)
		default:
			fmt.Fprintf(&text, "%d:%s|", line.Task, line.Text)
		}
	}
	return text.String()
}
