package chaos

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/delivery"
	"github.com/troupe/troupe/internal/sim"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/audit"
)

const (
	// maxFollowers bounds the jobs whose output one seed follows.
	maxFollowers = 8
	// callTime is how long a command waits for one answer.
	callTime = 20 * time.Second
)

// follower is a user who follows one iteration of a job, and repeats the command whenever it has ended or been killed.
type follower struct {
	*cluster
	name    string
	order   delivery.Order
	reading audit.Reading
	// list is set if each command is given the items in another order.
	list *delivery.List
	// position is as it was last committed. open says that the last piece of the reading has not ended.
	position []byte
	open     bool
	// toFile says that the output goes where it can be taken back.
	toFile  bool
	command *command
}

// favourStreaming gives many jobs a single attempt, since only a last attempt is printed while it runs.
func (c *cluster) favourStreaming(spec *messages.ServiceSpec) {
	if c.workload.output && spec.IsJob() && c.oneIn(2) {
		spec.Restart.MaxAttempts = new(uint32(1))
	}
}

// followJobs starts users who follow the jobs that they find.
func (c *cluster) followJobs() {
	c.every(time.Second, func() {
		if len(c.followers) == maxFollowers {
			return
		}
		c.send("look for jobs", &messages.ListServicesRequest{}, func(reply message) {
			listed, _ := reply.(*messages.ListServicesResponse)
			for _, status := range listed.GetServices() {
				c.follow(status)
			}
		})
	})
}

func (c *cluster) follow(job *messages.ServiceStatus) {
	followed := slices.ContainsFunc(c.followers, func(f *follower) bool {
		return f.reading.Job == job.Id && f.reading.Iteration == job.Iteration
	})
	isJob := job.Mode == messages.Mode_MODE_JOB || job.Mode == messages.Mode_MODE_GLOBAL_JOB
	if followed || !isJob || job.NextRun != nil || len(c.followers) == maxFollowers || c.injector.over {
		return
	}
	f := &follower{
		cluster: c, name: job.Name, order: oneOf(c, delivery.ByLine, delivery.ByTask, delivery.BySlot),
		position: []byte("{}"), toFile: c.oneIn(2),
	}
	f.reading = audit.Reading{
		Job: job.Id, Iteration: job.Iteration, ByLine: f.order == delivery.ByLine,
		InOrder: f.order == delivery.BySlot && job.Mode == messages.Mode_MODE_JOB,
	}
	if f.order == delivery.BySlot && job.Id%2 == 0 && job.Desired > 1 {
		f.list, f.reading.InOrder = &delivery.List{SlotLimit: job.Desired + job.ItemsRemoved}, false
		for item := range max(job.Desired, 10) {
			f.list.Items = append(f.list.Items, fmt.Sprint("item-", item))
		}
	}
	c.followers = append(c.followers, f)
	f.start(delivery.Options{Fresh: c.oneIn(2), Alone: job.Desired == 1}, delivery.Following)
	if c.oneIn(3) {
		c.every(4*time.Second, f.damageOutput)
	}
	c.every(oneOf(c, 2*time.Second, 30*time.Second), func() {
		if f.command.kill() {
			c.audit.Seen["readers killed"]++
		}
		c.soon(func() {
			if f.command.dead {
				f.start(delivery.Options{}, delivery.Following)
			}
		})
	})
}

// damageOutput has one node lose a part of what the job wrote there.
func (f *follower) damageOutput() {
	if m := anyNode(f.cluster); m != nil && m.node.drivers[0].LoseOutput(f.reading.Job) {
		f.note("fault: %s loses some output of %s", m.name, f.name)
		f.audit.OutputDamaged(f.reading.Job, m.name)
	}
}

// interruptStreaming cuts the power of some nodes, since few faults would otherwise strike a half-printed task.
func (f *follower) interruptStreaming() {
	for _, m := range f.nodes {
		if !m.node.left && f.oneIn(2) {
			reboot := fault{nodeReboot, func(*cluster) *machine { return m }, (*machine).reboot}
			f.world.Schedule(func() { f.inject(reboot) })
		}
	}
}

func (c *cluster) stopReading() {
	for _, f := range c.followers {
		f.command.kill()
	}
}

// finishReading has each user repeat the command on the cluster that has settled, where it must end.
func (c *cluster) finishReading() {
	for _, f := range c.followers {
		f.start(delivery.Options{}, delivery.Ending)
		if !c.until(2*delivery.Patience, func() bool { return f.command.dead }) {
			c.audit.Fail(audit.Convergence, "the output of %s does not end", f.name)
		}
	}
}

func (f *follower) start(options delivery.Options, phase delivery.Phase) {
	command := &command{follower: f, pieces: slices.Clone(f.reading.Pieces), open: f.open, flushed: f.open}
	f.command = command
	options.Iteration, options.Order = f.reading.Iteration, f.order
	if f.list != nil {
		f.list = &delivery.List{Items: slices.Clone(f.list.Items), SlotLimit: f.list.SlotLimit}
		slices.Reverse(f.list.Items)
		options.List = f.list
	}
	options.Phase = func() delivery.Phase { return phase }
	position := &delivery.Position{}
	if err := json.Unmarshal(f.position, position); err != nil {
		f.audit.Fail(audit.ProductError, "a position does not read back: %v", err)
	}
	f.note("reader: follows %s, in order %d, from %s", f.name, f.order, f.position)
	reader := delivery.NewReader(command, delivery.Job{ID: f.reading.Job, Name: f.name}, func(string) {})
	f.world.StartCoroutine(func() {
		outcome, err := delivery.New(reader, options, position, command).Run()
		if !command.dead && !errors.Is(err, context.Canceled) {
			command.dead = true
			f.ended(outcome, err, phase == delivery.Ending)
		}
	})
}

func (f *follower) ended(outcome delivery.Outcome, err error, healthy bool) {
	f.note("reader: %s ends with %+v, %v", f.name, outcome, err)
	if outcome.ListDiffers {
		f.audit.Seen["readings by an edited list"]++
	}
	for _, gap := range outcome.Gaps {
		f.audit.Seen["output missing"]++
		if healthy && !errors.Is(gap.Why, delivery.ErrDiffers) {
			f.audit.Missed(f.reading.Job, gap.Node, gap.Why)
		}
	}
	if err == nil && len(outcome.Gaps) == 0 && !outcome.Unfinished && !f.open {
		f.audit.Delivered(f.reading)
	}
	// What a later command adds comes after slots that this one has passed over.
	f.reading.InOrder = f.reading.InOrder && len(outcome.Gaps) == 0 && !outcome.Unfinished
}

// command is one run of a follower's command. It is the delivery's cluster, and its sink.
type command struct {
	*follower
	dead bool
	// wake is set while it waits. answered says that an answer has come since it last did.
	wake     func()
	answered bool
	// pieces and open are the follower's, with what has not been committed. flushed says that some of the standard
	// output of the open piece has been.
	pieces        []audit.Piece
	open, flushed bool
}

// kill reports whether the command was running.
func (c *command) kill() bool {
	running := !c.dead
	c.dead = true
	c.rouse()
	return running
}

func (c *command) rouse() {
	c.answered = true
	if wake := c.wake; wake != nil {
		c.wake = nil
		c.world.Schedule(wake)
	}
}

func (c *command) Wait() error {
	if !c.answered && !c.dead && !c.world.Await(func(wake func()) { c.wake = wake }) || c.dead {
		return context.Canceled
	}
	c.answered = false
	return nil
}

func (c *command) Start(request message, delay time.Duration) *delivery.Call {
	over := false
	call := &delivery.Call{Cancel: func() { over = true }}
	answer := func(reply message, err error) {
		if !over {
			over = true
			call.Answer(reply, err)
			c.rouse()
		}
	}
	if listing, ok := request.(*messages.ListResultsRequest); ok && listing.FromSlot == nil && listing.After < 1<<63 {
		c.reading.LastTask = c.audit.LastTask()
	}
	c.world.AfterFunc(delay+c.upTo(5*time.Millisecond), func() {
		if !over && !c.dead {
			c.call(request, answer)
		}
	})
	return call
}

func (c *command) call(request message, answer func(message, error)) {
	unavailable := messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "no server answered")
	m := oneOf(c.cluster, c.servers...)
	if m.process == nil {
		answer(nil, unavailable)
		return
	}
	stop := c.world.AfterFunc(callTime, func() { answer(nil, unavailable) })
	registry := c.system.ProcessRegistry
	sender, _ := registry.Add(sim.ReplyFunc(func(reply message) {
		stop()
		switch reply := reply.(type) {
		case *messages.Failure:
			answer(nil, reply)
		case *messages.ListResultsResponse, *messages.ListTasksResponse, *messages.ReadOutputResponse:
			answer(reply, nil)
		default:
			answer(nil, unavailable)
		}
	}), "reader"+registry.NextId())
	c.system.Root.RequestWithCustomSender(m.server.tree.Gateway(), request, sender)
}

// Logs has nothing, since only a task that never ran has output that is not kept.
func (*command) Logs(*messages.LogsRequest, func([]*messages.LogLine) error) error { return nil }

func (c *command) Now() time.Time { return c.world.Now() }

func (c *command) Begin(slot uint64, _ string) {
	if !c.open {
		c.pieces, c.open, c.flushed = append(c.pieces, audit.Piece{Slot: slot}), true, false
	}
}

func (c *command) Write(stream messages.LogStream, data []byte) {
	c.pieces[len(c.pieces)-1].Add(stream, string(data))
}

func (c *command) Retract() bool {
	switch {
	case !c.open:
	case c.flushed && !c.toFile:
		c.reading.Spoilt = true
		return false
	default:
		c.audit.Seen["pieces taken back"]++
		c.pieces[len(c.pieces)-1].Stdout = ""
	}
	return true
}

func (c *command) End() { c.open = false }

func (c *command) Commit(position *delivery.Position) (err error) {
	if c.dead {
		return context.Canceled
	}
	flushed := c.open && c.pieces[len(c.pieces)-1].Stdout != ""
	if flushed && !c.flushed {
		c.audit.Seen["tasks streamed"]++
		c.interruptStreaming()
	}
	c.flushed = flushed
	c.reading.Pieces, c.follower.open = slices.Clone(c.pieces), c.open
	c.position, err = json.Marshal(position)
	return err
}
