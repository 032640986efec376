package keeper

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/internal/usage"
	"github.com/troupe/troupe/messages"
)

// A task is queued while it has a launch, active until finishedAt is set, and ended once its status says so.
type task struct {
	key layout.Key
	// ofJob is set for a live task of a job, and hasOutputs if files are collected from its directory.
	ofJob, hasOutputs bool
	// status is the last that was published, or nil until the task starts. It is replaced, and never changed.
	status *messages.TaskStatus
	// young is set while it runs and the client has not been told.
	young bool
	// onStatus are called after the next status. While the task is live, done is a channel to close after the last.
	onStatus []func(urgent bool)
	done     chan struct{}

	// launch is set until the task leaves the queue.
	launch *wire.Launch
	// dequeuedAt is zero in the queue. Then it is host.Now, and no later than the start of any of its processes.
	dequeuedAt uint64

	// main is set once the main process has started. trees has all its process trees that are not gone.
	main  *procTree
	trees []*procTree
	// sandbox is set while it runs. limits are the latest that were asked for, which the sandbox may not have yet.
	sandbox *sandbox
	limits  messages.Limits
	// usage is set while it is live.
	usage *usage.Meter
	// lifecycle is set if it has hooks or sidecars, and cleanup if it has post_stop hooks.
	lifecycle *lifecycle
	cleanup   *wire.Cleanup
	// recovered is set for a task of the previous keeper, of which this one runs only the post_stop hooks.
	recovered *wire.Held

	// policy has the task's own signal and grace. stop is the first request to stop it, unless it had exited by then.
	policy stopRequest
	stop   *stopRequest
	// signalled is set once its main process and its execs have been told to stop.
	signalled bool
	leftovers leftovers
	// finishedAt is when it had nothing more to run. exit is from the process that gives it its exit code, if any does.
	finishedAt time.Time
	exit       *syscall.WaitStatus
	// ownExit is set if its result is that of a process which nobody had asked to stop.
	ownExit exitTime
}

// stopRequest says how to stop a task, and what state and reason to report for it.
type stopRequest struct {
	signal syscall.Signal
	grace  time.Duration
	state  messages.TaskState
	reason string
}

func stopOf(request *wire.Stop) *stopRequest {
	signal := cmp.Or(unix.SignalNum("SIG"+request.Signal), syscall.SIGTERM)
	s := &stopRequest{signal, time.Duration(request.GraceNanos), request.State, request.Reason}
	if !s.state.Ended() {
		s.state = messages.TaskState_TASK_STATE_STOPPED
	}
	return s
}

func policyOf(launch *wire.Launch) stopRequest {
	if policy := cmp.Or(launch.Policy, launch.Lifecycle.GetPolicy()); policy != nil {
		return *stopOf(policy)
	}
	return stopRequest{signal: syscall.SIGTERM, grace: 10 * time.Second}
}

func (t *task) ended() bool { return t.status.GetState().Ended() }

// active reports whether any of its processes may still run, or is about to.
func (t *task) active() bool { return t.finishedAt.IsZero() && !t.ended() }

// stopPolicy returns the signal and the grace with which the task's processes are stopped from now on.
func (t *task) stopPolicy() stopRequest { return *cmp.Or(t.stop, &t.policy) }

// ownStop returns a request to stop the task with its own signal and grace.
func (t *task) ownStop(state messages.TaskState, reason string) *stopRequest {
	return &stopRequest{t.policy.signal, t.policy.grace, state, reason}
}

// stop begins to stop a task, unless that has begun.
func (k *keeper) stop(t *task, s *stopRequest) {
	t.stopWaitingForRoom()
	if t.stop != nil || !t.active() {
		return
	}
	k.returnToClient(k.seats.TakeBehind(t))
	t.leftovers.interruption = cmp.Or(t.leftovers.interruption, s)
	switch {
	case t.launch != nil:
		k.endUnstarted(t, s.state, s.reason)
	case t.lifecycle != nil:
		t.stop = s
		close(t.lifecycle.stopping)
		if t.main != nil && t.main.exited() {
			k.checkEnding() // it ends the wait for leftovers
		}
	case t.main == nil:
		t.stop = s // startPlain sends the signal as soon as there is a process
	default:
		k.stopPlain(t, s)
	}
}

// killTask kills a task at once. If it was being stopped already, the reason of that request stands.
func (k *keeper) killTask(t *task, reason string) {
	k.stop(t, &stopRequest{syscall.SIGKILL, 0, messages.TaskState_TASK_STATE_STOPPED, reason})
	if !t.active() {
		return
	}
	if t.lifecycle != nil && !t.lifecycle.wasKilled() {
		close(t.lifecycle.killed)
	}
	for _, tree := range t.trees {
		k.killTree(tree)
	}
}

// stopPlain stops a task that has no hooks and no sidecars.
func (k *keeper) stopPlain(t *task, s *stopRequest) {
	t.stopWaitingForRoom()
	// A process that has exited keeps its own result, even if it is not reaped yet.
	if !t.main.exited() {
		var exit reaped
		pid, _ := syscall.Wait4(t.main.pid, &exit.status, syscall.WNOHANG, &exit.used)
		if pid != t.main.pid {
			t.stop = s
			k.stopMainAndExecs(t, s.signal, time.Now().Add(s.grace))
			return
		}
		k.leaderExited(t.main, exit)
	}
	t.stop = nil
	k.checkEnding()
}

// stopMainAndExecs stops the main process and the execs, with all that they have started. An exec that begins after
// that is killed when the task ends.
func (k *keeper) stopMainAndExecs(t *task, signal syscall.Signal, deadline time.Time) {
	if t.signalled {
		return
	}
	t.signalled = true
	for _, tree := range t.trees {
		if tree == t.main || tree.isExec {
			k.stopTree(tree, signal, deadline)
		}
	}
}

// beginEnding kills what is left of a task that has nothing more to run. checkEnding calls finish when that is dead.
func (k *keeper) beginEnding(t *task) {
	t.finishedAt = time.Now()
	for _, tree := range t.trees {
		k.killTree(tree)
	}
	k.ending = append(k.ending, t)
}

// finish closes a task's sandbox, which stores the last of its output, and then reports its end.
func (k *keeper) finish(t *task, box *sandbox) {
	outOfMemory, lastError := k.closeSandbox(box)
	var status *messages.TaskStatus
	k.locked(func() {
		k.confirmExit(t)
		status = t.result(lastError)
		if outOfMemory {
			t.reportOutOfMemory(status, box.limits.MemoryBytes)
		}
		k.endAttached(status)
		k.end(t, status)
	})
	if status.State == messages.TaskState_TASK_STATE_FAILED {
		box.output.log.NoteCrash()
	}
}

func describeExit(exit syscall.WaitStatus) (code int32, text string) {
	if !exit.Signaled() {
		return int32(exit.ExitStatus()), fmt.Sprintf("exit code %d", exit.ExitStatus())
	}
	signal := exit.Signal()
	name := cmp.Or(strings.TrimPrefix(unix.SignalName(signal), "SIG"), strconv.Itoa(int(signal)))
	return 128 + int32(signal), "killed by signal " + name
}

// result is the final status of a task that has started and has no process left.
func (t *task) result(lastError string) *messages.TaskStatus {
	status := &messages.TaskStatus{
		Task: t.key.Ref(), State: messages.TaskState_TASK_STATE_FAILED,
		StartedAt: t.status.StartedAt, EndedAt: max(t.finishedAt.UnixNano(), t.status.StartedAt),
		Result: t.usage.Result(),
	}
	var code int32
	if t.exit != nil {
		code, status.Reason = describeExit(*t.exit)
		status.ExitCode = &code
	}
	switch {
	case t.stop != nil:
		status.State, status.Reason = t.stop.state, t.stop.reason
	case t.leftovers.result != nil:
		status.State, status.Reason = t.leftovers.result.state, t.leftovers.result.reason
	case code == 0:
		status.State, status.Reason = messages.TaskState_TASK_STATE_SUCCEEDED, ""
	case (code == 126 || code == 127) && lastError != "":
		// A shell could not run a program, and has said which.
		status.Reason = wire.Text(status.Reason+": "+lastError, wire.MaxText)
	}
	return status
}

func lostStatus(key layout.Key, startedAt int64, reason string) *messages.TaskStatus {
	return &messages.TaskStatus{
		Task: key.Ref(), State: messages.TaskState_TASK_STATE_LOST, Reason: reason,
		StartedAt: startedAt, EndedAt: time.Now().UnixNano(),
	}
}

// endUnstarted ends a task that never had a process. If it is still in the queue, it will be skipped there.
func (k *keeper) endUnstarted(t *task, state messages.TaskState, reason string) {
	now := time.Now().UnixNano()
	status := &messages.TaskStatus{
		Task: t.key.Ref(), State: state, Reason: wire.Text(reason, wire.MaxText), StartedAt: now, EndedAt: now,
	}
	if t.ofJob {
		status.Result = &messages.TaskResult{OutputKept: true} // so no reader looks for any
	}
	k.end(t, status)
}

// end gives a live task its final status.
func (k *keeper) end(t *task, status *messages.TaskStatus) {
	t.noteOutput(status)
	k.publish(t, status)
	t.usage.Stop()
	defer close(t.done)
	// An ended task may be held for long, so it lets go of its launch, its sandbox and the rest.
	*t = task{key: t.key, status: t.status, trees: t.trees, policy: t.policy}
	delete(k.lease.holders, t)
	delete(k.lease.overdue, t)
	k.live--
	k.garbage.taskEnded(k.live)
	k.admitAll(k.seats.Remove(t))
	k.exitIfDone()
}

// publishState publishes a status that is not the last.
func (k *keeper) publishState(t *task, state messages.TaskState, startedAt int64) {
	k.publish(t, &messages.TaskStatus{Task: t.key.Ref(), State: state, StartedAt: startedAt})
}

// publish records a status before it tells the client, so that the next keeper does not contradict it.
func (k *keeper) publish(t *task, status *messages.TaskStatus) {
	t.status = status
	k.record(t.record())
	k.announce(t)
}

// announce tells the client a task's status, which has been recorded.
func (k *keeper) announce(t *task) {
	// While its seats have work, the statuses of a job can wait for each other.
	urgent := !k.seats.HasPlentyBehind(t)
	k.client.sendStatus(t.status, urgent)
	for _, answer := range t.onStatus {
		answer(urgent)
	}
	t.onStatus = nil
}
