package api

import (
	"cmp"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/messages"
)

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
