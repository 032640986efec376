package api

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	fakeBatch   = 2
	fakeSilence = 5 * time.Second
)

// fakeNodes is a gateway with one service, named job, and the agents that have its output.
type fakeNodes struct {
	mutex   sync.Mutex
	changed chan struct{}
	lines   map[uint64][]*messages.LogLine
	streams map[uint64]*fakeStream
	down    map[uint64]bool
	ended   bool
	// loseControl drops the next control request.
	loseControl bool
}

type fakeStream struct {
	query *messages.LogQuery
	// next is an index into the node's lines, and start is how many there were at the opening.
	next, start int
}

func newFakeNodes() *fakeNodes {
	return &fakeNodes{
		changed: make(chan struct{}),
		lines:   map[uint64][]*messages.LogLine{},
		streams: map[uint64]*fakeStream{},
		down:    map[uint64]bool{},
	}
}

func (f *fakeNodes) change(change func()) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	change()
	f.wake()
}

func (f *fakeNodes) wake() {
	close(f.changed)
	f.changed = make(chan struct{})
}

func (f *fakeNodes) write(node, task uint64, at int64, texts ...string) {
	f.change(func() {
		for _, text := range texts {
			f.lines[node] = append(f.lines[node], &messages.LogLine{Task: task, At: at, Text: []byte(text)})
		}
	})
}

func (f *fakeNodes) Call(ctx context.Context, request proto.Message) (proto.Message, error) {
	silence := time.After(fakeSilence)
	for {
		f.mutex.Lock()
		reply, final, err := f.answer(request)
		changed := f.changed
		f.mutex.Unlock()
		if final {
			return reply, err
		}
		select {
		case <-changed:
		case <-silence:
			return reply, nil
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (f *fakeNodes) answer(request proto.Message) (reply proto.Message, final bool, err error) {
	switch request := request.(type) {
	case *messages.ListServicesRequest:
		if request.Names[0] != "job" {
			return nil, true, messages.Failf(missing, "no %s", request.Names[0])
		}
		return &messages.ListServicesResponse{Services: []*messages.ServiceStatus{{Id: 7}}}, true, nil
	case *plumbing.LocateLogsRequest:
		located := &plumbing.LocateLogsResponse{Nodes: map[uint64]string{}, Ended: f.ended}
		for node := range f.lines {
			located.Nodes[node] = fmt.Sprint("n", node)
		}
		return located, !request.Wait || f.ended || len(located.Nodes) > len(request.Known), nil
	case *plumbing.ReadLogsRequest:
		if f.down[request.Node] {
			return nil, true, messages.Failf(unavailable, "not connected")
		}
		reply := f.read(f.lines[request.Node], request.Request)
		hasNews := reply.Batch == nil || reply.Batch.Done || len(reply.Batch.Lines) > 0
		return reply, hasNews || request.Request.Query != nil, nil
	}
	return nil, true, fmt.Errorf("unexpected %T", request)
}

func (f *fakeNodes) read(lines []*messages.LogLine, request *plumbing.LogRequest) *plumbing.LogReply {
	if request.Query != nil {
		f.streams[request.Stream] = &fakeStream{query: proto.CloneOf(request.Query), start: len(lines)}
	}
	stream, open := f.streams[request.Stream]
	switch {
	case !open:
		return &plumbing.LogReply{Failure: messages.Failf(missing, "no such stream")}
	case request.Control == plumbing.LogControl_LOG_CONTROL_UNSPECIFIED:
		batch := stream.batch(lines)
		if batch.Done {
			delete(f.streams, request.Stream)
		}
		return &plumbing.LogReply{Batch: batch}
	case f.loseControl:
		f.loseControl = false
	case request.Control == plumbing.LogControl_LOG_CONTROL_FINISH:
		stream.query.Follow = false
		f.wake()
	default:
		delete(f.streams, request.Stream)
	}
	return &plumbing.LogReply{}
}

func (s *fakeStream) batch(lines []*messages.LogLine) *messages.LogBatch {
	batch := &messages.LogBatch{}
	for ; s.next < len(lines) && len(batch.Lines) < fakeBatch; s.next++ {
		line := lines[s.next]
		if s.query.Tail != nil && s.next < s.start {
			rest := slices.DeleteFunc(slices.Clone(lines[s.next:s.start]),
				func(l *messages.LogLine) bool { return l.Task != line.Task })
			if len(rest) > int(s.query.GetTail()) {
				continue
			}
		}
		if line.At >= s.query.Since {
			batch.Lines = append(batch.Lines, proto.CloneOf(line))
		}
	}
	batch.Done = s.next == len(lines) && !s.query.Follow
	return batch
}
