package keeper

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/usage"
	"github.com/troupe/troupe/messages"
)

const (
	// forkThreads is how many processes can be starting at once. Each start waits for the child's exec.
	forkThreads = 4
	// maxName bounds a name that is quoted in a reason.
	maxName = 100
)

var errNoCommand = errors.New("cannot start: the command is empty")

// addLive holds a task that has processes to run, until end is called.
func (k *keeper) addLive(t *task, launch *wire.Launch) {
	t.ofJob = launch.Job
	t.hasOutputs = launch.HasOutputs
	t.policy = policyOf(launch)
	t.limits = limitsOf(launch.Limits)
	t.usage = &usage.Meter{}
	t.done = make(chan struct{})
	k.held[t.key] = t
	k.live++
}

func (k *keeper) enqueue(t *task) {
	k.addLive(t, t.launch)
	k.setOnExpiry(t, t.launch.OnExpiry)
	switch {
	case t.ended():
		// It needs the lease, and there is none.
	case t.launch.Seats != nil:
		k.awaitSeat(t, t.launch.Seats)
	default:
		k.admit(t)
	}
}

func (k *keeper) admit(t *task) {
	switch {
	case k.live-k.seats.Waiting()+len(k.lease.holders) > k.maxLive:
		// A leased task counts twice, since its death signal takes as many files as its output does.
		k.endUnstarted(t, messages.TaskState_TASK_STATE_FAILED, fmt.Sprintf(
			"cannot start: the node's limit on open files allows %d tasks at once; raise it (ulimit -Hn)", k.maxLive))
	case k.mustAwaitVolumes(t.launch):
		k.awaitingVolumes = append(k.awaitingVolumes, t)
	default:
		k.queue = append(k.queue, t)
		if !k.forkThreadReaps || len(k.queue)+len(k.forkJobs) > 1 {
			k.queued.Signal()
		}
	}
}

// runForkJobs is the loop of a fork thread.
func (k *keeper) runForkJobs() {
	k.mu.Lock()
	for {
		job := k.nextForkJob()
		k.mu.Unlock()
		job.run()
		k.mu.Lock()
		if job.task != nil {
			k.awaitYoung(job.task)
		}
	}
}

// forkJob starts a process. It has a task if that is the task's only one.
type forkJob struct {
	run  func()
	task *task
}

// nextForkJob waits for a process to start. Those of tasks that are under way come before new tasks.
func (k *keeper) nextForkJob() forkJob {
	for {
		for len(k.queue)+len(k.forkJobs) == 0 {
			k.queued.Wait()
		}
		if len(k.forkJobs) > 0 {
			return forkJob{run: popFront(&k.forkJobs)}
		}
		t := popFront(&k.queue)
		k.checkLeaseOf(t)
		launch := t.launch
		if launch == nil {
			continue // it was stopped while it waited
		}
		t.launch = nil
		t.dequeuedAt = host.Now()
		if launch.Lifecycle == nil {
			main := k.newTree(t)
			main.isMain = true
			return forkJob{run: func() { k.startPlain(main, launch) }, task: t}
		}
		t.lifecycle = k.newLifecycle(t, launch)
		go t.lifecycle.run()
	}
}

func popFront[T any](queue *[]T) T {
	first := (*queue)[0]
	clear((*queue)[:1])
	*queue = (*queue)[1:]
	return first
}

// startPlain starts a task that has no hooks and no sidecars. It runs on a fork thread.
func (k *keeper) startPlain(main *procTree, launch *wire.Launch) {
	t := main.task
	startedAt := time.Now().UnixNano()
	var leader host.Process
	box, err := k.newSandbox(t.key, launch)
	if err == nil {
		leader.PID, err = k.forkMain(main, box, launch)
		box.output.closeWriters()
		if err != nil {
			k.closeSandbox(box)
			err = cannotStart(launch.Argv, err)
		} else if !host.CanTag() {
			leader.Start = host.StartOf(leader.PID)
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if err != nil {
		k.removeTree(main)
		k.failStart(t, err)
		return
	}
	t.main = main
	t.sandbox = box
	k.leaderStarted(main, leader)
	if isQuietAtFirst(launch) {
		k.addYoung(t, startedAt)
	} else {
		k.publishState(t, messages.TaskState_TASK_STATE_RUNNING, startedAt)
	}
	if t.stop != nil {
		k.stopPlain(t, t.stop)
	} else if main.exited() {
		k.checkEnding()
	}
	k.applyLimits(t)
}

// failStart ends a task that could not start, with the error as its reason unless it was being stopped.
func (k *keeper) failStart(t *task, err error) {
	s := cmp.Or(t.stop, &stopRequest{state: messages.TaskState_TASK_STATE_FAILED, reason: err.Error()})
	k.endUnstarted(t, s.state, s.reason)
	k.checkEnding() // an orphan may have been kept alive because it could have been this task's
}

// recordStartTimes records when main processes started, by which the next keeper can tell them from others with the
// same PID. Until then it knows them by their tags. Reading the time at each fork costs the keeper a tenth more CPU.
func (k *keeper) recordStartTimes() {
	for pid, tree := range k.leaders {
		if tree != tree.task.main || tree.start != 0 {
			continue
		}
		tree.start = host.StartOf(pid)
		if tree.start != 0 {
			k.record(tree.task.record())
		}
	}
}

func cannotStart(argv [][]byte, err error) error {
	return fmt.Errorf("cannot start %q: %w", wire.Text(string(argv[0]), maxName), err)
}
