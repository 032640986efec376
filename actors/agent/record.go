package agent

import (
	"cmp"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	stateAssigned  = messages.TaskState_TASK_STATE_ASSIGNED
	stateStarting  = messages.TaskState_TASK_STATE_STARTING
	stateRunning   = messages.TaskState_TASK_STATE_RUNNING
	stateSucceeded = messages.TaskState_TASK_STATE_SUCCEEDED
	stateFailed    = messages.TaskState_TASK_STATE_FAILED
	stateStopped   = messages.TaskState_TASK_STATE_STOPPED
	stateLost      = messages.TaskState_TASK_STATE_LOST

	desiredRun  = messages.DesiredState_DESIRED_STATE_RUN
	desiredStop = messages.DesiredState_DESIRED_STATE_STOP
)

// phase is how far a task has got in the journal.
type phase uint8

const (
	unwritten phase = iota
	writing
	journaled
	deleting
)

// record is what the agent knows of one task.
type record struct {
	// These are from a server. The revision is nil for a task that only the driver knew of. Secrets are kept in memory
	// alone, so an agent that has restarted adopts the tasks that need them, but starts none until it reaches a server.
	task     *messages.Task
	revision *messages.Revision
	secrets  map[string][]byte
	// confirmed is set once a server has assigned the task to this run of the actor. unassigned is set once a server
	// has it as ended or does not have it, and pruned if its output is to be deleted as well.
	confirmed, unassigned, pruned bool

	// These say what the journal has, or is being given. Only that instance of the driver may start the task.
	phase             phase
	journaledRevision uint32
	journaledVolumes  int
	driverInstance    string
	// adopted is set if the driver had the task when this actor started, and startedHere if it was journaled since.
	adopted, startedHere bool

	// sent is the last instruction for the driver, which went through the runner or in a batch.
	sent                 *plumbing.Assign
	runner               *actor.PID
	inBatch, batchFailed bool

	// status is the latest that was accepted. reportedWait is the reason that a server has for why it has not started.
	status       *messages.TaskStatus
	sawRunning   bool
	reportedWait string
	// heldLoss is the driver's report that the task is lost, while that is held back for fear of a duplicate agent.
	// leaseEnd is the end of a lease under which such an agent may be running it, and leaseWait waits for that.
	heldLoss  *messages.TaskStatus
	leaseEnd  time.Time
	leaseWait *kit.Pending

	laneSeat
	ports         portCheck
	volumeRequest *kit.Pending
	// These count the restarts in place, and those of them since it last ran steadily.
	restarts, restartsInARow uint32
	restart                  *kit.Pending
}

func (r *record) template() *messages.TaskTemplate { return r.revision.GetSpec().GetTemplate() }

func (r *record) ended() bool { return r.status.GetState().Ended() }

// live reports whether the driver has said that the task is starting or running.
func (r *record) live() bool { return r.status != nil && !r.ended() }

func (r *record) mayRun() bool { return r.phase != unwritten && !r.ended() }

func (r *record) lacksSecrets() bool { return r.secrets == nil && len(r.template().SecretNames()) > 0 }

// aheadOfServer reports whether the task's status has something that the server has not stored.
func (r *record) aheadOfServer() bool {
	unchecked := r.live() && r.template().GetHealth() == nil && r.task.Desired == desiredRun
	return r.awaitsImageVolumes() || r.status.GetState() > r.task.State || r.status.GetRestarts() > r.task.Restarts ||
		unchecked && r.status.Reason != r.task.Reason
}

// changedInPlace reports whether the task has another revision, or more volumes, than the journal has.
func (r *record) changedInPlace() bool {
	return r.revision != nil && (r.journaledRevision != r.task.Revision || r.journaledVolumes < len(r.task.Volumes))
}

func (r *record) newStatus(state messages.TaskState, reason string) *messages.TaskStatus {
	return &messages.TaskStatus{Task: r.task.Ref(), State: state, Reason: reason}
}

func (t *tasks) advanceAll(c *kit.Context) {
	for _, r := range t.records.Values() {
		t.advance(c, r)
	}
}

// resume advances a task after a wait, unless its record has been deleted meanwhile.
func (t *tasks) resume(c *kit.Context, r *record) {
	if t.has(r) {
		t.advance(c, r)
		t.flush(c)
	}
}

func (t *tasks) has(r *record) bool {
	current, _ := t.records.Get(r.task.Id)
	return current == r
}

// advance takes the next step with a task, if there is one to take. It may be called at any time.
func (t *tasks) advance(c *kit.Context, r *record) {
	t.updateForwarder(c, r)
	interrupted := t.interrupt != nil
	stop := r.unassigned || r.task.Desired == desiredStop
	start := r.task.Desired == desiredRun && r.confirmed && !stop && !interrupted && !r.lacksSecrets()
	if r.needsLease() {
		t.requestLease(c)
		start = start && t.holdsLease(c)
	}
	switch {
	case r.phase == unwritten && r.unassigned:
		t.records.Delete(r.task.Id)
	case r.phase == writing || r.phase == deleting:
		// The end of the write advances it.
	case r.ended():
		if r.unassigned {
			t.writes.delete(r)
		}
		t.considerRestart(c, r)
	case r.heldLoss != nil:
		t.reportLoss(c, r)
	case r.awaitsTurn() && (r.withdrawn || stop || interrupted):
		t.giveBack(c, r)
	case r.phase == unwritten:
		t.advanceUnwritten(c, r, start)
	case r.changedInPlace() && !stop && !interrupted:
		// The change is written first, or the next agent would put the old limits and timeout back.
		t.writes.put(r)
	case r.awaitsTurn():
		// Its lane advances it.
	case start || stop || interrupted || r.adopted || r.runner != nil:
		t.instruct(c, r, start && !r.mayOnlyAdopt)
	}
}

// advanceUnwritten is for a task that is not in the journal, and so has surely not been started here.
func (t *tasks) advanceUnwritten(c *kit.Context, r *record, mayStart bool) {
	_, enforcesLeases := t.Driver.(driver.Leaser)
	switch {
	// An interrupted agent gives up the tasks that it was to start, so that other nodes get them.
	case r.task.Desired == desiredStop || r.task.Desired == desiredRun && t.interrupt != nil:
		waits := !r.confirmed || t.duplicate.checking() || t.awaitEarlierLease(c, r) != ""
		if !waits {
			t.observe(c, r, r.newStatus(stateStopped, neverStarted))
		}
	case r.leased() && !enforcesLeases:
		t.observe(c, r, r.newStatus(stateFailed, "the node's driver cannot enforce a lease"))
	case mayStart && !t.duplicate.checking():
		cleared := t.clearToStart(c, r)
		if cleared {
			r.startedHere = true
			t.journalStart(r)
		}
	}
}

const neverStarted = "it never started"

// clearToStart reports whether nothing on the node is in the way of a task. If something is, the server is told what,
// and the task is advanced again once that may have changed.
func (t *tasks) clearToStart(c *kit.Context, r *record) bool {
	reason := cmp.Or(t.unwantedInTheWay(r), t.awaitEarlierLease(c, r))
	if reason == "" {
		return t.checkPorts(c, r)
	}
	if reason != r.reportedWait {
		r.reportedWait = reason
		status := r.newStatus(stateAssigned, reason)
		status.Restarts = r.restarts
		t.unreported = append(t.unreported, status)
	}
	return false
}

// instruct passes what is wanted of a journaled task on to the driver, if that has changed. It does so through the
// task's runner, except that the first instruction for a simple actor goes in a batch.
func (t *tasks) instruct(c *kit.Context, r *record, mayStart bool) {
	if r.inBatch {
		// The end of the batch advances it.
		return
	}
	assign := t.instructionFor(r, mayStart)
	switch {
	case !supersedes(assign, r.sent):
	case r.runner != nil:
		r.sent = assign
		c.Send(r.runner, assign)
	case mayStart && r.startsInBatch():
		t.batch.add(r, assign)
	default:
		// It asks for its instruction once it has started.
		r.runner = spawnRunner(c, t.Config, r)
	}
}

func (t *tasks) instructionFor(r *record, mayStart bool) *plumbing.Assign {
	assign := &plumbing.Assign{Task: r.task, Revision: r.revision}
	if mayStart {
		assign.Instance = r.driverInstance
		assign.Secrets = r.secrets
		assign.Seats = r.seatLimit
	} else if !t.ofPresentInstance(r) {
		// An earlier instance can start nothing, and lets the driver tell whether the task has surely ended.
		assign.Instance = r.driverInstance
	}
	if r.task.Desired != desiredStop && (r.unassigned || t.interrupt != nil) {
		assign.Task = r.task.ShallowCopy()
		assign.Task.Desired = desiredStop
		assign.Task.Reason = "it is no longer assigned to this node"
		if !r.unassigned {
			assign.Task.Reason = cmp.Or(t.interrupt.Reason, "its agent was interrupted")
			assign.Interrupted = true
		}
	}
	return assign
}

// supersedes reports whether an instruction says anything new. The one that was sent may be nil.
func supersedes(next, sent *plumbing.Assign) bool {
	return sent == nil || sent.Task.Desired != next.Task.Desired || sent.Task.Revision != next.Task.Revision ||
		len(sent.Task.Volumes) < len(next.Task.Volumes) || len(sent.Secrets) < len(next.Secrets)
}

// observe handles a status from the driver, or one that the agent has decided itself.
func (t *tasks) observe(c *kit.Context, r *record, status *messages.TaskStatus) {
	// A state is repeated by a task that says how its start is going, how healthy it is, or what its end waits for.
	hasNews := status.State == stateStarting || status.Health != noVerdict || status.Reason != "" ||
		r.template().GetHealth() == nil && status.Reason != r.status.GetReason()
	progress := status.State == r.status.GetState() && hasNews
	if r.ended() || r.heldLoss != nil || status.State <= r.status.GetState() && !progress {
		return
	}
	unknownToDriver := status.State == stateLost && status.StartedAt == 0
	if unknownToDriver && r.startedHere && r.status == nil && r.driverInstance == t.Driver.Instance() {
		// The driver that was to start it has never heard of it, so it was called off on its way there.
		status = r.newStatus(stateStopped, neverStarted)
		status.Restarts = r.restarts
		if r.returns > 0 {
			status.Reason = plumbing.ReasonGivenBack
		}
	}
	if r.mayRunElsewhere(status) {
		r.heldLoss = status
		if r.sawRunning || r.startedHere {
			r.leaseEnd = t.lease.until
		}
		t.reportLoss(c, r)
	} else {
		t.accept(c, r, r.ports.explain(status))
	}
	t.continueDuplicateCheck(c, r)
}

// accept makes a status the task's, and reports it.
func (t *tasks) accept(c *kit.Context, r *record, status *messages.TaskStatus) {
	wasUnwanted := r.unwanted()
	before := r.status
	r.status = status
	r.sawRunning = r.sawRunning || status.State == stateRunning
	t.markVolumesUsed(r)
	switch {
	case r.unassigned:
	case r.lane != nil:
		t.reportFromLane(before, status)
	default:
		t.unreported = append(t.unreported, status)
	}
	if !r.ended() {
		t.requestVolumes(c, r)
		t.updateForwarder(c, r)
		return
	}

	if r.lane != nil {
		r.lane.noteEnd(r)
	}
	if r.runner != nil {
		c.StopChild(r.runner)
		r.runner = nil
	}
	if r.phase == journaled || r.phase == writing {
		t.writes.updated = append(t.writes.updated, r)
	}
	if t.unwanted.count > 0 {
		t.usageChanged()
	}
	if wasUnwanted {
		t.unwanted.count--
	}
	t.advance(c, r)
}

// updateForwarder says whether a task is ready for connections. This agent knows that first, and knows it without a
// server, so its word stands whatever the routes of other nodes say.
func (t *tasks) updateForwarder(c *kit.Context, r *record) {
	if len(r.task.Ports) == 0 {
		return
	}
	switch {
	case t.Forwarder == nil:
	case r.live():
		t.Forwarder.SetReady(r.task, r.healthy() && !r.unassigned)
	default:
		t.Forwarder.Forget(r.task.Id)
	}
	// A task that the agent stopped gets no traffic until a server has stored its end, or it is started again.
	if !r.live() && (r.unassigned || r.status == nil) {
		c.Send(t.Routes, &plumbing.ForgetDeregistration{Task: r.task.Id})
	}
}
