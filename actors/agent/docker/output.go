package docker

import (
	"context"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/messages"
)

// skew bounds how far out of order the engine stores lines of a container's two streams.
const skew = time.Second

var (
	stdout = logstream.Source{Stream: messages.LogStream_LOG_STREAM_STDOUT}
	stderr = logstream.Source{Stream: messages.LogStream_LOG_STREAM_STDERR}
)

// output copies what a container writes from the engine into the task's log. One goroutine at a time may copy.
type output struct {
	task    *task
	attempt uint32
	copied  *logstream.Bookmark
	// writing is held while the log is written, since a notice may come during a copy.
	writing sync.Mutex
	log     *tasklog.Writer
}

func (t *task) newOutput(adopted bool) *output {
	attempt := t.snapshot().record.Attempt
	o := &output{task: t, attempt: attempt, copied: logstream.NewBookmark()}
	o.log = tasklog.NewWriter(t.dir, t.key, attempt)
	err := t.dir.MakeTask(t.key)
	if adopted && err == nil {
		var latest map[messages.LogStream]time.Time
		latest, err = o.log.LatestTimes()
		for stream, at := range latest {
			o.copied.SkipThrough(logstream.Source{Stream: stream}, at.UnixNano())
		}
	}
	if err != nil {
		t.config.Logger.Warn("cannot open the log of a container", "task", t.key.ID, "error", err)
	}
	return o
}

func (o *output) last() time.Time {
	return time.Unix(0, max(o.copied.Last(stdout), o.copied.Last(stderr)))
}

// copy continues from where the last copy stopped. With follow, it returns when the container ends.
func (o *output) copy(ctx context.Context, id string, follow bool) {
	if !follow {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, o.task.config.engineTimeout)
		defer cancel()
	}
	o.copied.BeginStream()
	err := o.task.engine.Logs(ctx, id, o.last().Add(-skew), follow, func(isStderr bool, at time.Time, text []byte) {
		source := stdout
		if isStderr {
			source = stderr
		}
		if ok := o.copied.Advance(source, at.UnixNano()); !ok {
			return // It has been copied already.
		}
		o.writing.Lock()
		defer o.writing.Unlock()
		o.log.Write(source.Stream, text, at)
		o.log.Flush(source.Stream, at)
		o.announce()
	})
	if err != nil && !follow && o.task.driverCtx.Err() == nil {
		o.notice("the last of the output may be missing: " + err.Error())
	}
}

func (o *output) notice(text string) {
	o.writing.Lock()
	defer o.writing.Unlock()
	o.log.Notice(text, time.Now())
	o.announce()
}

func (o *output) close() {
	o.log.EndStream(stdout.Stream, o.last())
	o.log.EndStream(stderr.Stream, o.last())
	o.announce()
}

func (o *output) announce() {
	if end := o.log.End(); end > 0 {
		o.task.readers.NotifyGrowth(o.task.key, o.attempt, end)
	}
}
