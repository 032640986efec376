package agent

import (
	"cmp"
	"strconv"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// phase is how far a task has got in the journal.
type phase int

const (
	unwritten phase = iota
	writing
	journaled
	retiring
)

// record is what the agent knows of one task.
type record struct {
	task     *messages.Task
	revision *messages.Revision
	phase    phase
	instance string
	secrets  map[string][]byte
	// filed is the number of the revision that the journal has, or is being given.
	filed uint32
	// filedVolumes counts the task's volumes in the journal, and asking repeats its request for more.
	filedVolumes int
	asking       *kit.Pending
	// held is set if the driver had the task when the agent started, and entered if it was journaled since.
	held, entered bool
	// confirmed is set once a server has assigned the task to this incarnation, dismissed once a
	// server has it as ended or does not have it, and pruned if its output is to go as well.
	confirmed, dismissed, pruned bool

	runner *actor.PID
	cue    cue
	told   *plumbing.Assign
	status *messages.TaskStatus
	// toldWait is the reason that a server has for why the task has yet to start.
	toldWait string
	ports    portCheck
	// unsure is the driver's word that the task is lost, while that is held back.
	unsure *messages.TaskStatus
	// leaseEnd is when a lease ends under which a twin of this agent may be running the task. pause waits for it.
	leaseEnd time.Time
	pause    *kit.Pending

	// These are for restarts in place.
	sawRunning       bool
	restarts, streak uint32
	revival          *kit.Pending
}

func (r *record) ended() bool { return r.status.GetState().Ended() }

func (r *record) mayRun() bool { return r.phase != unwritten && !r.ended() }

func (r *record) stray() bool { return r.dismissed && r.mayRun() }

// dismiss takes in that a server has no more use for a task. It returns the task's record, if any.
func (t *tasks) dismiss(ref *messages.TaskRef, pruned bool) *record {
	r, ok := t.records.Get(ref.Id)
	if !ok {
		if _, kept := t.kept.Get(ref.Id); kept && pruned {
			t.kept.Delete(ref.Id)
			t.ledger.prune = append(t.ledger.prune, ref)
		}
		return nil
	}
	r.pruned = r.pruned || pruned
	if !r.dismissed {
		r.dismissed = true
		if r.stray() {
			t.strays++
			t.usageChanged()
		}
	}
	return r
}

// readmit takes in that a server has a task as live, even if one had it as ended: the task has been reinstated,
// or the cluster restored. If the task has been told to stop, it still does, and that is reported.
func (t *tasks) readmit(r *record) {
	if r.stray() {
		t.strays--
		t.usageChanged()
	}
	r.dismissed, r.pruned = false, false
}

func (t *tasks) advanceAll(c *kit.Context) {
	for _, r := range t.records.Values() {
		t.advance(c, r)
	}
}

// advance takes the next step with a task, if there is one to take.
func (t *tasks) advance(c *kit.Context, r *record) {
	t.offer(c, r)
	stop := r.dismissed || r.task.Desired == messages.DesiredState_DESIRED_STATE_STOP
	wanted := r.task.Desired == messages.DesiredState_DESIRED_STATE_RUN
	start := wanted && r.confirmed && !stop && !r.lacksSecrets() && t.interrupt == nil
	if r.leased() && !r.ended() && !r.dismissed {
		t.keepLease(c)
		start = start && t.holdsLease(c)
	}
	// An interrupted agent gives up the tasks that it was to start, so that other nodes get them.
	handBack := wanted && t.interrupt != nil
	_, leases := t.Driver.(driver.Leaser)
	switch {
	case r.phase == unwritten && r.dismissed:
		t.records.Delete(r.task.Id)
	case r.phase == writing || r.phase == retiring:
	case r.ended():
		if r.dismissed {
			t.retire(r)
		}
		t.considerRevival(c, r)
	case r.unsure != nil:
		t.reportUnsure(c, r)
	case r.phase == unwritten && (stop || handBack):
		if r.confirmed && !t.twin.checking() && t.leaseInTheWay(c, r) == "" {
			t.observe(c, r, neverStarted(r.task.Ref(), 0))
		}
	case r.phase == unwritten && r.leased() && !leases:
		t.observe(c, r, &messages.TaskStatus{Task: r.task.Ref(), State: messages.TaskState_TASK_STATE_FAILED, Reason: "the node's driver cannot enforce a lease"})
	case r.phase == unwritten:
		if start && t.clearToStart(c, r) {
			r.entered = true
			t.enter(r)
		}
	case (r.filed != r.task.Revision || r.filedVolumes < len(r.task.Volumes)) && r.revision != nil && !stop && t.interrupt == nil:
		// A change in place is written first, or the next agent would put the old limits and timeout back.
		t.file(r)
	case start || stop || r.held || r.runner != nil || t.interrupt != nil:
		t.direct(c, r, start)
	}
}

func neverStarted(task *messages.TaskRef, restarts uint32) *messages.TaskStatus {
	return &messages.TaskStatus{
		Task: task, State: messages.TaskState_TASK_STATE_STOPPED, Reason: "it never started", Restarts: restarts,
	}
}

// clearToStart reports whether nothing on the node is in the way of a task. If something is, the server is told what.
func (t *tasks) clearToStart(c *kit.Context, r *record) bool {
	if t.twin.checking() {
		return false
	}
	reason := cmp.Or(t.strayInTheWay(r), t.leaseInTheWay(c, r))
	if reason == "" {
		return t.portsAreFree(c, r)
	}
	if reason != r.toldWait {
		r.toldWait = reason
		t.outbox = append(t.outbox, &messages.TaskStatus{
			Task: r.task.Ref(), State: messages.TaskState_TASK_STATE_ASSIGNED, Reason: reason, Restarts: r.restarts,
		})
	}
	return false
}

// direct tells a task's runner what is wanted, if that is news.
func (t *tasks) direct(c *kit.Context, r *record, mayStart bool) {
	if t.inChorus(r, mayStart) {
		return
	}
	if r.runner == nil {
		config, ref, restarts := t.Config, r.task.Ref(), r.restarts
		contested := r.contestedCheckPort()
		name := "runner-" + strconv.FormatUint(ref.Id, 10)
		if restarts > 0 {
			// The last runner of this task may not have stopped yet.
			name += "-" + strconv.FormatUint(uint64(restarts), 10)
		}
		r.runner = c.Spawn(name, func() kit.Actor {
			return &runner{Config: config, ref: ref, restarts: restarts, rival: portRival{port: contested}}
		})
		return
	}
	assign := &plumbing.Assign{Task: r.task, Revision: r.revision}
	if mayStart {
		assign.Instance, assign.Secrets = r.instance, r.secrets
	} else if !t.ofPresentInstance(r) {
		// An earlier instance can start nothing, and lets the driver tell whether the task has surely ended.
		assign.Instance = r.instance
	}
	if r.task.Desired != messages.DesiredState_DESIRED_STATE_STOP && (r.dismissed || t.interrupt != nil) {
		assign.Task = r.task.Edit()
		assign.Task.Desired, assign.Task.Reason = messages.DesiredState_DESIRED_STATE_STOP, "it is no longer assigned to this node"
		if !r.dismissed {
			assign.Task.Reason = cmp.Or(t.interrupt.reason, "its agent was interrupted")
			assign.Interrupted = true
		}
	}
	if told := r.told.GetTask(); told == nil || told.Desired != assign.Task.Desired || told.Revision != assign.Task.Revision ||
		len(told.Volumes) < len(assign.Task.Volumes) || len(r.told.Secrets) < len(assign.Secrets) {
		r.told = assign
		c.Send(r.runner, assign)
	}
}

func (t *tasks) observe(c *kit.Context, r *record, status *messages.TaskStatus) {
	// A task that is starting says how that is going, and one that runs how healthy it is.
	progress := status.State == r.status.GetState() &&
		(status.State == messages.TaskState_TASK_STATE_STARTING || status.Health != messages.Health_HEALTH_UNSPECIFIED)
	if r.ended() || r.unsure != nil || status.State <= r.status.GetState() && !progress {
		return
	}
	if status.State == messages.TaskState_TASK_STATE_LOST && status.StartedAt == 0 && r.entered && r.status == nil && r.instance == t.Driver.Instance() {
		// The driver that was to start it has never heard of it: it was called off on its way there.
		status = neverStarted(status.Task, status.Restarts)
	}
	if r.isUnsure(status) {
		r.unsure = status
		if r.sawRunning || r.entered {
			r.leaseEnd = t.lease.until
		}
		t.reportUnsure(c, r)
	} else {
		t.accept(c, r, r.ports.explain(status))
	}
	t.continueTwinCheck(c, r)
}

// accept makes a status the task's, and reports it.
func (t *tasks) accept(c *kit.Context, r *record, status *messages.TaskStatus) {
	wasStray := r.stray()
	r.status, r.sawRunning = status, r.sawRunning || status.State == messages.TaskState_TASK_STATE_RUNNING
	t.markVolumesUsed(r)
	if !r.dismissed {
		t.outbox = append(t.outbox, status)
	}
	if !r.ended() {
		t.askForVolumes(c, r)
		t.offer(c, r)
		return
	}

	if r.runner != nil {
		c.StopChild(r.runner)
		r.runner = nil
	}
	if r.phase == journaled || r.phase == writing {
		t.ledger.results = append(t.ledger.results, r)
	}
	if t.strays > 0 {
		t.usageChanged()
	}
	if wasStray {
		t.strays--
	}
	t.advance(c, r)
}
