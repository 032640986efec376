package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/process/internal/wire"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	maxReason = 300
	// lingerLimit is how long the report of an end waits for the task's other processes to die.
	// Only one that is stuck in the kernel, or runs as another user, takes that long.
	lingerLimit = 2 * time.Second
	// lingerCheck is how often to look meanwhile: not every death is signalled to the keeper.
	lingerCheck = 10 * time.Millisecond
)

type task struct {
	key layout.Key
	// status is the last that was published, and is never changed. It is nil until the task starts.
	status *messages.TaskStatus
	// onStatus are called after the next status, and onEnd are closed after the last.
	onStatus []func()
	onEnd    []chan struct{}

	// launch is set until the task leaves the queue.
	launch *wire.Launch
	// born is no later than the start of any of its processes, on the clock of host.Now.
	born uint64
	// reaped holds the children that died, unclaimed, while it was starting. One may be its own.
	reaped map[int]syscall.WaitStatus

	// pid is the main process, and the number of the group.
	pid    int
	start  uint64
	output *output
	// habitat is set while it runs, and limits are those that it is to have.
	habitat  *habitat
	limits   messages.Limits
	ensemble *ensemble
	aides    []*aide
	// stop is the first request to stop it, if that came in time.
	stop  *stop
	grace *time.Timer
	// untether is set while its group is to die with the keeper.
	untether func()
	// exited is when the main process was found to have ended, and exit how.
	exited time.Time
	exit   syscall.WaitStatus
}

type stop struct {
	signal syscall.Signal
	grace  time.Duration
	state  messages.TaskState
	reason string
}

func (t *task) ended() bool { return t.status.GetState().Ended() }

// active reports whether the main process runs, or is about to.
func (t *task) active() bool { return t.exited.IsZero() && !t.ended() }

func (t *task) signal(signal syscall.Signal) { signalGroup(t.pid, signal) }

// signalGroup reaches a group, and its first process even if that has joined another.
func signalGroup(pid int, signal syscall.Signal) {
	_ = syscall.Kill(-pid, signal) // there may be nobody in it
	if group, err := syscall.Getpgid(pid); err == nil && group != pid {
		_ = syscall.Kill(pid, signal)
	}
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
		if t.stop = s; t.output != nil {
			t.output.hurry()
		}
		close(t.ensemble.stopping)
	case t.pid == 0:
		t.stop = s // sent as soon as there is a process
	default:
		k.signalStop(t, s)
	}
}

// interrupt is stop, except that a KILL cuts short the grace of an earlier request.
func (k *keeper) interrupt(t *task, s *stop) {
	if t.ensemble != nil {
		if k.stop(t, s); s.signal == syscall.SIGKILL && !t.ensemble.wasKilled() {
			close(t.ensemble.killed)
		}
	} else if t.stop == nil || s.signal != syscall.SIGKILL {
		k.stop(t, s)
	} else if t.stop.signal = syscall.SIGKILL; t.pid != 0 && t.active() {
		t.signal(syscall.SIGKILL)
	}
}

func (k *keeper) signalStop(t *task, s *stop) {
	// A process that has ended, but is not reaped yet, keeps its own result.
	var exit syscall.WaitStatus
	if pid, _ := syscall.Wait4(t.pid, &exit, syscall.WNOHANG, nil); pid == t.pid {
		t.stop = nil
		k.mainExited(t, exit)
		k.settle()
		return
	}
	t.stop = s
	t.output.hurry()
	t.signal(s.signal)
	t.signal(syscall.SIGCONT) // a suspended task could not act on it
	t.grace = time.AfterFunc(s.grace, func() {
		k.locked(func() {
			if t.active() {
				t.signal(syscall.SIGKILL)
			}
		})
	})
}

// reap collects every child that has died.
func (k *keeper) reap() {
	for {
		var exit syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &exit, syscall.WNOHANG, nil)
		if errors.Is(err, syscall.EINTR) {
			continue
		} else if pid <= 0 {
			break
		}
		delete(k.strays.known, pid)
		if t := k.running[pid]; t != nil {
			k.mainExited(t, exit)
			continue
		}
		if a := k.aides[pid]; a != nil {
			k.aideExited(a, exit)
			continue
		}
		for a := range k.unborn {
			a.reaped[pid] = exit
		}
		for t := range k.starting {
			if t.reaped == nil {
				t.reaped = map[int]syscall.WaitStatus{}
			}
			t.reaped[pid] = exit
		}
	}
	k.settle()
}

func (k *keeper) mainExited(t *task, exit syscall.WaitStatus) {
	_ = syscall.Kill(-t.pid, syscall.SIGKILL) // usually there is nobody left
	if t.grace != nil {
		t.grace.Stop()
	}
	delete(k.running, t.pid)
	k.wrapUp(t, exit)
}

// wrapUp takes a task from active to ending.
func (k *keeper) wrapUp(t *task, exit syscall.WaitStatus) {
	t.exited, t.exit = time.Now(), exit
	for _, a := range t.aides {
		a.signal(syscall.SIGKILL)
	}
	k.ending = append(k.ending, t)
}

// settle kills strays, and finishes the ending tasks that have no process left.
func (k *keeper) settle() {
	lingering := k.killStrays()
	k.ending = slices.DeleteFunc(k.ending, func(t *task) bool {
		waits := lingering.includes(t) || len(t.aides) > 0 || t.ensemble == nil && syscall.Kill(-t.pid, 0) == nil
		if waits && time.Since(t.exited) < lingerLimit {
			return false
		}
		go k.finish(t, t.output, t.habitat)
		return true
	})
	if len(k.ending) > 0 && !k.recheck {
		k.recheck = true
		time.AfterFunc(lingerCheck, func() {
			k.locked(func() {
				k.recheck = false
				k.settle()
			})
		})
	}
}

// finish stores the last of a task's output, and then reports its end.
func (k *keeper) finish(t *task, out *output, h *habitat) {
	outOfMemory, lastError := k.vacate(t.key, h), out.close()
	if h != nil && h.confidential {
		lastError = ""
	}
	k.locked(func() { k.end(t, t.result(lastError, outOfMemory)) })
}

func describeExit(exit syscall.WaitStatus) (code int32, text string) {
	if signal := exit.Signal(); exit.Signaled() {
		return 128 + int32(signal), "killed by signal " + cmp.Or(strings.TrimPrefix(unix.SignalName(signal), "SIG"), strconv.Itoa(int(signal)))
	}
	return int32(exit.ExitStatus()), fmt.Sprintf("exit code %d", exit.ExitStatus())
}

// result is the final status of a task whose main process has exited.
func (t *task) result(lastError string, outOfMemory bool) *messages.TaskStatus {
	const failed = messages.TaskState_TASK_STATE_FAILED
	state := failed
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
	if outOfMemory && state == failed {
		memory := "out of memory, with a limit of " + units.Bytes(t.limits.MemoryBytes)
		if t.stop == nil && code == 128+int32(syscall.SIGKILL) {
			reason = "killed: " + memory
		} else {
			reason += ", after one of its processes was killed: " + memory
		}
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
	t.onEnd, t.output, t.stop, t.grace, t.habitat = nil, nil, nil, nil, nil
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
