package agent

import (
	"cmp"
	"context"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const chorusSize = 256

// chorus starts plain actors a batch at a time, and without runners, which would cost more than they do.
// Each gets one when there is something to tell it. With one batch out at a time, however many tasks
// wait, the renewal of their lease is never far back in the mailbox.
type chorus struct {
	line []*record
	// batch is being gathered, or is with the driver.
	batch []entrance
}

type entrance struct {
	record *record
	launch driver.Launch
}

// cue is how far a task has got with the chorus.
type cue uint8

const (
	uncued cue = iota
	inLine
	called
	entering
	// solo is for a task whose batch could not reach the driver.
	solo
)

func (r *record) plainActor() bool {
	t := r.revision.GetSpec().GetTemplate()
	return t.GetActor() != nil && t.Timeout == nil && t.Health == nil && len(t.Ports)+len(t.SecretEnv) == 0 && r.restarts == 0
}

// inChorus reports whether a task needs no runner for now.
func (t *tasks) inChorus(r *record, mayStart bool) bool {
	switch {
	case r.runner != nil || r.cue == solo:
		return false
	case r.cue == inLine || r.cue == entering:
		return true
	case r.told != nil:
		return r.task.Desired == messages.DesiredState_DESIRED_STATE_RUN && !r.dismissed && t.interrupt == nil && r.task.Revision == r.told.Task.Revision
	case !mayStart || r.held || !r.plainActor():
		return false
	case r.cue == uncued:
		r.cue, t.chorus.line = inLine, append(t.chorus.line, r)
	default:
		r.cue, r.told = entering, &plumbing.Assign{Task: r.task, Revision: r.revision, Instance: r.instance, Secrets: r.secrets}
		t.chorus.batch = append(t.chorus.batch, entrance{r, launchOf(r.told, 0, t.Config)})
	}
	return true
}

// callChorus starts the next batch, of those that may still start.
func (t *tasks) callChorus(c *kit.Context) {
	ch := &t.chorus
	if len(ch.batch) > 0 {
		return
	}
	for ; len(ch.line) > 0 && len(ch.batch) < chorusSize; ch.line[0], ch.line = nil, ch.line[1:] {
		r := ch.line[0]
		r.cue = called
		t.advance(c, r)
		if r.cue == called {
			r.cue = uncued
		}
	}
	if len(ch.batch) == 0 {
		return
	}

	batch, run := ch.batch, t.Driver.Run
	report := func(status *messages.TaskStatus) { c.Post("status", func() { t.handle(c, nil, status) }) }
	c.Do("run", driverTimeout, func(ctx context.Context) error {
		for _, e := range batch {
			if err := run(ctx, e.launch, report); err != nil || ctx.Err() != nil {
				return cmp.Or(err, ctx.Err())
			}
		}
		return nil
	}, func(err error) {
		ch.batch = nil
		for _, e := range batch {
			e.record.cue = uncued
			if err != nil {
				e.record.cue = solo
			}
			if current, _ := t.records.Get(e.launch.Task.Id); current == e.record {
				t.advance(c, e.record)
			}
		}
		t.flush(c)
	})
}
