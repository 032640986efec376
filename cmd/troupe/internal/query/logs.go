package query

import (
	"context"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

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
