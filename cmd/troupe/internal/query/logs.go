package query

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/troupe/troupe/messages"
)

// maxMarks bounds each of a reader's two generations of marks.
const maxMarks = 1 << 15

// LogReader reads a service's output. However often it has to ask again, it passes on no line twice.
type LogReader struct {
	client  Client
	request *messages.LogsRequest
	// Marks say how far each source has been read. When recent is full, older is forgotten and the
	// request's `since` rises past what it covered.
	recent, older map[source]mark
}

type source struct {
	task   uint64
	stream messages.LogStream
}

// mark is the time of a source's last line, and how many lines had that time.
type mark struct {
	at    int64
	lines int
}

// NewLogReader makes a reader of what the request selects. The request's `follow` is ignored.
func NewLogReader(client Client, request *messages.LogsRequest) *LogReader {
	return &LogReader{client: client, request: proto.CloneOf(request), recent: map[source]mark{}}
}

// Read passes to visit what has been written and not yet read. Once it has begun, it outlasts its server.
func (r *LogReader) Read(ctx context.Context, visit func([]*messages.LogLine) error) error {
	request := proto.CloneOf(r.request)
	request.Follow, request.UntilEnded = false, false
	var down outage
	for begun := false; ; {
		opened, err := r.stream(ctx, request, visit)
		begun = begun || opened
		if err == nil || !begun {
			return err
		}
		if err := down.endure(ctx, err); err != nil {
			return err
		}
	}
}

// Follow passes lines to visit as they are written, until the server ends the stream.
func (r *LogReader) Follow(ctx context.Context, visit func([]*messages.LogLine) error) error {
	var down outage
	for {
		asked := time.Now()
		request := proto.CloneOf(r.request)
		request.Follow = true
		var refused error
		opened, err := r.stream(ctx, request, func(lines []*messages.LogLine) error {
			down = outage{}
			refused = visit(lines)
			return refused
		})
		if err == nil || refused != nil {
			return err
		}
		if opened && r.request.Tail != nil {
			// A second tail would skip what was written in between.
			r.request.Tail = nil
			r.skipTo(asked)
		}
		if time.Since(asked) > maxOutage {
			down = outage{}
		}
		if err := down.endure(ctx, err); err != nil {
			return err
		}
	}
}

func (r *LogReader) stream(ctx context.Context, request *messages.LogsRequest, visit func([]*messages.LogLine) error) (opened bool, err error) {
	stream, err := r.client.Logs(ctx, request)
	if err != nil {
		return false, err
	}
	defer stream.Close()

	seen := map[source]mark{}
	maps.Copy(seen, r.older)
	maps.Copy(seen, r.recent)
	for stream.Receive() {
		lines := slices.DeleteFunc(stream.Msg().Lines, func(line *messages.LogLine) bool { return replayed(seen, line) })
		for _, line := range lines {
			r.note(line)
		}
		if err := visit(lines); err != nil {
			return true, err
		}
	}
	return true, stream.Err()
}

// replayed reports whether the line is one that the marks cover, and uses the marks up as it goes.
func replayed(seen map[source]mark, line *messages.LogLine) bool {
	from := source{line.Task, line.Stream}
	last, known := seen[from]
	switch {
	case !known:
		return false
	case line.At < last.at:
		return true
	case line.At == last.at && last.lines > 0:
		seen[from] = mark{last.at, last.lines - 1}
		return true
	}
	delete(seen, from)
	return false
}

func (r *LogReader) note(line *messages.LogLine) {
	from := source{line.Task, line.Stream}
	last, known := r.recent[from]
	if !known {
		last = r.older[from]
	}
	if last.at != line.At {
		last = mark{at: line.At}
	}
	last.lines++
	r.recent[from] = last

	if len(r.recent) >= maxMarks {
		for _, forgotten := range r.older {
			r.skipTo(time.Unix(0, forgotten.at+1))
		}
		r.older, r.recent = r.recent, map[source]mark{}
	}
}

func (r *LogReader) skipTo(at time.Time) {
	if at.After(r.request.Since.AsTime()) {
		r.request.Since = timestamppb.New(at)
	}
}
