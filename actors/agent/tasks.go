// Package agent makes a node run its assignments.
//
// A task is in the journal before it is started, and stays there until a server has stored its end.
// With a driver that never starts a task twice, that lets the agent die at any point and come back:
// it adopts what runs, reports what has ended, and starts nothing that a server has not confirmed.
//
// The package serves Troupe's own actors. Programs use the supervisor package and the drivers beneath this one.
package agent

import (
	"context"
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
)

const driverTimeout = 30 * time.Second

// Config describes the actor that runs a node's tasks.
type Config struct {
	Node string
	// Address is where other machines reach the node, if that is known.
	Address string
	Journal registrar.Client
	Driver  driver.Driver
	Link    *actor.PID
	// Forwarder may be nil. Routes is the actor that NewRoutes returns.
	Forwarder driver.Forwarder
	Routes    *actor.PID
	// Local starts tasks in the directory that their spec was applied from.
	Local bool
	// GPUs are the machine's names for the node's cards, by index. Nil is all of them, in their own order.
	GPUs []string
	// Resources is what the node offers.
	Resources *messages.Resources
	// Ports may be nil, and every port is then taken to be free.
	Ports PortProber
}

// New returns the parent of the runners. It sends its parent a Failure if the driver cannot be opened.
func New(config Config) kit.Actor { return &tasks{Config: config} }

type tasks struct {
	Config
	// early holds what arrived before the driver was open, and is nil from then on.
	early []func()
	// version is the highest acted on. synced is set while there is a link that has sent everything.
	version uint64
	synced  bool

	records btree.Map[uint64, *record]
	// kept holds the ended tasks whose output the driver has.
	kept btree.Map[uint64, *messages.TaskRef]
	// strays counts the tasks that may still run although no server wants them, and usage is what
	// they and the others hold. recheck is set when a task that waits for them may be able to start.
	strays  int
	usage   *usage
	recheck bool
	// toldStrays is set if the present link has been told that there are some.
	toldStrays bool

	interrupt *interrupt
	outbox    []*messages.TaskStatus
	ledger    ledger
	lease     lease
	chorus    chorus
	twin      twinCheck
	// portClashes counts the tasks in a row that found a chosen port in use.
	portClashes int
}

type interrupt struct {
	reason  string
	waiting []*actor.PID
}

func (t *tasks) Start(c *kit.Context) {
	t.early = []func(){}
	c.Send(t.Link, &plumbing.Disconnect{Reason: "the agent needs all its assignments again"})
	open := t.Driver.Open
	kit.Go(c, "open", driverTimeout, func(ctx context.Context) ([]driver.Known, error) { return open(ctx) }, func(known []driver.Known, err error) {
		if err != nil {
			c.Send(c.Parent(), messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT, "cannot open the driver: %v", err))
			c.Fail(fmt.Errorf("open the driver: %w", err))
		}
		t.recover(c, known)
		early := t.early
		t.early = nil
		for _, handle := range early {
			handle()
		}
	})
}

func (t *tasks) Receive(c *kit.Context, message proto.Message) {
	if sender := c.Sender(); t.early != nil {
		t.early = append(t.early, func() { t.handle(c, sender, message) })
	} else {
		t.handle(c, sender, message)
	}
}

func (t *tasks) handle(c *kit.Context, sender *actor.PID, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Welcome:
		t.twin.welcomed(c.Now(), message)
		if t.interrupt != nil {
			// The link may have restarted since it was told.
			c.Send(t.Link, &plumbing.Interrupt{})
		}
	case *plumbing.Assignments:
		if !t.staysAway(c) {
			t.converge(c, message)
		}
	case *plumbing.Disconnect:
		t.synced = false
		t.advanceAll(c)
	case *plumbing.Lease:
		t.renew(c, message)
	case *messages.TaskStatus:
		if r, ok := t.records.Get(message.Task.Id); ok && message.Restarts == r.restarts {
			t.observe(c, r, message)
		}
	case *messages.TaskRef:
		// A runner has started, and asks what is wanted.
		if r, ok := t.records.Get(message.Id); ok {
			r.told = nil
			t.advance(c, r)
		}
	case *plumbing.Interrupt:
		if t.interrupt == nil {
			t.interrupt = &interrupt{reason: message.Reason}
		}
		t.interrupt.waiting = append(t.interrupt.waiting, sender)
		c.Send(t.Link, message)
		t.advanceAll(c)
	}
	t.flush(c)
}

func (t *tasks) recover(c *kit.Context, known []driver.Known) {
	journal := t.Journal.Snapshot()
	t.version = journal.Identity().GetVersion()
	t.twin.welcomed(c.Now(), nil)
	for run := range journal.Runs() {
		t.records.Set(run.Task.Id, &record{
			task: run.Task, revision: journal.Revision(run.Task.Service, run.Task.Revision),
			phase: journaled, filed: run.Task.Revision, instance: run.Instance, status: run.Result, restarts: run.Restarts,
			filedVolumes: len(run.Task.Volumes),
		})
	}
	for _, k := range known {
		r, ok := t.records.Get(k.Task.Id)
		switch {
		case ok:
			r.held = k.Held
		case k.Held:
			task := &messages.Task{Service: k.Task.Service, Slot: k.Task.Slot, Id: k.Task.Id}
			t.records.Set(task.Id, &record{task: task, phase: journaled, held: true})
		default:
			t.kept.Set(k.Task.Id, k.Task)
		}
	}
	t.advanceAll(c)
}

func (t *tasks) converge(c *kit.Context, assignments *plumbing.Assignments) {
	complete := assignments.From == 0
	if assignments.To < t.version || !complete && (!t.synced || assignments.From != t.version) {
		t.synced = false
		c.Send(t.Link, &plumbing.Disconnect{
			Reason: fmt.Sprintf("assignments from version %d to %d do not follow version %d", assignments.From, assignments.To, t.version),
		})
		return
	}
	t.version, t.synced = assignments.To, true

	touched := t.assign(assignments)
	gone := assignments.Pruned
	if complete {
		gone, t.toldStrays = t.absentFrom(assignments), false
		// A lease that was running down while there was no link is renewed at once.
		t.lease.timer.Cancel()
	}
	for _, ref := range assignments.Ended {
		touched = append(touched, t.dismiss(ref, false))
	}
	for _, ref := range gone {
		touched = append(touched, t.dismiss(ref, true))
	}
	if complete {
		t.beginTwinCheck(c)
	}
	for _, r := range touched {
		if r == nil {
			continue
		}
		if !r.dismissed && (r.misjudged() || complete && (r.lacksVolumes() || r.status.GetState() > r.task.State || r.status.GetRestarts() > r.task.Restarts)) {
			t.outbox = append(t.outbox, r.status)
		}
		t.advance(c, r)
	}
}

func (t *tasks) assign(assignments *plumbing.Assignments) []*record {
	type revisionKey struct {
		service uint64
		number  uint32
	}
	revisions := make(map[revisionKey]*messages.Revision, len(assignments.Revisions))
	for _, revision := range assignments.Revisions {
		revisions[revisionKey{revision.Service, revision.Number}] = revision
	}

	touched := make([]*record, 0, len(assignments.Tasks))
	for _, task := range assignments.Tasks {
		r, ok := t.records.Get(task.Id)
		if !ok {
			r = &record{restarts: task.Restarts}
			if task.State > messages.TaskState_TASK_STATE_ASSIGNED {
				// It has started, by a journal that is gone. It may be adopted, but not started again.
				r.phase = journaled
				// Or a twin has had the node since this agent's last link.
				t.twin.begun = false
			}
			t.records.Set(task.Id, r)
		}
		if assignments.From == 0 {
			t.readmit(r)
			r.toldWait = task.Reason
		}
		r.task, r.revision, r.confirmed = task, revisions[revisionKey{task.Service, task.Revision}], true
		r.secrets = secretsOf(r.revision, assignments)
		touched = append(touched, r)
	}
	return touched
}

// absentFrom lists the tasks of which this node has some trace, and the server has none.
func (t *tasks) absentFrom(all *plumbing.Assignments) []*messages.TaskRef {
	present := make(map[uint64]bool, len(all.Tasks)+len(all.Ended))
	for _, task := range all.Tasks {
		present[task.Id] = true
	}
	for _, ref := range all.Ended {
		present[ref.Id] = true
	}
	var absent []*messages.TaskRef
	for _, r := range t.records.Values() {
		if !present[r.task.Id] {
			absent = append(absent, r.task.Ref())
		}
	}
	for _, ref := range t.kept.Values() {
		if !present[ref.Id] {
			absent = append(absent, ref)
		}
	}
	return absent
}

// flush runs after every message. It reports at once to a link that is idle, and gathers what the
// messages already in the mailbox add.
func (t *tasks) flush(c *kit.Context) {
	if t.ledger.flushing {
		return
	}
	t.ledger.flushing = true
	c.Post("flush", func() {
		t.ledger.flushing = false
		if t.recheck {
			t.recheck = false
			t.advanceAll(c)
		}
		t.callChorus(c)
		t.sendStatuses(c)
		t.tellOfStrays(c)
		t.writeJournal(c)
		t.answerInterrupt(c)
	})
}

// sendStatuses cuts the outbox into frames of a few MiB at most, however many tasks the node has.
func (t *tasks) sendStatuses(c *kit.Context) {
	const frameBytes, bytesBesideReason = 2 << 20, 128
	first, size := 0, 0
	for i, status := range t.outbox {
		size += len(status.Reason) + bytesBesideReason*(1+len(status.ImageVolumes))
		if size >= frameBytes || i == len(t.outbox)-1 {
			statuses := &plumbing.Statuses{Statuses: t.outbox[first : i+1]}
			c.Send(t.Link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Statuses{Statuses: statuses}})
			first, size = i+1, 0
		}
	}
	t.outbox = nil
}

func (t *tasks) answerInterrupt(c *kit.Context) {
	if t.interrupt == nil || len(t.interrupt.waiting) == 0 || !t.ledger.idle() {
		return
	}
	for _, r := range t.records.Values() {
		if r.mayRun() && r.unsure == nil {
			return
		}
	}
	for _, waiting := range t.interrupt.waiting {
		c.Send(waiting, &plumbing.Interrupt{Reason: t.interrupt.reason})
	}
	t.interrupt.waiting = nil
}
