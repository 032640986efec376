package api

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// finalTries is how often a node is asked, once there is no more output to wait for.
	finalTries     = 3
	controlTimeout = 2 * time.Second
	// quietTime outlasts a change of leader, which costs no output and is not worth a notice.
	quietTime = 5 * time.Second
)

// nodeReader reads one node's output, over as many streams as that takes. It sends no empty batch.
type nodeReader struct {
	gateway  Gateway
	id       uint64
	name     string
	bookmark *bookmark
	batches  chan<- []*messages.LogLine

	// These start again whenever the node is heard from.
	pause    backoff
	failures int
	reported bool
	cutOff   time.Time
}

func newNodeReader(gateway Gateway, id uint64, name string, query *messages.LogQuery, batches chan<- []*messages.LogLine) *nodeReader {
	return &nodeReader{gateway: gateway, id: id, name: name, bookmark: newBookmark(query), batches: batches}
}

// run follows the node for as long as the running context lasts, and then reads what is left.
func (r *nodeReader) run(ctx, running context.Context) {
	for {
		following := running.Err() == nil
		opened, err := r.readStream(ctx, running, following)
		if err == nil || ctx.Err() != nil {
			return
		}
		if !following {
			r.failures++
		}
		forgotten := opened && notFound(err)
		switch {
		case !forgotten && !failureOf(err).Retryable(), r.failures >= finalTries:
			r.notice(ctx, "output from node %s is missing: %v", r.name, err)
			return
		case r.cutOff.IsZero():
			r.cutOff = time.Now()
		case following && !opened && !r.reported && time.Since(r.cutOff) >= quietTime:
			r.reported = true
			r.notice(ctx, "cannot read output from node %s, still trying: %v", r.name, err)
		}
		if !r.pause.wait(ctx) {
			return
		}
	}
}

// readStream opens a stream and reads it to its end. After an error the stream is of no more use,
// since the reply that was lost may have had lines in it.
func (r *nodeReader) readStream(ctx, running context.Context, following bool) (opened bool, err error) {
	stream := rand.Uint64() | 1
	defer func() {
		if err != nil {
			r.control(context.WithoutCancel(ctx), stream, plumbing.LogControl_LOG_CONTROL_CLOSE)
		}
	}()
	finish := func() {
		if ctx.Err() == nil {
			r.control(ctx, stream, plumbing.LogControl_LOG_CONTROL_FINISH)
		}
	}

	batch, err := r.call(ctx, &plumbing.LogRequest{Stream: stream, Query: r.bookmark.query(following)})
	if err != nil {
		return false, err
	}
	r.bookmark.opened(time.Now().UnixNano())
	if following {
		// Only now, or it could overtake the request that opens the stream.
		defer context.AfterFunc(running, finish)()
	}
	for {
		if err := r.deliver(ctx, batch.GetLines()); err != nil || batch.GetDone() {
			return true, err
		}
		if batch, err = r.call(ctx, &plumbing.LogRequest{Stream: stream}); err != nil {
			return true, err
		}
		if following && len(batch.GetLines()) == 0 && !batch.GetDone() {
			r.bookmark.caughtUp()
			r.heard()
			if running.Err() != nil {
				finish() // The first may have been lost.
			}
		}
	}
}

func (r *nodeReader) call(ctx context.Context, request *plumbing.LogRequest) (*messages.LogBatch, error) {
	reply, err := guard.Call[*plumbing.LogReply](ctx, r.gateway, &plumbing.ReadLogsRequest{Node: r.id, Request: request})
	if err == nil && reply.GetFailure() != nil {
		err = reply.GetFailure()
	}
	return reply.GetBatch(), err
}

// control ignores failure: a node forgets an idle stream, and FINISH is repeated.
func (r *nodeReader) control(ctx context.Context, stream uint64, control plumbing.LogControl) {
	ctx, cancel := context.WithTimeout(ctx, controlTimeout)
	defer cancel()
	_, _ = r.call(ctx, &plumbing.LogRequest{Stream: stream, Control: control})
}

func (r *nodeReader) heard() {
	r.pause, r.failures, r.reported, r.cutOff = backoff{}, 0, false, time.Time{}
}

func (r *nodeReader) deliver(ctx context.Context, lines []*messages.LogLine) error {
	fresh := make([]*messages.LogLine, 0, len(lines))
	for _, line := range lines {
		if r.bookmark.advance(line) {
			line.Node = r.name
			fresh = append(fresh, line)
		}
	}
	if len(fresh) > 0 {
		r.heard()
		r.pass(ctx, fresh)
	}
	return ctx.Err()
}

func (r *nodeReader) notice(ctx context.Context, format string, args ...any) {
	r.pass(ctx, []*messages.LogLine{{
		At:     time.Now().UnixNano(),
		Stream: messages.LogStream_LOG_STREAM_NOTICE,
		Text:   fmt.Appendf(nil, format, args...),
		Node:   r.name,
	}})
}

func (r *nodeReader) pass(ctx context.Context, lines []*messages.LogLine) {
	select {
	case r.batches <- lines:
	case <-ctx.Done():
	}
}
