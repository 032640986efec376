package agent

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/seats"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
)

// driverTimeout bounds a call to a driver or to the forwarder.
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
	// Stager may be nil, and a task with inputs or outputs then fails.
	Stager driver.Stager
	// Local starts tasks in the directory that their spec was applied from.
	Local bool
	// GPUs are the machine's names for the node's cards, by index. Nil is all of them, in their own order.
	GPUs []string
	// Resources is what the node offers.
	Resources *messages.Resources
	// Ports may be nil, and every port is then taken to be free.
	Ports PortProber
}

// New returns the actor that runs a node's tasks. It sends its parent a Failure if the driver cannot be opened.
func New(config Config) kit.Actor {
	return &tasks{Config: config, lease: lease{requests: make(map[uint64]time.Time)}}
}

type tasks struct {
	Config
	// stashed holds the messages that arrive before the driver is open.
	stashed []func()
	opened  bool
	// version is that of the last assignments applied. synced is set while there is a link that has sent all of them.
	version uint64
	synced  bool

	records btree.Map[uint64, *record]
	// outputKept holds the tasks that have left the journal, and whose output the driver still has.
	outputKept btree.Map[uint64, *messages.TaskRef]
	// unreported holds the statuses for the next flush. If recheck is set, that flush first advances every task.
	unreported        []*messages.TaskStatus
	flushing, recheck bool
	// routine counts those of the statuses that may wait for others, and reportTimer ends their wait.
	routine     int
	reportTimer *kit.Pending
	lanes       []*lane

	// interrupt is the first request to stop every task, and interrupters are those that wait for its answer.
	interrupt    *plumbing.Interrupt
	interrupters []*actor.PID

	writes    journalWrites
	batch     batchStarter
	lease     lease
	unwanted  unwantedTasks
	duplicate duplicateCheck
	expiries  expiries
	// portClashes counts the tasks in a row that found a chosen port in use.
	portClashes int
}

func (t *tasks) Start(c *kit.Context) {
	c.Send(t.Link, &plumbing.Disconnect{Reason: "the agent needs all its assignments again"})
	kit.Go(c, "open", driverTimeout, t.Driver.Open, func(known []driver.Known, err error) {
		if err != nil {
			failure := messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT, "cannot open the driver: %v", err)
			c.Send(c.Parent(), failure)
			c.Fail(fmt.Errorf("open the driver: %w", err))
		}
		t.recover(c, known)
		t.opened = true
		for _, handle := range t.stashed {
			handle()
		}
		t.stashed = nil
	})
}

func (t *tasks) Receive(c *kit.Context, message proto.Message) {
	sender := c.Sender()
	if t.opened {
		t.handle(c, sender, message)
	} else {
		t.stashed = append(t.stashed, func() { t.handle(c, sender, message) })
	}
}

func (t *tasks) handle(c *kit.Context, sender *actor.PID, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Welcome:
		t.duplicate.noteWelcome(c.Now(), message)
		if t.interrupt != nil {
			// The link may have restarted since it was told.
			c.Send(t.Link, &plumbing.Interrupt{})
		}
	case *plumbing.Assignments:
		t.applyAssignments(c, message)
	case *plumbing.Disconnect:
		t.synced = false
		t.advanceAll(c)
	case *plumbing.Lease:
		t.renewLease(c, message)
	case *messages.TaskStatus:
		switch r, ok := t.records.Get(message.Task.Id); {
		case !ok || message.Restarts != r.restarts:
		case seats.IsReturned(message):
			t.takeBack(c, r)
		default:
			t.observe(c, r, message)
		}
	case *plumbing.RunnerStarted:
		if r, ok := t.records.Get(message.Task); ok {
			r.sent = nil
			t.advance(c, r)
		}
	case *plumbing.Interrupt:
		t.interrupt = cmp.Or(t.interrupt, message)
		t.interrupters = append(t.interrupters, sender)
		c.Send(t.Link, message)
		t.advanceAll(c)
	}
	t.flush(c)
}

// recover makes a record of each task that is in the journal, or that the driver holds.
func (t *tasks) recover(c *kit.Context, known []driver.Known) {
	journal := t.Journal.Snapshot()
	t.version = journal.Identity().GetVersion()
	t.duplicate.noteWelcome(c.Now(), nil)
	for entry := range journal.JournalEntries() {
		task := entry.Task
		t.records.Set(task.Id, &record{
			task: task, revision: journal.Revision(task.Service, task.Revision),
			phase: journaled, journaledRevision: task.Revision, journaledVolumes: len(task.Volumes),
			driverInstance: entry.Instance, status: entry.Result, restarts: entry.Restarts,
		})
	}
	for _, k := range known {
		r, ok := t.records.Get(k.Task.Id)
		switch {
		case ok:
			r.adopted = k.Held
		case k.Held:
			task := &messages.Task{Service: k.Task.Service, Slot: k.Task.Slot, Id: k.Task.Id}
			t.records.Set(task.Id, &record{task: task, phase: journaled, adopted: true})
		default:
			t.outputKept.Set(k.Task.Id, k.Task)
		}
	}
	t.joinLanes(c, t.records.Values())
	t.advanceAll(c)
}

func (t *tasks) applyAssignments(c *kit.Context, assignments *plumbing.Assignments) {
	from, to, complete := assignments.From, assignments.To, assignments.From == 0
	if c.Now().Before(t.duplicate.awayUntil) {
		t.stayAway(c)
		return
	}
	if to < t.version || !complete && (!t.synced || from != t.version) {
		t.synced = false
		reason := fmt.Sprintf("assignments from version %d to %d do not follow version %d", from, to, t.version)
		c.Send(t.Link, &plumbing.Disconnect{Reason: reason})
		return
	}
	t.version = to
	t.synced = true

	changed := t.assign(assignments)
	t.joinLanes(c, changed)
	pruned := assignments.Pruned
	if complete {
		pruned = t.absentFrom(assignments)
		t.unwanted.reported = false
		// A lease that was running down while there was no link is renewed at once.
		t.lease.timer.Cancel()
	}
	changed = append(changed, t.unassign(assignments.Ended, false)...)
	changed = append(changed, t.unassign(pruned, true)...)
	if complete {
		t.beginDuplicateCheck(c)
		t.reportStoredOutput(c)
	}
	for _, r := range changed {
		if !r.unassigned && (r.healthDiffers() || complete && r.aheadOfServer()) {
			t.unreported = append(t.unreported, r.status)
		}
		t.advance(c, r)
	}
	t.noteExpiries(c, assignments.Expired)
}

// assign makes or updates the record of each task that the assignments have as live, and returns those records.
func (t *tasks) assign(assignments *plumbing.Assignments) []*record {
	type revisionKey struct {
		service uint64
		number  uint32
	}
	revisions := make(map[revisionKey]*messages.Revision, len(assignments.Revisions))
	for _, revision := range assignments.Revisions {
		revisions[revisionKey{revision.Service, revision.Number}] = revision
	}

	records := make([]*record, 0, len(assignments.Tasks))
	for _, task := range assignments.Tasks {
		r, ok := t.records.Get(task.Id)
		if !ok {
			r = &record{restarts: task.Restarts}
			if task.State > stateAssigned {
				// It was started from a journal that is gone, or by a duplicate since this agent's last link. It may be
				// adopted, but not started again.
				r.phase = journaled
				t.duplicate.begun = false
			}
			t.records.Set(task.Id, r)
		}
		if assignments.From == 0 {
			// A task that a server had as ended may have been reinstated, or the cluster restored. If the task has been
			// told to stop, it still does, and that is reported.
			t.setUnassigned(r, false)
			r.pruned = false
			r.reportedWait = task.Reason
		}
		r.task = task
		r.revision = revisions[revisionKey{task.Service, task.Revision}]
		r.secrets = secretsOf(r.revision, assignments)
		r.confirmed = true
		records = append(records, r)
	}
	return records
}

// unassign notes that a server has no more use for tasks, and returns the records of those that have one. The output
// of pruned tasks is to be deleted as well.
func (t *tasks) unassign(refs []*messages.TaskRef, pruned bool) (records []*record) {
	for _, ref := range refs {
		if r, ok := t.records.Get(ref.Id); ok {
			r.pruned = r.pruned || pruned
			t.setUnassigned(r, true)
			records = append(records, r)
		} else if _, kept := t.outputKept.Get(ref.Id); kept && pruned {
			t.outputKept.Delete(ref.Id)
			t.writes.prune = append(t.writes.prune, ref)
		}
	}
	return records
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
	var known []*messages.TaskRef
	for _, r := range t.records.Scan {
		known = append(known, r.task.Ref())
	}
	known = append(known, t.outputKept.Values()...)
	return slices.DeleteFunc(known, func(ref *messages.TaskRef) bool { return present[ref.Id] })
}

// flush is called after every event. It does its work behind the messages that are already in the mailbox, so an idle
// agent reports at once, and a busy one in batches.
func (t *tasks) flush(c *kit.Context) {
	if t.flushing {
		return
	}
	t.flushing = true
	c.Post("flush", func() {
		t.flushing = false
		if t.recheck {
			t.recheck = false
			t.advanceAll(c)
		}
		t.advanceLanes(c)
		t.startBatch(c)
		t.reportNowOrSoon(c)
		t.reportUnwanted(c)
		t.writeJournal(c)
		t.answerInterrupt(c)
	})
}

// reportStatuses sends frames of a few MiB at most, however many tasks the node has.
func (t *tasks) reportStatuses(c *kit.Context) {
	const frameBytes, bytesBesideReason = 2 << 20, 128
	first, size := 0, 0
	for i, status := range t.unreported {
		size += len(status.Reason) + bytesBesideReason*(1+len(status.ImageVolumes))
		if size >= frameBytes || i == len(t.unreported)-1 {
			statuses := &plumbing.Statuses{Statuses: t.unreported[first : i+1]}
			c.Send(t.Link, &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Statuses{Statuses: statuses}})
			first, size = i+1, 0
		}
	}
	t.unreported, t.routine = nil, 0
	t.reportTimer.Cancel()
}

// answerInterrupt answers once no task runs, and their ends are in the journal.
func (t *tasks) answerInterrupt(c *kit.Context) {
	if len(t.interrupters) == 0 || t.writes.pending() || t.writes.busy > 0 {
		return
	}
	if t.anyRecord(func(r *record) bool { return r.mayRun() && r.heldLoss == nil }) {
		return
	}
	for _, interrupter := range t.interrupters {
		c.Send(interrupter, t.interrupt)
	}
	t.interrupters = nil
}

func (t *tasks) anyRecord(matches func(*record) bool) bool {
	return slices.ContainsFunc(t.records.Values(), matches)
}
