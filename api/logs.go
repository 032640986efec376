package api

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// A response is cut well below the 4 MiB that gRPC clients take by default.
const (
	maxResponseBytes = 256 << 10
	lineOverhead     = 64
)

// logs is one call of Logs. It pulls from the nodes no faster than its client reads, so a slow client
// costs two batches for each node, and delays nobody else.
type logs struct {
	gateway Gateway
	query   *messages.LogQuery
	send    func(*messages.LogsResponse) error
	readers sync.WaitGroup

	pending      []*messages.LogLine
	pendingBytes int
}

// StreamLogs answers a LogsRequest as the API does. It returns once send has had the last response, or has failed.
func StreamLogs(ctx context.Context, gateway Gateway, request *messages.LogsRequest, send func(*messages.LogsResponse) error) error {
	query, err := logQuery(ctx, gateway, request)
	if err != nil {
		return err
	}
	located, err := guard.Call[*plumbing.LocateLogsResponse](ctx, gateway,
		&plumbing.LocateLogsRequest{Service: query.Service, Slots: query.Slots, UntilEnded: request.UntilEnded})
	if err != nil {
		return err
	}
	if err := send(&messages.LogsResponse{}); err != nil {
		return err
	}

	l := &logs{gateway: gateway, query: query, send: send}
	if request.LastIteration != nil {
		filter := &iterationFilter{gateway: gateway, service: query.Service, iteration: *request.LastIteration}
		l.send = func(response *messages.LogsResponse) error {
			lines, err := filter.keep(ctx, response.Lines)
			if len(lines) == 0 {
				return err
			}
			return send(&messages.LogsResponse{Lines: lines})
		}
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

func logQuery(ctx context.Context, gateway Gateway, request *messages.LogsRequest) (*messages.LogQuery, error) {
	if err := validate.Name(request.Name); err != nil {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "name: %v", err)
	}
	if request.Since != nil && !request.Since.IsValid() {
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "since: must be a time from the year 1 to 9999")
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
		return nil, messages.Failf(messages.FailureCode_FAILURE_CODE_NOT_FOUND, "there is no service or job named %q", request.Name)
	}
	// Sub saturates, where UnixNano would wrap around.
	since := max(request.Since.AsTime().Sub(time.Unix(0, 0)), 0)
	return &messages.LogQuery{
		Service: listed.Services[0].Id,
		Slots:   request.Slots,
		Tasks:   request.Tasks,
		Tail:    request.Tail,
		Since:   int64(since),
	}, nil
}

// follow sends lines as they come, from the nodes that there are and those that join them.
func (l *logs) follow(ctx context.Context, nodes map[uint64]string, untilEnded bool) error {
	batches := make(chan []*messages.LogLine)
	var failed error
	l.readers.Go(func() {
		defer close(batches)
		failed = l.readAll(ctx, nodes, untilEnded, batches)
	})
	for batch := range batches {
		for _, line := range batch {
			if err := l.add(line); err != nil {
				return err
			}
		}
		if err := l.flush(); err != nil {
			return err
		}
	}
	if failed != nil {
		return failed
	}
	return ctx.Err()
}

// readAll keeps a reader on every node that has output, and returns once they have all finished.
func (l *logs) readAll(ctx context.Context, nodes map[uint64]string, untilEnded bool, batches chan<- []*messages.LogLine) error {
	var readers sync.WaitGroup
	defer readers.Wait()
	running, end := context.WithCancel(ctx)
	defer end()

	query, known := l.query, map[uint64]bool{}
	// All that a later node has was written after the call began, so none of it is cut.
	later := proto.CloneOf(query)
	later.Tail = nil
	for {
		for id, name := range nodes {
			if !known[id] {
				known[id] = true
				reader := newNodeReader(l.gateway, id, name, query, batches)
				readers.Go(func() { reader.run(ctx, running) })
			}
		}
		if running.Err() != nil {
			return nil
		}
		located, err := l.awaitNodes(ctx, slices.Sorted(maps.Keys(known)), untilEnded)
		if err != nil {
			return err
		}
		if located.Ended {
			end()
		}
		query, nodes = later, located.Nodes
	}
}

// awaitNodes waits for a new node or the end, through any change of leader.
func (l *logs) awaitNodes(ctx context.Context, known []uint64, untilEnded bool) (*plumbing.LocateLogsResponse, error) {
	var pause backoff
	for {
		located, err := guard.Call[*plumbing.LocateLogsResponse](ctx, l.gateway,
			&plumbing.LocateLogsRequest{Service: l.query.Service, Slots: l.query.Slots, Wait: true, Known: known, UntilEnded: untilEnded})
		switch {
		case notFound(err):
			return &plumbing.LocateLogsResponse{Ended: true}, nil
		case !failureOf(err).Retryable():
			return located, err
		case !pause.wait(ctx):
			return nil, ctx.Err()
		}
	}
}

func (l *logs) add(line *messages.LogLine) error {
	l.pending = append(l.pending, line)
	l.pendingBytes += lineOverhead + len(line.Text) + len(line.Node)
	if l.pendingBytes < maxResponseBytes {
		return nil
	}
	return l.flush()
}

func (l *logs) flush() error {
	lines := l.pending
	l.pending, l.pendingBytes = nil, 0
	if len(lines) == 0 {
		return nil
	}
	return l.send(&messages.LogsResponse{Lines: lines})
}
