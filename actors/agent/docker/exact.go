package docker

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/messages"
)

// gatherDelay is how long a line waits for more before it is stored, since an engine sends each by itself.
const gatherDelay = 10 * time.Millisecond

// dockerPiece is the size at which Docker cuts a long line.
const dockerPiece = 16 << 10

var (
	errSilentEngine = permanentErrorf("it has stopped sending")
	errShortLog     = permanentErrorf("its log lacks some; see whether its disk is full")
	errUnknownEnd   = permanentErrorf("it cannot tell how a long last line ends; use Docker 23 or later")
)

// streamCopy is how far one stream has been read from the engine's log.
type streamCopy struct {
	stream messages.LogStream
	// read counts its bytes so far. Those before stored were in the task's log already.
	read, stored int64
	// inLongLine is set after a piece of a line that goes on. After its last piece, lacksLineFeed is set if that had
	// none: see engine.Client.DropsLineFeeds.
	inLongLine, lacksLineFeed bool
}

func (s *streamCopy) add(data []byte, to *gatherer) {
	to.add(s.stream, data[min(max(s.stored-s.read, 0), int64(len(data))):])
	s.read += int64(len(data))
}

// addPiece is add for an engine that drops line feeds. Only the last line of a stream can really lack one.
func (s *streamCopy) addPiece(data []byte, to *gatherer) {
	if s.lacksLineFeed {
		s.add([]byte{'\n'}, to)
	}
	s.add(data, to)
	unended := !bytes.HasSuffix(data, []byte{'\n'})
	s.lacksLineFeed = s.inLongLine && unended && len(data) < dockerPiece
	s.inLongLine = unended && len(data) == dockerPiece
}

// end checks a stream that has been read to its end against how much it is known to have had.
func (s *streamCopy) end(tallied int64, to *gatherer) error {
	switch atLeast := max(tallied, s.stored); {
	case s.lacksLineFeed && atLeast == s.read+1:
		s.add([]byte{'\n'}, to)
	case atLeast > s.read:
		return errShortLog
	case s.lacksLineFeed && tallied < s.read:
		return errUnknownEnd
	}
	return nil
}

// copyExactly reads the engine's log from its beginning, and stores what lies beyond the bytes that are stored already.
// So it depends on no clock. Unless it follows, the container must have ended.
func (o *output) copyExactly(ctx context.Context, id string, follow bool) error {
	request, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	timeout := o.task.config.engineTimeout
	silence := time.AfterFunc(timeout, func() {
		if !follow {
			cancel(errSilentEngine)
		}
	})
	defer silence.Stop()

	g := &gatherer{ctx: ctx, log: o.log}
	streams := [2]streamCopy{{stream: stdout.Stream}, {stream: stderr.Stream}}
	streams[0].stored, streams[1].stored = o.log.Sizes()
	err := o.task.engine.Logs(request, id, time.Time{}, follow, func(isStderr bool, _ time.Time, data []byte) {
		silence.Stop() // a wait for room is not the engine's
		defer silence.Reset(timeout)
		s := &streams[0]
		if isStderr {
			s = &streams[1]
		}
		if o.task.engine.DropsLineFeeds() {
			s.addPiece(data, g)
		} else {
			s.add(data, g)
		}
	})
	if err == nil && !follow {
		tallied := o.tally.await(timeout)
		err = cmp.Or(streams[0].end(tallied[0], g), streams[1].end(tallied[1], g))
	}
	g.flush()
	switch {
	case g.cut:
		return context.Cause(ctx)
	case engine.IsUnreachable(err) && errors.Is(context.Cause(request), errSilentEngine):
		return errSilentEngine
	}
	return err
}

// gatherer joins the pieces of a stream that come close together, and stores them as one.
type gatherer struct {
	ctx context.Context
	log *tasklog.Writer

	mu     sync.Mutex
	stream messages.LogStream
	data   []byte
	// cut is set once ctx has ended a wait for room. Nothing may be stored after that gap.
	cut bool
}

func (g *gatherer) add(stream messages.LogStream, data []byte) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(data) == 0 {
		return
	}
	if stream != g.stream || len(g.data)+len(data) > tasklog.MaxChunk {
		g.store()
	}
	if len(g.data) == 0 {
		time.AfterFunc(gatherDelay, g.flush)
	}
	g.stream, g.data = stream, append(g.data, data...)
}

func (g *gatherer) flush() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.store()
	g.data = nil // a quiet container holds no buffer
}

func (g *gatherer) store() {
	if len(g.data) > 0 && !g.cut {
		g.cut = !g.log.Write(g.ctx, g.stream, g.data, time.Time{})
	}
	g.data = g.data[:0]
}

// waitForRoom pauses a job's container while the node has no room for its output, as a full pipe would, and resumes it
// when it is given no reason. If the engine cannot pause it, its output goes on into the engine's log.
func (t *task) waitForRoom(reason string) {
	var changed bool
	t.update(func() {
		changed = t.latest != nil && t.latest.Reason != reason
		if changed {
			waiting := *t.latest
			waiting.Reason = reason
			t.latest = &waiting
			t.reportLatest()
		}
	})
	if changed {
		t.setPaused(reason != "")
	}
}

// setPaused asks again while the engine is away. A refusal means that the container has ended, or is as it should be.
func (t *task) setPaused(paused bool) {
	id := t.snapshot().record.Container
	_, _, _ = retryWhileAway(t.driverCtx, t, func() (struct{}, error) {
		return struct{}{}, t.engine.SetPaused(t.driverCtx, id, paused)
	})
}
