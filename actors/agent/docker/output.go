package docker

import (
	"context"
	"time"

	"github.com/troupe/troupe/actors/agent/docker/internal/engine"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/tasklog"
	"github.com/troupe/troupe/internal/logstream"
	"github.com/troupe/troupe/messages"
)

// A container's output is copied from the engine's own log, which goes on while there is no agent. To attach to the
// container and make it wait would lose output: Docker drops what has not been taken two seconds after the exit.

// skew bounds how far out of order the engine stores lines of a container's two streams.
const skew = time.Second

var (
	stdout = logstream.Source{Stream: messages.LogStream_LOG_STREAM_STDOUT}
	stderr = logstream.Source{Stream: messages.LogStream_LOG_STREAM_STDERR}
)

// Logs implements [driver.Driver]. Readers stop following when the driver is closed.
func (d *Driver) Logs(query *messages.LogQuery) driver.LogReader { return d.readers.Open(query) }

// ReadOutput implements [driver.OutputKeeper].
func (d *Driver) ReadOutput(
	ctx context.Context, request *messages.ReadOutputRequest,
) (*messages.ReadOutputResponse, error) {
	return d.readers.ReadOutput(ctx, request)
}

// ServicesWithOutput implements [driver.OutputKeeper].
func (d *Driver) ServicesWithOutput(context.Context) ([]uint64, error) { return d.dir.Services() }

// ExpireOutput implements [driver.OutputKeeper].
func (d *Driver) ExpireOutput(_ context.Context, service, below uint64) error {
	logs := d.openLogs()
	if logs == nil {
		return errNotOpen
	}
	defer d.readers.NotifyExpiry(service)
	if err := logs.Expire(service, below); err != nil {
		// Asking again would not help.
		d.config.Logger.Warn("cannot delete all of the output that has expired", "error", err)
	}
	return nil
}

func (d *Driver) releaseOutput(release tasklog.Release) {
	if logs := d.openLogs(); logs != nil {
		logs.Release(release)
	}
}

// openLogs returns nil unless the driver is open.
func (d *Driver) openLogs() *tasklog.Store {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.driverCtx.Err() != nil {
		return nil
	}
	return d.logs
}

// setEngineLog says how the engine is to keep its own copy of a container's output.
func setEngineLog(c *engine.Container, job, podman bool) {
	log := &c.HostConfig.LogConfig
	switch {
	case !job:
		// It needs to last only until the agent is back.
		log.Type, log.Config = "json-file", map[string]string{"max-size": "8m", "max-file": "2"}
	case podman:
		log.Type, log.Config = "k8s-file", map[string]string{"max-size": unlimitedLog}
	default:
		// Docker's json-file replaces the bytes that are not UTF-8.
		log.Type = "local"
		log.Config = map[string]string{"max-size": unlimitedLog, "max-file": "1", "compress": "false"}
	}
}

// unlimitedLog is a size that no disk has. An engine takes no size at all to mean its default.
const unlimitedLog = "1000t"

// output copies what a container writes from the engine into the task's log. One goroutine at a time may copy.
type output struct {
	task *task
	log  *tasklog.Writer
	// copied is how far a service's container has been copied. A job's is copied by counting bytes, in exact.go.
	copied *logstream.Bookmark
	// tally may be nil.
	tally *tally
}

// newOutput returns an output even with an error, which is why a job's cannot be stored.
func (t *task) newOutput(adopted bool) (*output, error) {
	record := t.snapshot().record
	log, err := t.logs.NewWriter(tasklog.Task{
		Key: t.key, Attempt: record.Attempt, Iteration: record.Iteration, Job: record.Job, OnWait: t.waitForRoom,
	})
	context.AfterFunc(t.untilStop, func() {
		if t.driverCtx.Err() == nil {
			log.StopWaiting()
		}
	})
	o := &output{task: t, log: log, copied: logstream.NewBookmark()}
	if !adopted {
		return o, err
	}
	latest, err := log.Resume()
	for stream, at := range latest {
		o.copied.SkipThrough(logstream.Source{Stream: stream}, at.UnixNano())
	}
	if err != nil {
		log.NoteMissing("cannot read the output that is stored already: "+err.Error(), time.Now())
	}
	return o, nil
}

// follow copies from where the last copy stopped, until the container or ctx ends or the engine fails.
func (o *output) follow(ctx context.Context, id string) {
	switch record := o.task.snapshot().record; {
	case record.Terminal:
	case record.Job:
		_ = o.copyExactly(ctx, id, true) // finish makes up for it
	default:
		_ = o.copyLines(ctx, id, true)
	}
}

// finish copies the rest, once the container has ended.
func (o *output) finish(ctx context.Context, id string) {
	switch record := o.task.snapshot().record; {
	case record.Terminal:
	case record.Job:
		_, _, err := retryWhileAway(ctx, o.task, func() (struct{}, error) {
			return struct{}{}, o.copyExactly(ctx, id, false)
		})
		if err != nil && o.task.driverCtx.Err() == nil {
			o.log.NoteMissing("cannot get all of its output from the container engine: "+err.Error(), time.Now())
		}
	default:
		ctx, cancel := context.WithTimeout(ctx, o.task.config.engineTimeout)
		defer cancel()
		if err := o.copyLines(ctx, id, false); err != nil && o.task.driverCtx.Err() == nil {
			o.notice("the last of the output may be missing: " + err.Error())
		}
	}
}

// copyLines finds its place by the times of lines, since the engine rotates the log of a service.
func (o *output) copyLines(ctx context.Context, id string, follow bool) error {
	o.copied.BeginStream()
	since := time.Unix(0, max(o.copied.Last(stdout), o.copied.Last(stderr))).Add(-skew)
	return o.task.engine.Logs(ctx, id, since, follow, func(isStderr bool, at time.Time, text []byte) {
		source := stdout
		if isStderr {
			source = stderr
		}
		if isNew := o.copied.Advance(source, at.UnixNano()); isNew {
			o.log.Write(ctx, source.Stream, text, at)
		}
	})
}

func (o *output) notice(text string) { o.log.Notice(text, time.Now()) }

// close ends the task's output, and adds what is kept of it to the task's end.
func (o *output) close(end *result) {
	o.log.Close(time.Now())
	status := &messages.TaskStatus{State: end.State, Reason: end.Reason, Result: end.Details}
	o.log.Conclude(status)
	end.State, end.Reason, end.Details = status.State, status.Reason, status.Result
	if end.State == messages.TaskState_TASK_STATE_FAILED {
		o.log.NoteCrash()
	}
}
