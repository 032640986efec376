package registry

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"
)

const (
	itemJob = `mode: MODE_JOB itemised: true`
	week    = 7 * 24 * time.Hour
)

// newBatchFixture has a node of 1,000 MiB that can move files.
func newBatchFixture(t *testing.T) *fixture {
	f := newFixture(t)
	f.do(`register_node {id: 1 name: "n1" node {key: "n1" resources {cpu_millis: 4000 memory_bytes: %d}
		drivers {name: "process" files: true}}}`, 1000<<20)
	return f
}

// tree returns the ID of a file tree, which begins with the text.
func tree(text string) string { return fmt.Sprintf("%-32s", text) }

// succeededWith is the status of a task that has stored its outputs.
func succeededWith(outputs string) string {
	return fmt.Sprintf(`SUCCEEDED result {files: %q}`, tree(outputs))
}

func (f *fixture) conclude(names ...string) {
	f.t.Helper()
	for _, name := range names {
		f.reconcile(name, `conclude: true`)
	}
}

// expire lets time pass, and asks for what has expired by then to be dropped.
func (f *fixture) expire(name string, after time.Duration) bool {
	f.now = f.now.Add(after)
	return f.commit(operation(f.t, "%s", pass(f.service(name).Service, `expire: %d`, f.now.UnixNano()))).Failure == nil
}

func (f *fixture) expectFinishedAfter(name string, serial uint64, want ...uint64) {
	f.t.Helper()
	equal(f.t, "finished slots", fmt.Sprint(slices.Collect(f.service(name).FinishedAfter(serial))), fmt.Sprint(want))
}

func (f *fixture) refersTo(outputs string) bool {
	return slices.ContainsFunc(slices.Collect(f.Trees()), func(id []byte) bool { return string(id) == tree(outputs) })
}

func TestAResultOutlivesItsTaskAndGoesWithItsJob(t *testing.T) {
	f := newBatchFixture(t)
	f.apply("j", `mode: MODE_JOB`, `outputs: "out"`)
	f.run("j", succeededWith("made")+` exit_code: 0`, 0)
	task := f.task("j", 0)
	f.reconcile("j", `prune %s`, ref(task))

	result := f.SlotResult(task.Service, 0)
	equal(t, "the result", fmt.Sprint(result.Task, result.Node, result.State, *result.ExitCode),
		fmt.Sprint(task.Id, 1, taskSucceeded, 0))
	equal(t, "its files are referred to", f.refersTo("made"), true)
	equal(t, "output is kept from", f.OutputExpiredBelow(task.Service), 0)

	f.act("j", "REMOVE")
	f.do("%s", pass(f.Service(task.Service), `purge: true`))
	equal(t, "its files are referred to", f.refersTo("made"), false)
	equal(t, "rows left", resultTable.Len(f.db)+slotsBySerial.Len(f.db)+resultCounts.Len(f.db)+serviceNodeTable.Len(f.db), 0)
	equal(t, "output is kept from", f.OutputExpiredBelow(task.Service), math.MaxUint64)
	equal(t, "an unknown job's output is kept from", f.OutputExpiredBelow(task.Service+1), 0)
}

func TestResultsAreListedAsTheyFinishAndARerunComesLast(t *testing.T) {
	f := newBatchFixture(t)
	f.apply("j", `mode: MODE_JOB count: 40 restart {max_attempts: 2 delay {}}`, ``)
	id := f.service("j").Id
	f.run("j", "SUCCEEDED", 33, 2)
	f.run("j", "FAILED", 17)
	f.expectFinishedAfter("j", 0, 33, 2)
	f.run("j", "FAILED", 17)
	f.expectFinishedAfter("j", f.SlotResult(id, 33).Serial, 2, 17)

	seen := f.SlotResult(id, 17).Serial
	f.act("j", "RERUN_SLOTS slots {first: 33 last: 33}")
	f.expectFinishedAfter("j", 0, 2, 17)
	f.run("j", "SUCCEEDED", 33)
	f.expectFinishedAfter("j", seen, 33)

	f.act("j", "SCALE count: 20")
	f.expectFinishedAfter("j", 0, 2, 17)
	equal(t, "slots without a result", f.service("j").SlotsWithoutResult(), 0)
	f.act("j", "RERUN_FAILED")
	f.expectFinishedAfter("j", 0, 2)
	f.act("j", "RERUN")
	f.expectFinishedAfter("j", 0)
}

func TestASuccessWithoutItsOutputsIsNone(t *testing.T) {
	f := newBatchFixture(t)
	f.apply("j", `mode: MODE_JOB`, `outputs: "out"`)
	f.run("j", "SUCCEEDED", 0)
	f.expectSlots("j", "o")
}

func TestAGangHasItsResultsOnceAllHaveSucceeded(t *testing.T) {
	f := newBatchFixture(t)
	f.apply("g", `mode: MODE_JOB gang: true count: 2`, `outputs: "out"`)
	id := f.service("g").Id
	f.reconcile("g", `create: [0, 1]`)
	f.do(`place {service: %d all_at_once: true %s %s}`, id, placement(f.task("g", 0), 1, ""), placement(f.task("g", 1), 1, ""))
	f.report("g", 1, succeededWith("second"))
	f.expectFinishedAfter("g", 0)
	equal(t, "the early member's files are referred to", f.refersTo("second"), true)
	f.report("g", 0, succeededWith("first"))
	f.expectFinishedAfter("g", 0, 0, 1)
	equal(t, "its files", string(f.SlotResult(id, 1).Result.Files), tree("second"))
}

func TestResultsExpireAWeekAfterTheJobHasEnded(t *testing.T) {
	f := newBatchFixture(t)
	f.apply("j", itemJob, `outputs: "out"`, "a", "b")
	id := f.service("j").Id
	f.run("j", succeededWith("early"), 0)
	equal(t, "a job that is under way expires", f.expire("j", 2*week), false)
	f.run("j", succeededWith("late"), 1)
	f.conclude("j")
	equal(t, "it expires early", f.expire("j", week-1), false)
	equal(t, "it expires", f.expire("j", 1), true)
	equal(t, "its files are referred to", f.refersTo("early") || f.refersTo("late"), false)
	equal(t, "output is kept from", f.OutputExpiredBelow(id), f.task("j", 1).Id+1)
	equal(t, "the error", f.service("j").ExpiredFailure().GetMessage(), "the output and results of j have expired, "+
		"since it ended more than 168h ago (keep): `troupe rerun j` runs it again")

	// A longer list runs only the new item, and the others say that they have expired.
	f.apply("j", itemJob, `outputs: "out"`, "a", "b", "c")
	f.expectSlots("j", "sso")
	f.run("j", succeededWith("new"), 2)
	f.expectFinishedAfter("j", 0, 0, 1, 2)
	equal(t, "expired", [2]bool{f.SlotResult(id, 1).Expired, f.SlotResult(id, 2).Expired}, [2]bool{true, false})
}

func TestAnEarlierRunExpiresByItself(t *testing.T) {
	f := newBatchFixture(t)
	f.apply("j", `mode: MODE_JOB keep {seconds: 3600}`, ``)
	f.run("j", "SUCCEEDED", 0)
	first := f.task("j", 0)
	f.conclude("j")
	f.now = f.now.Add(30 * time.Minute)
	f.act("j", "RERUN")
	f.run("j", "SUCCEEDED", 0)
	f.conclude("j")

	equal(t, "the first run expires", f.expire("j", 30*time.Minute), true)
	equal(t, "output is kept from", f.OutputExpiredBelow(first.Service), first.Id+1)
	equal(t, "the second run's result", f.SlotResult(first.Service, 0).Task, f.task("j", 0).Id)
	equal(t, "nodes with output", serviceNodeTable.Len(f.db), 1)
	equal(t, "the second run expires", f.expire("j", 30*time.Minute), true)
	equal(t, "nodes with output", serviceNodeTable.Len(f.db), 0)
}

func TestFrequentRunsExpireInGroupsAndNoneEarly(t *testing.T) {
	const keep, interval, runs = time.Hour, 10 * time.Second, 500
	f := newBatchFixture(t)
	f.apply("j", `mode: MODE_JOB keep {seconds: 3600}`, ``)
	var tasks []uint64
	for range runs {
		f.run("j", "SUCCEEDED", 0)
		tasks = append(tasks, f.task("j", 0).Id)
		f.conclude("j")
		f.act("j", "RERUN")
		f.expire("j", interval)

		// Each run has ended one interval after the one before, and the last an interval ago.
		below := f.OutputExpiredBelow(f.service("j").Id)
		for i, task := range tasks {
			age := time.Duration(len(tasks)-i) * interval
			if expired := task < below; expired && age < keep || !expired && age > keep+keep/100 {
				t.Fatalf("%v after a run has ended, whether it has expired is %v", age, expired)
			}
		}
	}
	if rows := endedRunTable.Len(f.db); rows > 101 {
		t.Errorf("the registry has %d rows for earlier runs", rows)
	}
}

func TestNothingNewIsStoredUntilEveryServerCanReadIt(t *testing.T) {
	f := newBatchFixture(t)
	register := func(name string, level int) { f.do(`register_server {key: %q name: %[1]q level: %d}`, name, level) }
	register("s1", 0)
	register("s2", 0)
	register("s1", 1)
	f.apply("j", `mode: MODE_JOB count: 2`, ``)
	f.run("j", "SUCCEEDED", 1)
	f.act("j", "RERUN")
	f.run("j", "SUCCEEDED", 1)
	f.apply("old", `mode: MODE_JOB`, ``)
	f.run("old", "SUCCEEDED", 0)
	f.conclude("old")
	equal(t, "it expires", f.expire("old", 2*week), false)
	const tooOld = "the server s2 is too old for that"
	f.refuses(conflict, "k uses outputs, and "+tooOld, `apply {%s}`, declaration("k", `mode: MODE_JOB`, `outputs: "out"`))
	f.refuses(conflict, tooOld, `act {actions {name: "j" verb: VERB_RERUN_SLOTS slots {first: 1 last: 1}}}`)
	equal(t, "rows of new kinds",
		levelTable.Len(f.db)+resultTable.Len(f.db)+endedRunTable.Len(f.db)+serviceNodeTable.Len(f.db), 0)

	register("s2", 1)
	f.run("j", "SUCCEEDED", 0)
	f.expectFinishedAfter("j", 0, 1, 0)
	equal(t, "the task of the earlier slot", f.SlotResult(f.service("j").Id, 1).Task, f.task("j", 1).Id)
	// A server that joins has no level until it has started.
	register("s3", 0)
	equal(t, "an outdated server", f.OutdatedServer(), "")
	equal(t, "it expires within a week of the upgrade", f.expire("old", week-1), false)
	equal(t, "it expires", f.expire("old", 1), true)
}
