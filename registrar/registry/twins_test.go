package registry

import (
	"testing"

	"github.com/troupe/troupe/messages"
)

const withLease = `leased: true`

// placed gives a slot of db a new task on node 1.
func (f *fixture) placed(slot uint64) *messages.Task {
	const name = "db"
	f.t.Helper()
	f.create(name, slot)
	equal(f.t, "the refusal", f.place(name, slot, ""), nil)
	return f.task(name, slot)
}

func (f *fixture) stopped(task *messages.Task) {
	f.t.Helper()
	f.do(`report {node: %d statuses {task %s state: TASK_STATE_STOPPED}}`, task.Node, ref(task))
}

func TestALeasedTaskWaitsForThatOfARemovedServiceOfItsName(t *testing.T) {
	for _, mode := range []string{"mode: MODE_REPLICATED count: 2", "mode: MODE_JOB count: 2"} {
		f := newFixture(t)
		f.apply("db", mode, withLease)
		f.start("db", 0)
		old := f.task("db", 0)
		f.act("db", "REMOVE")
		f.apply("db", mode, withLease)

		equal(t, "a slot that did not run before", f.placed(1).Desired, desireRun)
		equal(t, "while the old task lives", f.placed(0).Desired, desireHold)
		equal(t, "the old task", f.taskAt(old.Ref()).Desired, desireStop)
		f.stopped(old)
		equal(t, "once it has ended", f.task("db", 0).Desired, desireRun)
	}
}

func TestALeasedTaskWaitsForThatOfItsItemsLastSlot(t *testing.T) {
	const spec = "mode: MODE_REPLICATED itemised: true"
	f := newFixture(t)
	f.apply("db", spec, withLease, "a")
	f.start("db", 0)
	old := f.task("db", 0)
	f.apply("db", spec, withLease, "b")
	f.apply("db", spec, withLease, "b", "a")
	f.reconcile("db", `stop {task %s}`, ref(old))

	equal(t, "another item", f.placed(1).Desired, desireRun)
	equal(t, "while the old task lives", f.placed(2).Desired, desireHold)
	f.stopped(old)
	equal(t, "once it has ended", f.task("db", 2).Desired, desireRun)
}

func TestATaskWithoutALeaseWaitsForNoTwinAndVouchesForNoSuccessor(t *testing.T) {
	const spec = "mode: MODE_REPLICATED count: 2"
	f := newFixture(t)
	f.apply("db", spec, withLease)
	f.start("db", 0)
	first := f.task("db", 0)
	f.act("db", "REMOVE")
	f.apply("db", spec, "")
	equal(t, "without a lease", f.placed(0).Desired, desireRun)
	f.report("db", 0, "RUNNING started_at: 1")
	second := f.task("db", 0)

	f.apply("db", spec, withLease)
	f.reconcile("db", `replace {task %s reason: "updated"}`, ref(second))
	equal(t, "the refusal", f.place("db", 0, ""), nil)
	f.stopped(second)
	equal(t, "while the first lives", f.task("db", 0).Desired, desireHold)
	f.stopped(first)
	equal(t, "once it has ended", f.task("db", 0).Desired, desireRun)
}
