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
	"github.com/troupe/troupe/messages"
)

const maxReason = 300

// defaultPolicy is for a task whose launch does not say how it is stopped.
var defaultPolicy = stop{signal: syscall.SIGTERM, grace: 10 * time.Second}

type task struct {
	key layout.Key
	// status is the last that was published, and is never changed. It is nil until the task starts.
	status *messages.TaskStatus
	// onStatus are called after the next status, and onEnd are closed after the last.
	onStatus []func()
	onEnd    []chan struct{}

	// launch is set until the task leaves the queue.
	launch *wire.Launch
	// born is no later than the start of any of its processes, on the clock of host.Now. It is zero in the queue.
	born uint64

	// main is set once the main process has started, with its pid, and start once that has been read.
	// Families has those that are not gone.
	main     *family
	pid      int
	start    uint64
	families []*family
	output   *output
	// habitat is set while it runs, and limits are those that it is to have.
	habitat  *habitat
	limits   messages.Limits
	ensemble *ensemble
	// cleanup is set if it has post_stop hooks. Inherited is set if those are all that is left for this keeper to run.
	cleanup   *wire.Cleanup
	inherited *wire.Held

	// policy has its own signal and grace, and stop is the first request to stop it, if that came in time.
	policy stop
	stop   *stop
	// signalled is set once its main process and its execs have been told to stop.
	signalled bool
	// leftBehind is set if its command exited 0 by itself, and what it had started was stopped for that.
	leftBehind bool
	// untether is set while its group is to die with the keeper.
	untether func()
	// exited is when its last process was found to have ended, and exit how the main one did.
	exited time.Time
	exit   syscall.WaitStatus
	// ending is set if its result is that of a process which nobody had asked to stop.
	ending ending
}

type stop struct {
	signal syscall.Signal
	grace  time.Duration
	state  messages.TaskState
	reason string
}

func (t *task) ended() bool { return t.status.GetState().Ended() }

// active reports whether any of its processes may still run, or is about to.
func (t *task) active() bool { return t.exited.IsZero() && !t.ended() }

// stopPolicy returns the signal and the grace for what is left when a process of the task exits.
func (t *task) stopPolicy() stop { return *cmp.Or(t.stop, &t.policy) }

// ownStop is a request to stop the task with its own signal and grace.
func (t *task) ownStop(state messages.TaskState, reason string) *stop {
	return &stop{t.policy.signal, t.policy.grace, state, reason}
}

// stop begins to stop a task, unless that has begun.
func (k *keeper) stop(t *task, s *stop) {
	if t.stop != nil || !t.active() {
		return
	}
	switch {
	case t.launch != nil:
		t.launch = nil // which the forkers skip
		k.endUnstarted(t, s.state, s.reason)
	case t.ensemble != nil:
		t.stop = s
		if t.output != nil {
			t.output.hurry()
		}
		close(t.ensemble.stopping)
	case t.main == nil:
		t.stop = s // sent as soon as there is a process
	default:
		k.signalStop(t, s)
	}
}

// killTask cuts short the grace of an earlier request, whose reason stands.
func (k *keeper) killTask(t *task, reason string) {
	k.stop(t, &stop{syscall.SIGKILL, 0, messages.TaskState_TASK_STATE_STOPPED, reason})
	if !t.active() {
		return
	}
	if t.ensemble != nil && !t.ensemble.wasKilled() {
		close(t.ensemble.killed)
	}
	for _, f := range t.families {
		k.kill(f)
	}
}

// signalStop stops a task that has no hooks and no sidecars.
func (k *keeper) signalStop(t *task, s *stop) {
	t.output.hurry()
	// A process that has ended keeps its own result, even if it is not reaped yet.
	if !t.main.exited() {
		var exit syscall.WaitStatus
		if pid, _ := syscall.Wait4(t.pid, &exit, syscall.WNOHANG, nil); pid != t.pid {
			t.stop = s
			k.stopProcesses(t, s.signal, time.Now().Add(s.grace))
			return
		}
		k.leaderExited(t.main, exit)
	}
	t.stop = nil
	k.settle()
}

// stopProcesses stops the main process and the execs, with all that they have started. An exec that begins after
// that is killed when the task ends.
func (k *keeper) stopProcesses(t *task, signal syscall.Signal, deadline time.Time) {
	if t.signalled {
		return
	}
	t.signalled = true
	for _, f := range t.families {
		if f == t.main || f.isExec {
			k.stopFamily(f, signal, deadline)
		}
	}
}

// wrapUp takes a task from active to ending.
func (k *keeper) wrapUp(t *task, exit syscall.WaitStatus) {
	t.exited, t.exit = time.Now(), exit
	for _, f := range t.families {
		k.kill(f)
	}
	k.ending = append(k.ending, t)
}

// finish stores the last of a task's output, and then reports its end.
func (k *keeper) finish(t *task, out *output, h *habitat) {
	outOfMemory, lastError := k.vacate(t.key, h), out.close()
	if h.confidential {
		lastError = ""
	}
	k.locked(func() {
		k.resolveDoubt(t)
		status := t.result(lastError)
		if outOfMemory {
			t.blameMemory(status, h.limits.MemoryBytes)
		}
		k.end(t, status)
	})
}

func describeExit(exit syscall.WaitStatus) (code int32, text string) {
	if signal := exit.Signal(); exit.Signaled() {
		return 128 + int32(signal), "killed by signal " + cmp.Or(strings.TrimPrefix(unix.SignalName(signal), "SIG"), strconv.Itoa(int(signal)))
	}
	return int32(exit.ExitStatus()), fmt.Sprintf("exit code %d", exit.ExitStatus())
}

// result is the final status of a task whose main process has exited.
func (t *task) result(lastError string) *messages.TaskStatus {
	state := messages.TaskState_TASK_STATE_FAILED
	code, reason := describeExit(t.exit)
	switch {
	case t.stop != nil:
		state, reason = t.stop.state, t.stop.reason
	case code == 0:
		state, reason = messages.TaskState_TASK_STATE_SUCCEEDED, ""
	case (code == 126 || code == 127) && lastError != "":
		// A shell could not run a program, and has said which.
		reason = wire.Text(reason+": "+lastError, maxReason)
	}
	status := &messages.TaskStatus{
		Task: t.key.Ref(), State: state, ExitCode: &code, Reason: reason,
		StartedAt: t.status.StartedAt, EndedAt: max(t.exited.UnixNano(), t.status.StartedAt),
	}
	if t.ensemble != nil && t.ensemble.unheard {
		status.ExitCode = nil
	}
	return status
}

func lost(key layout.Key, startedAt int64, reason string) *messages.TaskStatus {
	return &messages.TaskStatus{
		Task: key.Ref(), State: messages.TaskState_TASK_STATE_LOST, Reason: reason,
		StartedAt: startedAt, EndedAt: time.Now().UnixNano(),
	}
}

func (k *keeper) endUnstarted(t *task, state messages.TaskState, reason string) {
	now := time.Now().UnixNano()
	k.end(t, &messages.TaskStatus{
		Task: t.key.Ref(), State: state, Reason: wire.Text(reason, maxReason), StartedAt: now, EndedAt: now,
	})
}

// end gives a live task its final status.
func (k *keeper) end(t *task, status *messages.TaskStatus) {
	k.publish(t, status)
	for _, end := range t.onEnd {
		close(end)
	}
	t.onEnd, t.output, t.stop, t.main, t.habitat = nil, nil, nil, nil, nil
	t.cleanup, t.inherited = nil, nil
	k.dropLease(t)
	k.live--
	k.exitIfDone()
}

// publish writes a status down before it tells the client, so the next keeper does not contradict it.
func (k *keeper) publish(t *task, status *messages.TaskStatus) {
	t.status = status
	k.record(t.record())
	k.client.status(status)
	for _, answer := range t.onStatus {
		answer()
	}
	t.onStatus = nil
}
