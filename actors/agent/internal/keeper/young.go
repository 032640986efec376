package keeper

import (
	"time"

	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/messages"
)

// Many a job's task ends within a millisecond or two. To wake up for its output, for the end of each pipe, and to say
// that it runs, would cost as much as the task does. So a job's task is left alone while it is young. If it ends by
// then, its output is taken from its pipes and its end is the only status that the client gets.

// youngTime is the least time for which a task is young. It is less than twice that.
const youngTime = 4 * time.Millisecond

// isQuietAtFirst reports whether a task begins young. Its pipes are then not followed as they are made.
func isQuietAtFirst(launch *wire.Launch) bool {
	return launch.Job && launch.Lifecycle == nil && launch.Attachment == nil
}

// addYoung records that a task runs, and tells the client later.
func (k *keeper) addYoung(t *task, startedAt int64) {
	t.status = &messages.TaskStatus{
		Task: t.key.Ref(), State: messages.TaskState_TASK_STATE_RUNNING, StartedAt: startedAt,
	}
	t.young = true
	k.record(t.record())
	k.young = append(k.young, t)
	if len(k.young) == 1 {
		k.after(youngTime, k.checkYoung)
	}
}

// checkYoung is called at intervals while there are young tasks. One timer serves them all.
func (k *keeper) checkYoung() {
	for len(k.young) > 0 && (k.young[0].ended() || time.Since(k.young[0].main.startedAt) >= youngTime) {
		if t := popFront(&k.young); !t.ended() {
			t.young = false
			t.sandbox.output.follow()
			k.announce(t)
		}
	}
	if len(k.young) > 0 {
		k.after(youngTime, k.checkYoung)
	}
}

// awaitYoung has the fork thread that has started a young task wait for its exit, and reap it, if that leaves enough
// threads for other work. The thread then starts the next task itself. By way of SIGCHLD, four threads would have to
// wake each other first, with a core idle meanwhile. It releases the lock while it waits.
func (k *keeper) awaitYoung(t *task) {
	hasWork := len(k.queue)+len(k.forkJobs) > 0
	if !t.young || t.main.exited() || hasWork || k.seats.Waiting() == 0 || k.awaitingYoung >= forkThreads/2 {
		return
	}
	pid := t.main.pid
	k.awaitingYoung++
	k.mu.Unlock()
	// A later exit is left to the main loop, which first handles any signal that the keeper has had meanwhile.
	exited := host.AwaitExit(pid, youngTime)
	k.mu.Lock()
	k.awaitingYoung--
	if exited {
		k.forkThreadReaps = true
		k.reap()
		k.forkThreadReaps = false
	}
}
