package registry

import (
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
)

func TestARestoreForgetsServersAndStartsNoTaskTwice(t *testing.T) {
	f := newFixture(t)
	f.do(registerServer, "k", "s1", "a:1")
	f.apply("j", job+`count: 3`, ``)
	f.start("j", 0)
	f.create("j", 1, 2)
	equal(t, "placing", f.place("j", 1, ""), nil)
	before := contents(f.Snapshot)

	restored := NewWriterFrom(f.Snapshot).BeginEpoch(f.Version(), f.now)
	sameRows(t, "the backup", contents(f.Snapshot), before)
	equal(t, "servers", len(restored.Servers()), 0)
	equal(t, "the running task", restored.LastTask(1, 0).State, taskRunning)
	equal(t, "the assigned task", restored.LastTask(1, 1).State, messages.TaskState_TASK_STATE_STARTING)
	equal(t, "the unplaced task", restored.LastTask(1, 2), nil)
	equal(t, "a node that joined after the backup", restored.CheckNode(2, "n2"), nil)
	checkDerived(t, restored)
}

func TestARestoreWithAClockThatIsBehindStillRises(t *testing.T) {
	f := newFixture(t)
	now := firstEpoch.AddDate(4, 0, 0)
	first := NewWriterFrom(f.Snapshot).BeginEpoch(f.Version(), now)
	for _, clock := range []time.Time{now, now.Add(-time.Hour), time.Unix(0, 0)} {
		second := NewWriterFrom(first).BeginEpoch(first.Version(), clock)
		equal(t, "room for a billion versions", second.Version() > first.Version()+1e9, true)
	}
}

func TestRestoresWithinOneSecondShareNoNumbers(t *testing.T) {
	f := newFixture(t)
	now := firstEpoch.AddDate(4, 0, 0)
	first, second := NewWriterFrom(f.Snapshot).BeginEpoch(f.Version(),
		now), NewWriterFrom(f.Snapshot).BeginEpoch(f.Version(), now.Add(100*time.Millisecond))
	equal(t, "room for the versions of a tenth of a second", second.Version() > first.Version()+100_000, true)
	equal(t, "room for its tasks", second.Meta().LastTask > first.Meta().LastTask+100_000, true)
}
