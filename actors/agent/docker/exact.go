package docker

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/messages"
)

// gatherDelay is how long a line waits for more before it is stored, since an engine sends each by itself.
const gatherDelay = 10 * time.Millisecond

var (
	errSilentEngine = permanentErrorf("it has stopped sending")
	errShortLog     = permanentErrorf("its log has less than it had before")
)

// copyExactly reads the engine's log from its beginning, and stores what lies beyond the bytes that are stored already.
// So it depends on no clock.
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
	skipStdout, skipStderr := o.log.Sizes()
	err := o.task.engine.Output(request, id, follow, func(isStderr bool, data []byte) {
		silence.Stop() // a wait for room is not the engine's
		defer silence.Reset(timeout)
		stream, skip := stdout.Stream, &skipStdout
		if isStderr {
			stream, skip = stderr.Stream, &skipStderr
		}
		stored := min(*skip, int64(len(data)))
		*skip -= stored
		g.add(stream, data[stored:])
	})
	g.flush()
	switch {
	case g.cut:
		return context.Cause(ctx)
	case err != nil && errors.Is(context.Cause(request), errSilentEngine):
		return errSilentEngine
	case err == nil && skipStdout+skipStderr > 0:
		return errShortLog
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
		if changed = t.latest != nil && t.latest.Reason != reason; changed {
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
