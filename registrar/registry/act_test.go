package registry

import (
	"slices"
	"strings"
	"testing"
)

func TestActionsThatMakeNoSenseAreRefusedWithTheirRequest(t *testing.T) {
	f := newFixture(t)
	f.apply("s", ``, ``)
	f.apply("g", global, ``)
	f.apply("each", itemised, ``, "a")
	f.apply("elsewhere", `namespace: "other"`, ``)
	f.apply("ended", job+`count: 0`, ``)
	f.reconcile("ended", `conclude: true`)

	const request = `act {actions {name: "s" verb: VERB_RESTART} actions {name: %q verb: VERB_%s}}`
	f.refuses(notFound, `no service or job "absent"`, request, "absent", "STOP")
	f.refuses(notFound, "but there is one in other", request, "elsewhere", "STOP")
	f.refuses(conflict, "cannot be scaled", request, "g", "SCALE")
	f.refuses(conflict, "change its list", request, "each", "SCALE")
	f.refuses(conflict, "use rerun", request, "each", "RESTART")
	f.refuses(conflict, "use restart", request, "s", "RERUN")
	f.refuses(conflict, "use restart", request, "s", "RERUN_FAILED")
	f.refuses(conflict, "has ended", request, "ended", "START")
}

func TestActionsThatChangeNothingWriteNothing(t *testing.T) {
	f := newFixture(t)
	f.apply("s", `count: 2`, ``)
	f.apply("stopped", `stopped: true`, ``)
	f.apply("ended", job, ``)
	f.run("ended", "SUCCEEDED", 0)
	f.reconcile("ended", `conclude: true`)
	for _, action := range []string{"s SCALE count: 2", "s START", "stopped STOP", "ended STOP", "ended RERUN_FAILED"} {
		name, verb, _ := strings.Cut(action, " ")
		equal(t, action, f.act(name, verb), "unchanged")
		equal(t, action+" wrote", f.wrote, false)
	}
}

func TestStoppedJobKeepsItsProgress(t *testing.T) {
	f := newFixture(t)
	f.apply("j", job+`count: 3`, ``)
	f.run("j", "SUCCEEDED", 0)
	f.run("j", "FAILED", 1)
	equal(t, "action", f.act("j", "STOP"), "stopped")
	f.refuses(stale, "starts no more tasks", "%s", pass(f.service("j").Service, `create: 2`))
	equal(t, "action", f.act("j", "START"), "started")
	f.expectSlots("j", "sfo")
	f.start("j", 2)
}

func TestRerunFailedRunsOnlyWhatHasNotSucceeded(t *testing.T) {
	f := newFixture(t)
	spec := job + `count: 3 max_failures: 1 restart {max_attempts: 2}`
	f.apply("j", spec, ``)
	f.run("j", "SUCCEEDED", 0)
	f.run("j", "FAILED", 1, 1)
	f.refuses(stale, "starts no more tasks", "%s", pass(f.service("j").Service, `create: 2`))
	f.reconcile("j", `conclude: true`)
	f.apply("j", spec, `resources {memory_bytes: 100}`)
	equal(t, "outcome after more memory", f.service("j").Outcome, failed)

	f.act("j", "RERUN_FAILED")
	equal(t, "iteration", f.service("j").Iteration, 0)
	f.run("j", "FAILED", 1)
	f.expectSlots("j", "soo")
	equal(t, "attempt", f.task("j", 1).Attempt, 3)
	equal(t, "memory", f.task("j", 1).MemoryBytes, 100)
}

func TestRerunBeginsAgainAndIgnoresOldTasks(t *testing.T) {
	f := newFixture(t)
	f.apply("j", `mode: MODE_JOB count: 3 concurrency: 1`, ``)
	f.run("j", "SUCCEEDED", 0)
	f.run("j", "FAILED", 1)
	f.start("j", 2)
	f.act("j", "RERUN")
	f.refuses(stale, "concurrency of 1", "%s", pass(f.service("j").Service, `create: 0`))
	f.report("j", 2, "SUCCEEDED")
	f.expectSlots("j", "ooo")
	f.create("j", 1)
	equal(t, "iteration and attempt", [2]uint32{f.task("j", 1).Iteration, f.task("j", 1).Attempt}, [2]uint32{1, 1})
}

func TestServiceThatGaveUpIsRevivedBy(t *testing.T) {
	for name, revive := range map[string]func(*fixture){
		"start":         func(f *fixture) { f.act("s", "START") },
		"restart":       func(f *fixture) { f.act("s", "RESTART") },
		"more memory":   func(f *fixture) { f.apply("s", once, `resources {memory_bytes: 1}`) },
		"more attempts": func(f *fixture) { f.apply("s", `restart {max_attempts: 2}`, ``) },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.apply("s", once, ``)
			f.run("s", "FAILED", 0)
			f.apply("s", once+`priority: 1`, ``)
			f.expectSlots("s", "f")
			revive(f)
			f.expectSlots("s", "o")
		})
	}
}

func TestRemovalFreesTheNameAtOnceAndEverythingElseInTheEnd(t *testing.T) {
	f := newFixture(t)
	f.apply("j", itemised, ``, "a", "b")
	f.run("j", "FAILED", 0)
	f.start("j", 1)
	ended, live := f.task("j", 0), f.task("j", 1)
	f.refuses(stale, "has not been removed", "%s", pass(f.Service(1), `purge: true`))
	f.act("j", "REMOVE")
	equal(t, "the name's next use", f.apply("j", ``, ``), "created")

	finish := pass(f.Service(1), `prune %s prune %s purge: true`, ref(ended), ref(live))
	f.refuses(stale, "still has tasks", "%s", finish)
	f.do(`report {node: 1 statuses {task %s state: TASK_STATE_STOPPED}}`, ref(live))
	f.do("%s", finish)
	equal(t, "the new service", f.service("j").Id, 2)
	equal(t, "services and revisions", [2]int{serviceTable.Len(f.db), revisionTable.Len(f.db)}, [2]int{1, 1})
	equal(t, "other rows", itemTable.Len(f.db)+progressTable.Len(f.db)+attemptsTable.Len(f.db)+taskTable.Len(f.db), 0)
	checkDerived(t, f.Snapshot)
}

func TestAChangeOfItemsIsCreditedToWhoeverMadeIt(t *testing.T) {
	f := newFixture(t)
	f.apply("s", `itemised: true`, ``, "a")
	f.do(`act {applied_by: "ann" actions {name: "s" verb: VERB_ADD_ITEMS items: "b"}}`)
	equal(t, "after an addition", f.service("s").AppliedBy, "ann")
	f.do(`act {applied_by: "bob" actions {name: "s" verb: VERB_REMOVE_ITEMS items: "a"}}`)
	equal(t, "after a removal", f.service("s").AppliedBy, "bob")
}

func TestApplyingAListLeavesTheItemsThatWereAddedAtRunTime(t *testing.T) {
	for _, mode := range []string{"MODE_REPLICATED", "MODE_JOB"} {
		f, spec := newFixture(t), "itemised: true mode: "+mode
		items := func() string { return strings.Join(slices.Collect(f.Items(f.service("s").Id)), " ") }
		f.apply("s", spec, ``, "a", "b")
		f.do(`act {actions {name: "s" verb: VERB_ADD_ITEMS items: ["b", "x", "y", "z"]}}`)
		equal(t, "the same file", f.apply("s", spec, ``, "a", "b"), "unchanged")
		equal(t, "it wrote", f.wrote, false)

		f.apply("s", spec, `shell: "other"`, "a", "x")
		equal(t, "after a file with other work and other items", items(), "a x y z")
		f.act("s", "ROLLBACK")
		f.apply("s", spec, ``, "a")
		equal(t, "once the file has had x and dropped it", items(), "a y z")

		f.do(`act {actions {name: "s" verb: VERB_REMOVE_ITEMS items: ["a", "y"]}}`)
		f.apply("s", spec, ``, "c")
		equal(t, "after a removal", items(), "z c")
		f.refuses(conflict, `such as "z", and they do not suit its columns`, `apply {%s}`,
			declaration("s", spec, `item_format {columns: ["P", "Q"]}`, "1,2"))
		checkDerived(t, f.Snapshot)
	}
}
