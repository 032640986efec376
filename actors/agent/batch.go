package agent

import (
	"cmp"
	"context"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const maxBatch = 256

// batchStarter starts simple hosted actors without a runner, which costs more than such a task does. Measured on
// 100,000 of them, that starts twice as many a second, in 40% less memory. A task gets its runner later, with the first
// change to its instruction.
//
// One batch is with the driver at a time. So however many tasks wait, the renewal of their lease is never far back in
// the mailbox.
type batchStarter struct {
	// current is being gathered, or if calling is set, is with the driver. queue has those that did not get into it.
	current, queue []*record
	calling        bool
}

// startsInBatch reports whether a task has yet to be started, and needs nothing that a runner does while it runs.
func (r *record) startsInBatch() bool {
	t := r.template()
	simple := t.GetActor() != nil && t.Timeout == nil && t.Health == nil && len(t.Ports)+len(t.SecretEnv) == 0
	return simple && r.sent == nil && r.restarts == 0 && !r.adopted && !r.batchFailed
}

func (b *batchStarter) add(r *record, assign *plumbing.Assign) {
	r.inBatch = true
	if b.calling || len(b.current) == maxBatch {
		b.queue = append(b.queue, r)
		return
	}
	r.sent = assign
	b.current = append(b.current, r)
}

// startBatch gives the driver the tasks that have been gathered.
func (t *tasks) startBatch(c *kit.Context) {
	b := &t.batch
	if b.calling || len(b.current) == 0 {
		return
	}
	b.calling = true
	launches, d := make([]driver.Launch, len(b.current)), t.Driver
	for i, r := range b.current {
		launches[i] = launchOf(r.sent, 0, t.Config)
	}
	report := func(status *messages.TaskStatus) { c.Post("status", func() { t.handle(c, nil, status) }) }
	c.Do("run", driverTimeout, func(ctx context.Context) error {
		for _, launch := range launches {
			if err := d.Run(ctx, launch, report); err != nil || ctx.Err() != nil {
				return cmp.Or(err, ctx.Err())
			}
		}
		return nil
	}, func(err error) { t.endBatch(c, err) })
}

// endBatch gathers the next batch from the queue, of the tasks that may still start. If the driver could not be
// reached, each task of the last one gets a runner, which tries again.
func (t *tasks) endBatch(c *kit.Context, err error) {
	b, ended := &t.batch, t.batch.current
	b.current = nil
	b.calling = false
	for _, r := range ended {
		r.inBatch = false
		if err != nil {
			r.batchFailed = true
			r.sent = nil
		}
		t.resume(c, r)
	}
	for len(b.queue) > 0 && len(b.current) < maxBatch {
		r := b.queue[0]
		b.queue[0], b.queue = nil, b.queue[1:]
		r.inBatch = false
		t.resume(c, r)
	}
}
