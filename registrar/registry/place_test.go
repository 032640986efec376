package registry

import (
	"fmt"
	"testing"

	"github.com/troupe/troupe/internal/fit"
)

func TestPassesFromAnOldSnapshotAreRefused(t *testing.T) {
	f := newFixture(t)
	f.apply("j", `mode: MODE_JOB count: 9 concurrency: 3`, ``)
	old := f.Service(1)
	f.act("j", "SCALE count: 6")
	f.run("j", "SUCCEEDED", 0)
	f.start("j", 1)
	f.refuses(stale, "has changed", "%s", pass(old, `create: 2`))
	for steps, words := range map[string]string{
		`create: [2, 0]`:    "slot 0 of j has finished",
		`create: [2, 6]`:    "slot 6 of j has finished or is gone",
		`create: [2, 1]`:    "slot 1 of j has a task",
		`create: [2, 2]`:    "slot 2 of j has a task",
		`create: [2, 3, 4]`: "concurrency of 3",
		`conclude: true`:    "has not ended",
	} {
		f.refuses(stale, words, "%s",
			pass(f.Service(1), `stop {task %s} prune %s %s`, ref(f.task("j", 1)), ref(f.task("j", 0)), steps))
	}
	f.refuses(notFound, "is gone", `reconcile {service: 9}`)
}

func TestPlanCommitsWhatFitsUnlessItIsAllAtOnce(t *testing.T) {
	f := newFixture(t)
	f.apply("s", `count: 3`, `resources {cpu_millis: 1500 memory_bytes: 100}`)
	f.create("s", 0, 1, 2)
	placements := placement(f.task("s", 0), 1, "") + placement(f.task("s", 1), 1, "") + placement(f.task("s", 2), 1, "")
	f.refuses(noRoom, "n1 lacks CPU", `place {service: 1 all_at_once: true %s}`, placements)

	refusals := f.do(`place {service: 1 %s}`, placements).Refusals
	equal(t, "refusals", len(refusals), 1)
	equal(t, "the task refused", refusals[0].Task, f.task("s", 2).Id)
	equal(t, "held", f.NodeResources(1).Used, fit.Amount{CPU: 3000, Memory: 200})
	equal(t, "placing a task twice", f.place("s", 0, "").GetCode(), stale)
}

func TestPlacementIsRefusedAfter(t *testing.T) {
	spec := func(concurrency int) string { return fmt.Sprint(`mode: MODE_JOB count: 2 concurrency: `, concurrency) }
	for words, change := range map[string]func(*fixture){
		"task 2 is no longer wanted":   func(f *fixture) { f.act("j", "RERUN") },
		"j is at its concurrency of 1": func(f *fixture) { f.apply("j", spec(1), ``) },
		"n1 is unreachable":            func(f *fixture) { f.do(`mark_unreachable: 1`) },
		"there is no node 1":           func(f *fixture) { f.changeNode("n1", "REMOVE") },
	} {
		f := newFixture(t)
		f.apply("j", spec(2), ``)
		f.start("j", 0)
		f.create("j", 1)
		change(f)
		equal(t, "the refusal", f.place("j", 1, "").GetMessage(), words)
	}
}

func TestGrantsAreExclusiveAndComeBackWhenTheTaskEnds(t *testing.T) {
	f := newFixture(t)
	pool := func(values string) { f.do(`apply {pools {name: "p" pool {values {values: [%s]}}}}`, values) }
	grant := func(slot uint64, value string) string {
		return f.place("s", slot, fmt.Sprintf(`grants {pool: "p" value: %q}`, value)).GetMessage()
	}
	pool(`"a", "b"`)
	f.apply("s", `count: 2`, `claims: "p"`)
	f.create("s", 0, 1)
	equal(t, "no grant", f.place("s", 0, "").GetCode(), grantTaken)
	equal(t, "a free value", grant(0, "a"), "")
	equal(t, "a held value", grant(1, "a"), `"a" of pool p is held`)
	equal(t, "a foreign value", grant(1, "z"), `pool p has no value "z"`)

	pool(`"b"`)
	f.reconcile("s", `stop {task %s}`, ref(f.task("s", 0)))
	equal(t, "a shrunken pool", grant(1, "b"), "pool p is exhausted")
	f.report("s", 0, "STOPPED")
	equal(t, "once the holder has ended", grant(1, "b"), "")
}

func TestSuccessorStartsOnceAllItsVictimsHaveEnded(t *testing.T) {
	f := newFixture(t)
	f.apply("small", `count: 3`, `resources {cpu_millis: 2000}`)
	f.apply("large", `priority: 60 preempt: true`, `resources {cpu_millis: 4000}`)
	f.start("small", 0, 1)
	f.create("large", 0)
	first, second := ` victims `+ref(f.task("small", 0)), ` victims `+ref(f.task("small", 1))
	equal(t, "too few victims", f.place("large", 0, first).GetCode(), noRoom)
	equal(t, "one named twice", f.place("large", 0, first+first).GetMessage(),
		fmt.Sprintf("task %d is not there to be stopped", f.task("small", 0).Id))
	equal(t, "enough", f.place("large", 0, first+second), nil)
	equal(t, "a victim", f.task("small", 1).Desired, desireStop)

	f.report("small", 0, "STOPPED")
	equal(t, "with one victim left", f.task("large", 0).Desired, desireHold)
	f.create("small", 2)
	equal(t, "taking what was freed", f.place("small", 2, "").GetCode(), noRoom)
	f.report("small", 1, "STOPPED")
	equal(t, "with none left", f.task("large", 0).Desired, desireRun)
}

func TestRefreshGrowsATaskOnlyIfItsNodeHasRoom(t *testing.T) {
	for _, spec := range []string{job, ``} {
		f := newFixture(t)
		f.apply("x", spec+`count: 2`, `resources {memory_bytes: 400}`)
		f.start("x", 0, 1)
		f.apply("x", spec+`count: 2`, `resources {memory_bytes: 600}`)
		f.reconcile("x", `refresh %s refresh %s`, ref(f.task("x", 0)), ref(f.task("x", 1)))
		equal(t, "memory", [2]int64{f.task("x", 0).MemoryBytes, f.task("x", 1).MemoryBytes}, [2]int64{600, 400})
		equal(t, "the task without room carries on", f.task("x", 1).Desired, desireRun)
	}
}

func TestARestartDuringAHeldUpdateNeedsOnlyTheVolumesOfItsOwnTemplate(t *testing.T) {
	f := newEngineFixture(t)
	f.apply("db", ``, noData)
	f.start("db", 0)
	f.apply("migrate", job, ``)
	f.apply("db", `after: "migrate"`, mounting(`volume: "data" external: true`))
	f.report("db", 0, "FAILED")

	f.start("db", 0)
	equal(t, "the revision that runs", f.task("db", 0).Revision, 1)
}
