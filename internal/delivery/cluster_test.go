package delivery

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

// fakeCluster is one job, whose life is a script. It takes a step whenever no call can be answered.
type fakeCluster struct {
	t     *testing.T
	now   time.Time
	slots uint64
	steps []func()
	// replyBytes bounds the data of a reply.
	replyBytes int

	tasks   []*fakeTask
	results []*messages.SlotResult
	written map[uint64][]*messages.OutputChunk
	logs    []*messages.LogLine
	down    map[uint64]bool
	calls   []*fakeCall
	// copied says that the tails are answered by a copy of each node's agent, which has no output.
	copied bool
	// sent counts the bytes of output in all replies, and released has the last release of each task.
	sent     int
	released map[uint64]*messages.OutputRange
}

type fakeTask struct {
	*messages.LiveTask
	cluster *fakeCluster
	sizes   offsets
	ended   bool
}

type fakeCall struct {
	*Call
	request proto.Message
	due     time.Time
}

func newFakeCluster(t *testing.T, slots uint64) *fakeCluster {
	return &fakeCluster{
		t: t, now: time.Unix(1, 0), slots: slots, replyBytes: 1 << 20, down: map[uint64]bool{},
		written: map[uint64][]*messages.OutputChunk{}, released: map[uint64]*messages.OutputRange{},
	}
}

// then adds a step to the script. Two seconds pass between steps.
func (c *fakeCluster) then(step func()) { c.steps = append(c.steps, step) }

// start begins a task. It is the slot's last attempt if no retry may follow.
func (c *fakeCluster) start(slot, node uint64, last bool) *fakeTask {
	t := &fakeTask{cluster: c, LiveTask: &messages.LiveTask{
		Slot: slot, Node: node, Task: uint64(len(c.tasks) + 1), Attempt: 1, Last: last, Item: fmt.Sprint("item", slot),
	}}
	for _, earlier := range c.tasks {
		if earlier.Slot == slot {
			t.Attempt++
		}
	}
	c.tasks = append(c.tasks, t)
	return t
}

func (t *fakeTask) add(chunk *messages.OutputChunk) {
	chunk.Task, chunk.Slot = t.Task, t.Slot
	t.cluster.written[t.Node] = append(t.cluster.written[t.Node], chunk)
}

func (t *fakeTask) write(stream messages.LogStream, text string) *fakeTask {
	for data := range slices.Chunk([]byte(text), t.cluster.replyBytes) {
		t.add(&messages.OutputChunk{Stream: stream, Offset: *t.sizes.of(stream), Data: data})
		*t.sizes.of(stream) += int64(len(data))
	}
	return t
}

func (t *fakeTask) print(text string) *fakeTask { return t.write(stdout, text) }

// die ends a task without finishing its slot.
func (t *fakeTask) die() {
	t.ended = true
	t.add(&messages.OutputChunk{End: true})
}

func (t *fakeTask) succeed() {
	t.die()
	t.cluster.results = append(t.cluster.results, &messages.SlotResult{
		Slot: t.Slot, Serial: uint64(len(t.cluster.results) + 1), Task: t.Task, Attempt: t.Attempt, Node: t.Node,
		State: messages.TaskState_TASK_STATE_SUCCEEDED, Item: t.Item,
		Result: &messages.TaskResult{
			OutputKept: true, StdoutBytes: t.sizes.Stdout, StderrBytes: t.sizes.Stderr,
			CpuNanos: int64(time.Second), PeakMemoryBytes: int64(100 + t.Slot),
		},
	})
}

func (c *fakeCluster) Now() time.Time { return c.now }

func (c *fakeCluster) Logs(_ *messages.LogsRequest, visit func([]*messages.LogLine) error) error {
	return visit(c.logs)
}

func (c *fakeCluster) Start(request proto.Message, delay time.Duration) *Call {
	call := &fakeCall{Call: &Call{}, request: request, due: c.now.Add(delay)}
	call.Cancel = func() { c.calls = slices.DeleteFunc(c.calls, func(other *fakeCall) bool { return other == call }) }
	c.calls = append(c.calls, call)
	return call.Call
}

func (c *fakeCluster) Wait() error {
	const tick, stepTime, limit = 50 * time.Millisecond, 2 * time.Second, time.Hour
	for {
		for _, call := range c.calls {
			if reply, err := c.serve(call); reply != nil || err != nil {
				call.Cancel()
				call.Answer(reply, err)
				return nil
			}
		}
		c.now = c.now.Add(tick)
		if c.now.UnixNano()%int64(stepTime) == 0 && len(c.steps) > 0 {
			c.steps[0]()
			c.steps = c.steps[1:]
		}
		if c.now.After(time.Unix(0, 0).Add(limit)) {
			c.t.Fatal("the delivery does not end")
		}
	}
}

// serve returns neither a reply nor an error for a call that has to wait.
func (c *fakeCluster) serve(call *fakeCall) (proto.Message, error) {
	waited := c.now.Sub(call.due)
	if waited < 0 {
		return nil, nil
	}
	if _, ok := call.request.(*messages.ListTasksRequest); ok {
		return &messages.ListTasksResponse{}, nil
	}
	if request, ok := call.request.(*messages.ListResultsRequest); ok {
		reply := c.list(request)
		news := len(reply.Results) > 0 || reply.Ended || len(reply.Nodes) > len(request.KnownNodes)
		if request.Wait && !news && waited < time.Duration(request.WaitMillis)*time.Millisecond {
			return nil, nil
		}
		return reply, nil
	}
	request := call.request.(*messages.ReadOutputRequest)
	if c.down[request.Node] {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_NODE_UNREACHABLE, "the node is unreachable")
	}
	for _, released := range request.Release.GetTasks() {
		c.released[released.Task] = released
	}
	reply := c.read(request)
	if request.Wait && len(reply.Chunks) == 0 && waited < 5*time.Second {
		return nil, nil
	}
	return reply, nil
}

func (c *fakeCluster) list(request *messages.ListResultsRequest) *messages.ListResultsResponse {
	const pageSize = 3
	shown := slices.DeleteFunc(slices.Clone(c.results), func(r *messages.SlotResult) bool { return r.Slot >= c.slots })
	reply := &messages.ListResultsResponse{
		Nodes: map[uint64]string{}, Items: map[uint64]string{}, Finished: uint64(len(shown)),
		Ended: uint64(len(shown)) == c.slots &&
			!slices.ContainsFunc(c.tasks, func(t *fakeTask) bool { return !t.ended }),
	}
	if len(shown) < len(c.results) {
		reply.HiddenFrom = new(c.slots)
	}
	for slot := range c.slots {
		if !slices.ContainsFunc(c.results, func(r *messages.SlotResult) bool { return r.Slot == slot }) {
			reply.FirstUnfinished = &slot
			break
		}
	}
	for _, result := range c.results {
		if result.Expired {
			reply.Expired++
		}
	}
	for _, t := range c.tasks {
		reply.Nodes[t.Node] = fmt.Sprint("n", t.Node)
		if !t.ended {
			reply.Live = append(reply.Live, t.LiveTask)
		}
	}
	slices.SortFunc(reply.Live, func(a, b *messages.LiveTask) int { return cmp.Compare(a.Slot, b.Slot) })
	reply.Live = reply.Live[:min(len(reply.Live), int(request.MaxLive))]
	for _, slot := range request.ItemsOf {
		reply.Items[slot] = fmt.Sprint("item", slot)
	}
	results := slices.DeleteFunc(shown, func(r *messages.SlotResult) bool {
		return r.Serial <= request.After || r.Slot < request.GetFromSlot()
	})
	if request.FromSlot != nil {
		slices.SortFunc(results, func(a, b *messages.SlotResult) int { return cmp.Compare(a.Slot, b.Slot) })
	}
	size := min(len(results), int(cmp.Or(request.PageSize, pageSize)), pageSize)
	reply.Results, reply.More = results[:size], size < len(results)
	return reply
}

func (c *fakeCluster) read(request *messages.ReadOutputRequest) *messages.ReadOutputResponse {
	all, reply, room := c.written[request.Node], &messages.ReadOutputResponse{}, c.replyBytes
	add := func(chunk *messages.OutputChunk, from int64) {
		skipped := min(max(from-chunk.Offset, 0), int64(len(chunk.Data)))
		if rest := chunk.Data[skipped:]; len(rest) > 0 || chunk.End {
			reply.Chunks = append(reply.Chunks, &messages.OutputChunk{
				Task: chunk.Task, Slot: chunk.Slot, Stream: chunk.Stream, Offset: chunk.Offset + skipped, Data: rest,
				End: chunk.End,
			})
			room -= len(rest)
			c.sent += len(rest)
		}
	}
	if len(request.Tasks) == 0 {
		if c.copied {
			all = nil
		}
		at, _ := strconv.Atoi(string(request.Position))
		if request.FromEnd {
			at = len(all)
		}
		for ; at < len(all) && room > 0; at++ {
			add(all[at], 0)
		}
		reply.Position, reply.CaughtUp = []byte(strconv.Itoa(at)), at >= len(all)
		return reply
	}
	for _, wanted := range request.Tasks {
		from := offsets{Stdout: wanted.StdoutOffset, Stderr: wanted.StderrOffset}
		for _, chunk := range all {
			if chunk.Task != wanted.Task || chunk.Stream == messages.LogStream_LOG_STREAM_NOTICE {
				continue
			}
			if room <= 0 {
				return reply
			}
			add(chunk, *from.of(chunk.Stream))
		}
	}
	reply.CaughtUp = true
	return reply
}

var errKilled = errors.New("killed")

// printed is what has been committed to a sink.
type printed struct {
	stdout, stderr []byte
	// pieceAt is where the open piece begins in stdout, or -1.
	pieceAt int
}

// fakeSink keeps what is committed, through any number of deliveries.
type fakeSink struct {
	printed
	pending  printed
	position []byte
	// isPipe says that what has been committed cannot be taken back.
	isPipe bool
	// killed is asked before each commit.
	killed func() bool
	// items has the item of each slot, and largest is the size of the largest commit.
	items   map[uint64]string
	largest int
	notices []string
}

func newFakeSink() *fakeSink {
	return &fakeSink{
		printed: printed{pieceAt: -1}, position: []byte("{}"), items: map[uint64]string{},
		killed: func() bool { return false },
	}
}

// delivery returns a delivery that goes on from the last commit.
func (s *fakeSink) delivery(c *fakeCluster, options Options) *Delivery {
	position := &Position{}
	if err := json.Unmarshal(s.position, position); err != nil {
		c.t.Fatal(err)
	}
	c.calls = nil
	s.pending = printed{slices.Clone(s.stdout), slices.Clone(s.stderr), s.pieceAt}
	if options.Phase == nil {
		options.Phase = func() Phase { return Following }
	}
	return New(NewReader(c, Job{}, func(notice string) { s.notices = append(s.notices, notice) }), options, position, s)
}

func (s *fakeSink) deliver(c *fakeCluster, options Options) Outcome {
	c.t.Helper()
	outcome, err := s.delivery(c, options).Run()
	if err != nil {
		c.t.Fatal(err)
	}
	return outcome
}

func (s *fakeSink) Begin(slot uint64, item string) {
	s.items[slot] = item
	if s.pending.pieceAt < 0 {
		s.pending.pieceAt = len(s.pending.stdout)
	}
}

func (s *fakeSink) Write(stream messages.LogStream, data []byte) {
	if stream == stderr {
		s.pending.stderr = append(s.pending.stderr, data...)
	} else {
		s.pending.stdout = append(s.pending.stdout, data...)
	}
}

func (s *fakeSink) Retract() bool {
	at := s.pending.pieceAt
	if at >= 0 && s.isPipe && at < len(s.stdout) {
		return false
	} else if at >= 0 {
		s.pending.stdout = slices.Clone(s.pending.stdout[:at])
	}
	return true
}

func (s *fakeSink) End() { s.pending.pieceAt = -1 }

func (s *fakeSink) Commit(position *Position) (err error) {
	if s.killed() {
		return errKilled
	}
	s.largest = max(s.largest, len(s.pending.stdout)-len(s.stdout))
	s.printed = s.pending
	s.position, err = json.Marshal(position)
	return err
}
