package query

import (
	"context"
	"errors"
	"math"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/messages"
)

// LogReader reads a service's output. However often it has to ask again, it passes on no line twice.
type LogReader struct {
	client   Client
	request  *messages.LogsRequest
	bookmark *logstream.Bookmark
}

// NewLogReader makes a reader of what the request selects. The request's `follow` is ignored.
func NewLogReader(client Client, request *messages.LogsRequest) *LogReader {
	return &LogReader{client: client, request: proto.CloneOf(request), bookmark: logstream.NewBookmark()}
}

// Read passes to visit what has been written and not yet read. If following, it goes on until the server ends
// the stream. It carries on through an outage, unless it is not following and has reached no server at all.
func (r *LogReader) Read(ctx context.Context, follow bool, visit func([]*messages.LogLine) error) error {
	var down outage
	mayRetry := follow
	for {
		asked := time.Now()
		var visitErr error
		opened, err := r.stream(ctx, follow, func(lines []*messages.LogLine) error {
			down = outage{}
			visitErr = visit(lines)
			return visitErr
		})
		mayRetry = mayRetry || opened
		if err == nil || visitErr != nil || !mayRetry {
			return err
		}
		if follow && opened && r.request.Tail != nil {
			// A second tail would skip what was written in between.
			r.request.Tail = nil
			r.bookmark.SkipBefore(asked.UnixNano())
		}
		if time.Since(asked) > maxOutage {
			down = outage{}
		}
		if err := down.wait(ctx, err); err != nil {
			return err
		}
	}
}

// stream makes one call of Logs, from the bookmark on.
func (r *LogReader) stream(
	ctx context.Context, follow bool, visit func([]*messages.LogLine) error,
) (opened bool, err error) {
	request := proto.CloneOf(r.request)
	request.Follow = follow
	request.UntilEnded = request.UntilEnded && follow
	if since := time.Unix(0, r.bookmark.Since()); since.After(request.Since.AsTime()) {
		request.Since = timestamppb.New(since)
	}
	stream, err := r.client.Logs(ctx, request)
	if err != nil {
		return false, err
	}
	defer stream.Close()

	r.bookmark.BeginStream()
	for stream.Receive() {
		if err := visit(r.bookmark.KeepNew(stream.Msg().Lines)); err != nil {
			return true, err
		}
	}
	return true, stream.Err()
}

// SlotOfItem returns the slot of a service that has an item, which is given in its stored form.
func SlotOfItem(ctx context.Context, client *api.Client, service *messages.ServiceStatus, item string) (uint64, error) {
	first, err := acceptLogs(ctx, client, service, &messages.LogsRequest{Item: item})
	if err == nil && first.Slot == nil {
		return 0, errors.New("the server is too old to find a slot by its item: upgrade it, or give --slot")
	}
	return first.GetSlot(), err
}

// CheckSlots fails if a service lacks any of the slots.
func CheckSlots(ctx context.Context, client *api.Client, service *messages.ServiceStatus, slots []uint64) error {
	_, err := acceptLogs(ctx, client, service, &messages.LogsRequest{Slots: slots})
	return err
}

// acceptLogs returns the response with which a server accepts a request for logs, and reads no further.
func acceptLogs(
	ctx context.Context, client *api.Client, service *messages.ServiceStatus, request *messages.LogsRequest,
) (*messages.LogsResponse, error) {
	ctx, cancel := context.WithCancel(ctx)
	request.Namespace, request.Name, request.Id = service.Namespace, service.Name, service.Id
	// No line is as late as that, so the nodes have nothing to read.
	request.Since = timestamppb.New(time.Unix(0, math.MaxInt64))
	stream, err := client.Logs(ctx, request)
	if err != nil {
		cancel()
		return nil, err
	}
	defer stream.Close()
	defer cancel()
	return stream.Msg(), nil
}
