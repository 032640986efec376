package docker

import (
	"context"
	"math"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/messages"
)

// skew bounds how far out of order the engine stores lines of a container's two streams.
const skew = time.Second

var streams = [2]messages.LogStream{messages.LogStream_LOG_STREAM_STDOUT, messages.LogStream_LOG_STREAM_STDERR}

// output copies what a container writes from the engine into the task's log. One goroutine at a time may copy.
type output struct {
	task    *task
	attempt uint32
	copied  [2]mark
	// writing is held while the log is written, since a notice may come during a copy.
	writing sync.Mutex
	log     *tasklog.Writer
}

// mark is how far a stream has been copied: up to a time, and so many of the pieces that have that time.
type mark struct {
	at     time.Time
	pieces int
}

func (t *task) newOutput(adopted bool) *output {
	attempt := t.snapshot().Attempt
	o := &output{task: t, attempt: attempt, log: tasklog.NewWriter(t.dir, t.key, attempt)}
	err := t.dir.MakeTask(t.key)
	if adopted && err == nil {
		var latest map[messages.LogStream]time.Time
		latest, err = o.log.LatestTimes()
		for i, stream := range streams {
			o.copied[i] = mark{latest[stream], math.MaxInt}
		}
	}
	if err != nil {
		t.config.Logger.Warn("cannot open the log of a container", "task", t.key.ID, "error", err)
	}
	return o
}

func (o *output) last() time.Time {
	if o.copied[0].at.After(o.copied[1].at) {
		return o.copied[0].at
	}
	return o.copied[1].at
}

// copy goes on from where the last stopped. If it follows, it returns when the container ends.
func (o *output) copy(ctx context.Context, id string, follow bool) {
	if !follow {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, o.task.config.engineTimeout)
		defer cancel()
	}
	// Each stream begins with some pieces that have been copied already.
	repeated := o.copied
	err := o.task.engine.Logs(ctx, id, o.last().Add(-skew), follow, func(stderr bool, at time.Time, text []byte) {
		i := 0
		if stderr {
			i = 1
		}
		switch old := &repeated[i]; {
		case at.Before(old.at):
			return
		case at.Equal(old.at) && old.pieces > 0:
			old.pieces--
			return
		}
		repeated[i] = (mark{})
		if !at.Equal(o.copied[i].at) {
			o.copied[i] = mark{at: at}
		}
		o.copied[i].pieces++
		o.writing.Lock()
		defer o.writing.Unlock()
		o.log.Write(streams[i], text, at)
		o.log.Flush(streams[i], at)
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
	for _, stream := range streams {
		o.log.EndStream(stream, o.last())
	}
	o.announce()
}

func (o *output) announce() {
	if end := o.log.End(); end > 0 {
		o.task.readers.NotifyGrowth(o.task.key, o.attempt, end)
	}
}
