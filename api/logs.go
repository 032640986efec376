package api

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// A response is cut well below the 4 MiB that gRPC clients take by default. Each line counts as lineOverhead
// more than its text.
const (
	maxResponseBytes = 256 << 10
	lineOverhead     = 64
)

// logsCall is one call of Logs. It pulls from the nodes no faster than its client reads, so a slow client
// costs two batches for each node, and delays nobody else.
type logsCall struct {
	gateway Gateway
	query   *messages.LogQuery
	send    func(*messages.LogsResponse) error
	ofJob   bool
	// filter is nil unless the request names a last iteration.
	filter  *iterationFilter
	readers sync.WaitGroup

	pending      []*messages.LogLine
	pendingBytes int
}

// StreamLogs answers a LogsRequest as the API does. It returns once send has had the last response, or has failed.
func StreamLogs(
	ctx context.Context, gateway Gateway, request *messages.LogsRequest, send func(*messages.LogsResponse) error,
) error {
	service, err := serviceToRead(ctx, gateway, request)
	if err != nil {
		return err
	}
	// Sub saturates, where UnixNano would wrap around.
	since := max(request.Since.AsTime().Sub(time.Unix(0, 0)), 0)
	query := &messages.LogQuery{
		Service: service.Id, Slots: request.Slots, Tasks: request.Tasks, Tail: request.Tail, Since: int64(since),
	}
	located, err := guard.Call[*plumbing.LocateLogsResponse](ctx, gateway, &plumbing.LocateLogsRequest{
		Service: query.Service, Slots: query.Slots, Item: request.Item, UntilEnded: request.UntilEnded,
	})
	if err != nil {
		return err
	}
	if located.Slot != nil {
		query.Slots = []uint64{*located.Slot}
	}
	// This tells the client that its request is accepted, though there may be no output for a long time.
	if err := send(&messages.LogsResponse{Slot: located.Slot}); err != nil {
		return err
	}
	if notice := expiryNotice(request, located); notice != nil {
		if err := send(&messages.LogsResponse{Lines: []*messages.LogLine{notice}}); err != nil {
			return err
		}
	}

	l := &logsCall{gateway: gateway, query: query, send: send}
	l.ofJob = (&messages.ServiceSpec{Mode: service.Mode}).IsJob()
	if request.LastIteration != nil {
		l.filter = &iterationFilter{gateway: gateway, service: query.Service, iteration: *request.LastIteration}
	}
	defer l.readers.Wait()
	reading, cancel := context.WithCancel(ctx)
	defer cancel()
	query.Follow = request.Follow && !located.Ended
	if query.Follow {
		return l.follow(reading, located.Nodes, request.UntilEnded)
	}
	return l.merge(reading, located.Nodes)
}

// expiryNotice says that some slots have expired, to a reader that asks for all their past.
func expiryNotice(request *messages.LogsRequest, located *plumbing.LocateLogsResponse) *messages.LogLine {
	if located.ExpiredSlots == 0 || request.Follow || request.Since.AsTime().Unix() > 0 || len(request.Tasks) > 0 {
		return nil
	}
	notice := logstream.NewNotice(time.Now(), "the output of "+units.Count(located.ExpiredSlots, "slot")+
		" has expired: `keep` in the job file says for how long that is kept")
	notice.Lost = true
	return notice
}

// serviceToRead checks a request, and returns the service that it names.
func serviceToRead(
	ctx context.Context, gateway Gateway, request *messages.LogsRequest,
) (*messages.ServiceStatus, error) {
	if request.Item != "" && len(request.Slots) > 0 {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "item: cannot go with slots")
	}
	if err := validate.Name(request.Name); err != nil {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "name: %v", err)
	}
	if request.Since != nil && !request.Since.IsValid() {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID,
			"since: must be a time from the year 1 to 9999")
	}
	listing := &messages.ListServicesRequest{Namespace: request.Namespace, Names: []string{request.Name}}
	if request.Id != 0 {
		listing = &messages.ListServicesRequest{Ids: []uint64{request.Id}}
	}
	listed, err := guard.Call[*messages.ListServicesResponse](ctx, gateway, listing)
	if err != nil {
		return nil, err
	}
	if len(listed.Services) == 0 {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_NOT_FOUND,
			"there is no service or job named %q", request.Name)
	}
	service := listed.Services[0]
	if willRunAgain := service.NextRun != nil; service.Expired && (!request.Follow || !willRunAgain) {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_NOT_FOUND,
			"the output of %s has expired: `keep` in its job file says for how long that is kept", service.Name)
	}
	return service, nil
}

// merge sends what the nodes have now. It keeps each node's order, and goes by time among them.
func (l *logsCall) merge(ctx context.Context, nodes map[uint64]string) error {
	type nodeLines struct {
		logstream.Batch
		node    uint64
		batches chan []*messages.LogLine
	}
	notFollowing, cancel := context.WithCancel(ctx)
	cancel()
	var sources []*nodeLines
	for id, name := range nodes {
		source := &nodeLines{node: id, batches: make(chan []*messages.LogLine)}
		sources = append(sources, source)
		l.readers.Go(func() {
			defer close(source.batches)
			l.newNodeReader(id, name, l.query, source.batches).run(ctx, notFollowing)
		})
	}

	var merger logstream.Merger[*nodeLines]
	refill := func(source *nodeLines) {
		source.Lines = <-source.batches
		if len(source.Lines) > 0 {
			merger.Add(source, source.node)
		}
	}
	for _, source := range sources {
		refill(source)
	}
	for merger.Len() > 0 {
		line, source, drained := merger.Take()
		if err := l.add(ctx, line); err != nil {
			return err
		}
		if drained {
			refill(source)
		}
	}
	return cmp.Or(ctx.Err(), l.flush(ctx))
}

// follow sends lines as they come, from these nodes and from those that get a task later.
func (l *logsCall) follow(ctx context.Context, nodes map[uint64]string, untilEnded bool) error {
	batches := make(chan []*messages.LogLine)
	var failed error
	l.readers.Go(func() {
		defer close(batches)
		failed = l.readAll(ctx, nodes, untilEnded, batches)
	})
	for batch := range batches {
		for _, line := range batch {
			if err := l.add(ctx, line); err != nil {
				return err
			}
		}
		if err := l.flush(ctx); err != nil {
			return err
		}
	}
	return cmp.Or(failed, ctx.Err())
}

// readAll keeps a reader on every node that has output, and returns once they have all finished.
func (l *logsCall) readAll(
	ctx context.Context, nodes map[uint64]string, untilEnded bool, batches chan<- []*messages.LogLine,
) error {
	var readers sync.WaitGroup
	defer readers.Wait()
	following, stopFollowing := context.WithCancel(ctx)
	defer stopFollowing()

	known := map[uint64]bool{}
	query := l.query
	// A node that is found later wrote all its output after the call began, so the tail cuts none of it.
	later := proto.CloneOf(query)
	later.Tail = nil
	for {
		for id, name := range nodes {
			if !known[id] {
				known[id] = true
				reader := l.newNodeReader(id, name, query, batches)
				readers.Go(func() { reader.run(ctx, following) })
			}
		}
		if following.Err() != nil {
			return nil
		}
		located, err := l.awaitNodes(ctx, slices.Sorted(maps.Keys(known)), untilEnded)
		if err != nil {
			return err
		}
		if located.Ended {
			stopFollowing()
		}
		query = later
		nodes = located.Nodes
	}
}

// awaitNodes waits for a new node or the end, through any change of leader.
func (l *logsCall) awaitNodes(
	ctx context.Context, known []uint64, untilEnded bool,
) (located *plumbing.LocateLogsResponse, _ error) {
	err := retry.Do(ctx, nil, func() (err error) {
		located, err = guard.Call[*plumbing.LocateLogsResponse](ctx, l.gateway, &plumbing.LocateLogsRequest{
			Service: l.query.Service, Slots: l.query.Slots, Wait: true, Known: known, UntilEnded: untilEnded,
		})
		return err
	})
	if notFound(err) {
		return &plumbing.LocateLogsResponse{Ended: true}, nil
	}
	return located, cmp.Or(ctx.Err(), err)
}

func (l *logsCall) add(ctx context.Context, line *messages.LogLine) error {
	l.pending = append(l.pending, line)
	l.pendingBytes += lineOverhead + len(line.Text) + len(line.Node)
	if l.pendingBytes < maxResponseBytes {
		return nil
	}
	return l.flush(ctx)
}

func (l *logsCall) flush(ctx context.Context) (err error) {
	lines := l.pending
	l.pending, l.pendingBytes = nil, 0
	if l.filter != nil {
		lines, err = l.filter.keep(ctx, lines)
	}
	if len(lines) == 0 {
		return err
	}
	return l.send(&messages.LogsResponse{Lines: lines})
}

// iterationFilter drops the lines of tasks that belong to iterations after a given one. A line names only its task.
// But task IDs rise, so every task that exists while that iteration is current is of it or of an earlier one.
type iterationFilter struct {
	gateway   Gateway
	service   uint64
	iteration uint32
	// lastTask is the highest ID that is known to pass. Once the iteration is over, no higher one does.
	lastTask uint64
	over     bool
}

// keep returns the lines that pass. It asks the gateway only if some are from a task newer than any before.
func (f *iterationFilter) keep(ctx context.Context, lines []*messages.LogLine) ([]*messages.LogLine, error) {
	var newest uint64
	for _, line := range lines {
		newest = max(newest, line.Task)
	}
	if newest > f.lastTask && !f.over {
		if err := retry.Do(ctx, nil, func() error { return f.check(ctx, newest) }); err != nil {
			return nil, err
		}
	}
	return slices.DeleteFunc(lines, func(line *messages.LogLine) bool { return line.Task > f.lastTask }), nil
}

// check lets a task pass if the iteration is still current, and otherwise finds the iteration's last task.
func (f *iterationFilter) check(ctx context.Context, task uint64) error {
	listed, err := guard.Call[*messages.ListServicesResponse](ctx, f.gateway,
		&messages.ListServicesRequest{Ids: []uint64{f.service}})
	if err != nil {
		return err
	}
	// A service that is gone has no tasks to list, and begins no later iteration.
	if len(listed.Services) == 0 || listed.Services[0].Iteration <= f.iteration {
		f.lastTask = task
		return nil
	}
	request := &messages.ListTasksRequest{Namespace: listed.Services[0].Namespace, Name: listed.Services[0].Name}
	for !f.over {
		page, err := guard.Call[*messages.ListTasksResponse](ctx, f.gateway, request)
		if err != nil {
			return err
		}
		for _, task := range page.Tasks {
			if task.Iteration <= f.iteration {
				f.lastTask = max(f.lastTask, task.Id)
			}
		}
		request = proto.CloneOf(request)
		request.PageToken = page.NextPageToken
		f.over = page.NextPageToken == ""
	}
	return nil
}
