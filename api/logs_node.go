package api

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/retry"
	"github.com/troupe/troupe/messages"
)

const (
	// maxFinalTries is how often a node is asked, once there is no more output to wait for.
	maxFinalTries  = 3
	controlTimeout = 2 * time.Second
	// noticeDelay outlasts a change of leader, which costs no output and is not worth a notice.
	noticeDelay = 5 * time.Second
)

var nodeReaderBackoff = backoff.Policy{First: 20 * time.Millisecond, Cap: time.Second}

// nodeReader reads one node's output, over as many streams as that takes. It sends no empty batch.
type nodeReader struct {
	gateway  Gateway
	id       uint64
	name     string
	position logPosition
	batches  chan<- []*messages.LogLine
	// ofJob is set if the output is a job's, which is kept whole.
	ofJob bool

	retries retries
}

// retries describes the failures since a node was last heard from.
type retries struct {
	since time.Time
	// final counts those of them that came after following had ended.
	all, final int
	reported   bool
}

func (l *logsCall) newNodeReader(
	id uint64, name string, query *messages.LogQuery, batches chan<- []*messages.LogLine,
) *nodeReader {
	position := logPosition{original: query, bookmark: logstream.NewBookmark()}
	return &nodeReader{gateway: l.gateway, id: id, name: name, position: position, batches: batches, ofJob: l.ofJob}
}

// run follows the node for as long as the following context lasts, and then reads what is left.
func (r *nodeReader) run(ctx, following context.Context) {
	for {
		follow := following.Err() == nil
		opened, err := r.readStream(ctx, following, follow)
		if err == nil || ctx.Err() != nil {
			return
		}
		if !follow {
			r.retries.final++
		}
		expired := opened && notFound(err)
		switch {
		case !expired && !failureOf(err).Retryable(), r.retries.final >= maxFinalTries:
			missing := logstream.NewNotice(time.Now(), fmt.Sprintf("output from node %s is missing: %v", r.name, err))
			missing.Lost = r.ofJob
			r.send(ctx, missing)
			return
		case r.retries.since.IsZero():
			r.retries.since = time.Now()
		case follow && !opened && !r.retries.reported && time.Since(r.retries.since) >= noticeDelay:
			r.retries.reported = true
			text := fmt.Sprintf("cannot read output from node %s, %s: %v", r.name, logstream.StillTrying, err)
			r.send(ctx, logstream.NewNotice(time.Now(), text))
		}
		if !retry.Wait(ctx, nodeReaderBackoff, r.retries.all) {
			return
		}
		r.retries.all++
	}
}

// readStream opens a stream and reads it to its end. After an error the stream is of no more use,
// since the reply that was lost may have had lines in it.
func (r *nodeReader) readStream(ctx, following context.Context, follow bool) (opened bool, err error) {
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

	batch, err := r.call(ctx, &plumbing.LogRequest{Stream: stream, Query: r.position.nextQuery(follow)})
	if err != nil {
		return false, err
	}
	r.position.beginStream(time.Now())
	if follow {
		// FINISH must not be sent sooner, or it could overtake the request that opens the stream.
		defer context.AfterFunc(following, finish)()
	}
	for {
		if err := r.deliver(ctx, batch.GetLines()); err != nil || batch.GetDone() {
			return true, err
		}
		batch, err = r.call(ctx, &plumbing.LogRequest{Stream: stream})
		if err != nil {
			return true, err
		}
		if follow && len(batch.GetLines()) == 0 && !batch.GetDone() {
			r.position.noteSilence()
			r.retries = retries{}
			if following.Err() != nil {
				finish() // The first may have been lost.
			}
		}
	}
}

func (r *nodeReader) call(ctx context.Context, request *plumbing.LogRequest) (*messages.LogBatch, error) {
	reply, err := guard.Call[*plumbing.LogReply](ctx, r.gateway,
		&plumbing.ReadLogsRequest{Node: r.id, Request: request})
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

// deliver sends on the lines that are new.
func (r *nodeReader) deliver(ctx context.Context, lines []*messages.LogLine) error {
	lines = r.position.keepNew(lines)
	if len(lines) > 0 {
		r.retries = retries{}
		r.send(ctx, lines...)
	}
	return ctx.Err()
}

func (r *nodeReader) send(ctx context.Context, lines ...*messages.LogLine) {
	for _, line := range lines {
		line.Node = r.name
	}
	select {
	case r.batches <- lines:
	case <-ctx.Done():
	}
}

// logPosition is how far a node's output has been read. It gives the query with which a new stream carries
// on where a lost one stopped.
type logPosition struct {
	original *messages.LogQuery
	bookmark *logstream.Bookmark
	// earliest and latest are the times of the lines read so far, on the node's clock.
	earliest, latest int64
	// openedAt is when the first stream was opened, on this server's clock.
	openedAt int64
	// caughtUp is set once all that was there at the start has been read.
	caughtUp bool
}

// nextQuery returns the query that opens the next stream.
func (p *logPosition) nextQuery(follow bool) *messages.LogQuery {
	query := proto.CloneOf(p.original)
	query.Follow = follow
	query.Since = max(query.Since, p.bookmark.Since())
	if !p.original.Follow || query.Tail == nil || p.openedAt == 0 {
		return query
	}
	// Taking the tail again would cut what was written since it was first taken.
	switch {
	case p.earliest != 0:
		query.Since = max(query.Since, p.earliest)
	case query.GetTail() == 0:
		query.Since = max(query.Since, p.openedAt)
	case !p.caughtUp:
		return query
	}
	query.Tail = nil
	return query
}

func (p *logPosition) beginStream(now time.Time) {
	p.openedAt = cmp.Or(p.openedAt, now.UnixNano())
	p.bookmark.BeginStream()
}

// keepNew moves past a batch, and returns the lines that have not been read before.
func (p *logPosition) keepNew(lines []*messages.LogLine) []*messages.LogLine {
	lines = p.bookmark.KeepNew(lines)
	for _, line := range lines {
		if !logstream.IsNotice(line) {
			p.earliest = min(cmp.Or(p.earliest, line.At), line.At)
			p.latest = max(p.latest, line.At)
		}
	}
	return lines
}

// noteSilence records that the node has had nothing to send for a while. So its next line will be later than all
// its earlier ones, including those that the tail cut, which the bookmark has never counted.
func (p *logPosition) noteSilence() {
	p.caughtUp = true
	p.bookmark.SkipBefore(p.latest + 1)
}
