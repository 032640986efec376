package delivery

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"time"

	"github.com/troupe/troupe/messages"
)

const (
	// Tasks are fetched in batches of up to batchBytes and batchTasks, from all their nodes at once. A larger task
	// makes a batch of its own, and is passed on as it arrives.
	batchBytes = 8 << 20
	batchTasks = 1000
	// skipAll is an offset past the end of any stream.
	skipAll = math.MaxInt64

	stdout = messages.LogStream_LOG_STREAM_STDOUT
	stderr = messages.LogStream_LOG_STREAM_STDERR
)

var (
	streams = [...]messages.LogStream{stdout, stderr}

	errExpired    = errors.New("it has expired")
	errUnrecorded = errors.New("it was written under an earlier version of Troupe, which kept no record of it")
)

// Job names the job whose output is read.
type Job struct {
	ID              uint64
	Namespace, Name string
}

// Visitor takes the output of whole tasks, one task after another. An error ends the reading.
type Visitor interface {
	// Write takes the next bytes of a stream.
	Write(result *messages.SlotResult, stream messages.LogStream, data []byte) error
	// End is called once for each result. If some of its output could not be had, gone says why.
	End(result *messages.SlotResult, gone error) error
}

// writer is a Visitor for one span, whose end the caller looks at itself.
type writer func(stream messages.LogStream, data []byte) error

func (w writer) Write(_ *messages.SlotResult, stream messages.LogStream, data []byte) error {
	return w(stream, data)
}

func (writer) End(*messages.SlotResult, error) error { return nil }

// Reader fetches the output of finished slots, and checks it against the sizes in their results.
type Reader struct {
	cluster Cluster
	job     Job
	notify  func(notice string)
	nodes   map[uint64]string
	outages map[uint64]outage
	// releases has the output that its node has yet to hear it may delete, by task. It is nil if none may be.
	releases map[uint64]*messages.OutputRange
}

// NewReader returns a reader of a job's output. It calls notify when it has to wait for a node.
func NewReader(cluster Cluster, job Job, notify func(notice string)) *Reader {
	return &Reader{cluster: cluster, job: job, notify: notify, nodes: map[uint64]string{}, outages: map[uint64]outage{}}
}

// Read passes on the output of some results, in their order. Nodes has the names of nodes, as listings give them.
// Output that is gone is no error here: the visitor is told, and the rest follows.
func (r *Reader) Read(results []*messages.SlotResult, nodes map[uint64]string, to Visitor) error {
	maps.Copy(r.nodes, nodes)
	spans := make([]*span, len(results))
	for i, result := range results {
		spans[i] = spanOf(result, offsets{})
	}
	return r.fetch(spans, to)
}

func (r *Reader) nodeName(node uint64) string { return cmp.Or(r.nodes[node], fmt.Sprint(node)) }

// offsets has a count of bytes for each of a task's two streams.
type offsets struct {
	Stdout int64 `json:"out,omitempty"`
	Stderr int64 `json:"err,omitempty"`
}

func (o *offsets) of(stream messages.LogStream) *int64 {
	if stream == stderr {
		return &o.Stderr
	}
	return &o.Stdout
}

func sizesOf(result *messages.SlotResult) offsets {
	return offsets{Stdout: result.Result.GetStdoutBytes(), Stderr: result.Result.GetStderrBytes()}
}

// span is a part of a task's output that is being fetched.
type span struct {
	result *messages.SlotResult
	// at is how far the bytes have arrived, and end is how far they are wanted.
	at, end offsets
	// kept is false for a task whose output only Logs has. Its sizes are unknown.
	kept    bool
	arrived []*messages.OutputChunk
	gone    error
}

// spanOf returns the rest of a finished task's output.
func spanOf(result *messages.SlotResult, from offsets) *span {
	s := &span{result: result, at: from, end: sizesOf(result), kept: result.Result.GetOutputKept()}
	switch {
	case result.Expired:
		s.gone = errExpired
	case result.Task == 0 && !result.Blocked:
		s.gone = errUnrecorded
	case !s.kept:
		s.end = offsets{Stdout: skipAll, Stderr: skipAll}
	}
	return s
}

// left is how many bytes are still to come from ReadOutput.
func (s *span) left() int64 {
	if !s.kept || s.gone != nil {
		return 0
	}
	return max(s.end.Stdout-s.at.Stdout, 0) + max(s.end.Stderr-s.at.Stderr, 0)
}

func (s *span) wantsMore() bool { return s.left() > 0 }

func (s *span) request() *messages.OutputRange {
	from := s.at
	for _, stream := range streams {
		if *from.of(stream) >= *s.end.of(stream) {
			*from.of(stream) = skipAll
		}
	}
	return rangeOf(s.result.Task, s.result.Slot, from)
}

func rangeOf(task, slot uint64, from offsets) *messages.OutputRange {
	return &messages.OutputRange{Task: task, Slot: slot, StdoutOffset: from.Stdout, StderrOffset: from.Stderr}
}

// beyond returns the part of a chunk that lies from an offset on. It reports false if the chunk begins later.
func beyond(chunk *messages.OutputChunk, offset int64) (data []byte, adjoins bool) {
	if chunk.Offset > offset {
		return nil, false
	}
	return chunk.Data[min(offset-chunk.Offset, int64(len(chunk.Data))):], true
}

// take keeps what is wanted of a chunk. Nothing after a gap is.
func (s *span) take(chunk *messages.OutputChunk) {
	at := s.at.of(chunk.Stream)
	data, _ := beyond(chunk, *at)
	data = data[:min(int64(len(data)), max(*s.end.of(chunk.Stream)-*at, 0))]
	if len(data) > 0 && s.gone == nil {
		s.arrived = append(s.arrived, &messages.OutputChunk{Stream: chunk.Stream, Data: data})
		*at += int64(len(data))
	}
}

// fetch passes on some spans, in their order.
func (r *Reader) fetch(spans []*span, to Visitor) error {
	for len(spans) > 0 {
		count, size := 1, spans[0].left()
		for count < min(len(spans), batchTasks) && size+spans[count].left() <= batchBytes {
			size += spans[count].left()
			count++
		}
		if err := r.fetchBatch(spans[:count], to); err != nil {
			return err
		}
		spans = spans[count:]
	}
	return nil
}

// feed is the part of a batch that one node has yet to send.
type feed struct {
	node  uint64
	spans []*span
	asked *question
}

func (r *Reader) fetchBatch(spans []*span, to Visitor) error {
	feeds := map[uint64]*feed{}
	for _, s := range spans {
		node := s.result.Node
		if feeds[node] == nil {
			feeds[node] = &feed{node: node}
		}
		feeds[node].spans = append(feeds[node].spans, s)
	}
	defer func() {
		for _, s := range spans {
			feeds[s.result.Node].asked.cancel()
		}
	}()
	for _, s := range spans {
		if f := feeds[s.result.Node]; f.asked == nil && s.wantsMore() {
			r.askFeed(f, 0)
		}
	}
	for _, s := range spans {
		if err := r.passOn(s, feeds[s.result.Node], to); err != nil {
			return err
		}
		if err := to.End(s.result, s.gone); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) passOn(s *span, from *feed, to Visitor) error {
	if !s.kept {
		return r.passOnLogs(s, to)
	}
	for {
		for _, chunk := range s.arrived {
			if err := to.Write(s.result, chunk.Stream, chunk.Data); err != nil {
				return err
			}
		}
		s.arrived = nil
		if !s.wantsMore() {
			return nil
		}
		if err := r.await(from.asked); err != nil {
			return err
		}
		// The next request is on its way while this reply is written.
		r.askFeed(from, r.receive(from))
	}
}

// askFeed asks a node for all that is still wanted of it, if anything is.
func (r *Reader) askFeed(f *feed, delay time.Duration) {
	request := &messages.ReadOutputRequest{Service: r.job.ID, Node: f.node}
	var wanting []*span
	for _, s := range f.spans {
		if s.wantsMore() {
			wanting = append(wanting, s)
			request.Tasks = append(request.Tasks, s.request())
		}
	}
	f.spans, f.asked = wanting, nil
	if len(wanting) > 0 {
		f.asked = r.ask(f.node, request, delay)
	}
}

// receive gives a feed's spans their chunks, and returns how long to pause before the next request.
func (r *Reader) receive(f *feed) time.Duration {
	if f.asked.err != nil {
		for _, s := range f.spans {
			s.gone = f.asked.err
		}
		return 0
	}
	reply := f.asked.reply.(*messages.ReadOutputResponse)
	// A node goes on to a task only when it has sent all that it has of the one before.
	passed := 0
	for _, chunk := range reply.Chunks {
		if chunk.Task == 0 {
			continue
		}
		for passed < len(f.spans) && f.spans[passed].result.Task != chunk.Task {
			passed++
		}
		if passed == len(f.spans) {
			break
		}
		s := f.spans[passed]
		if _, adjoins := beyond(chunk, *s.at.of(chunk.Stream)); !adjoins && len(chunk.Data) > 0 {
			s.gone = r.shortOn(f.node)
		}
		s.take(chunk)
		if chunk.Problem != "" && s.wantsMore() {
			s.gone = r.shortOn(f.node)
		}
	}
	if reply.CaughtUp {
		passed = len(f.spans)
	}
	for _, s := range f.spans[:passed] {
		if s.wantsMore() {
			s.gone = r.shortOn(f.node)
		}
	}
	if len(reply.Chunks) == 0 {
		return retryBackoff.First
	}
	return 0
}

func (r *Reader) shortOn(node uint64) error {
	return errors.New("it is damaged or has been deleted on node " + r.nodeName(node))
}
