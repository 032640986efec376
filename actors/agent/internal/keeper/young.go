package keeper

import (
	"time"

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
			t.sandbox.output.follow()
			k.announce(t)
		}
	}
	if len(k.young) > 0 {
		k.after(youngTime, k.checkYoung)
	}
}
