package registry

import (
	"strings"
	"testing"
)

func TestStatus(t *testing.T) {
	then := func(steps ...func(*fixture)) func(*fixture) {
		return func(f *fixture) {
			for _, step := range steps {
				step(f)
			}
		}
	}
	start := func(slots ...uint64) func(*fixture) { return func(f *fixture) { f.start("x", slots...) } }
	run := func(end string, slot uint64) func(*fixture) { return func(f *fixture) { f.run("x", end, slot) } }
	act := func(verb string) func(*fixture) { return func(f *fixture) { f.act("x", verb) } }
	conclude := func(f *fixture) { f.reconcile("x", `conclude: true`) }
	vouch := func(f *fixture) { f.reconcile("x", `end_probation: true`) }
	loseNode := func(f *fixture) {
		f.do(`mark_unreachable: 1`)
		f.do(`evict {node: 1 mark_lost %s}`, ref(f.task("x", 1)))
	}

	for _, test := range []struct {
		name, spec string
		history    func(*fixture)
		state      string
		ready      bool
		hopeless   string
	}{
		{"a new service", ``, then(), "WAITING", false, ""},
		{"no replicas", `count: 0`, then(), "RUNNING", true, ""},
		{"some replicas", `count: 2`, then(start(0), vouch), "RUNNING", false, ""},
		{"replicas that have just started", `count: 2`, start(0, 1), "RUNNING", false, ""},
		{"all replicas", `count: 2`, then(start(0, 1), vouch), "RUNNING", true, ""},
		{"too many replicas", `count: 2`, then(start(0, 1), vouch, act("SCALE count: 1")), "RUNNING", false, ""},
		{"old replicas", ``, then(start(0), act("RESTART")), "UPDATING", false, ""},
		{"a stopped service", ``, then(start(0), act("STOP")), "STOPPED", false, "x is stopped"},
		{"a replica that gave up", `count: 2` + once, then(start(0), run("FAILED", 1)), "RUNNING", false, "x has given up on 1 of 2 slots"},
		{"all replicas gave up", once, run("FAILED", 0), "FAILED", false, "x has given up on 1 of 1 slots"},
		{"a global service", global, then(start(1), vouch), "RUNNING", true, ""},
		{"a global service with no node", global, then(start(1), loseNode), "WAITING", false, ""},
		{"a new job", job, then(), "WAITING", false, ""},
		{"a running job", job, start(0), "RUNNING", false, ""},
		{"a job that succeeded", job, then(run("SUCCEEDED", 0), conclude), "SUCCEEDED", true, ""},
		{"a job with one failure", job + `count: 2`, then(run("SUCCEEDED", 0), run("FAILED", 1), conclude), "FAILED", false, "x has failed"},
		{"a global job", `mode: MODE_GLOBAL_JOB`, then(run("SUCCEEDED", 1), conclude), "SUCCEEDED", true, ""},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newFixture(t)
			f.apply("x", test.spec, ``)
			test.history(f)
			x := f.service("x")
			equal(t, "state", strings.TrimPrefix(x.State().String(), "SERVICE_STATE_"), test.state)
			equal(t, "ready", x.Ready(), test.ready)
			equal(t, "hopeless", x.StuckReason(), test.hopeless)
		})
	}
}

func TestServiceIsNotReadyUntilASwappedItemRuns(t *testing.T) {
	f := newFixture(t)
	f.apply("s", `itemised: true`, ``, "a", "b")
	f.start("s", 0, 1)
	f.reconcile("s", `end_probation: true`)
	equal(t, "ready at first", f.service("s").Ready(), true)
	f.apply("s", `itemised: true`, ``, "b", "c")
	equal(t, "complete with the old item's task", f.service("s").Complete(), false)
	f.report("s", 0, "STOPPED")
	f.start("s", 2)
	f.reconcile("s", `end_probation: true`)
	equal(t, "ready with the new item's", f.service("s").Ready(), true)
	f.apply("s", `itemised: true`, ``, "b")
	f.report("s", 2, "STOPPED")
	equal(t, "ready without it", f.service("s").Ready(), true)
}

func TestGlobalJobEndsOnlyOnceItHasRunSomewhere(t *testing.T) {
	f := newFixture(t)
	f.apply("j", `mode: MODE_GLOBAL_JOB`, ``)
	f.do(`mark_unreachable: 1`)
	equal(t, "with no node", f.service("j").FinalOutcome(), noOutcome)
	f.register("n1")
	f.run("j", "SUCCEEDED", 1)
	f.reconcile("j", `conclude: true`)
	f.register("n2")
	equal(t, "open slots after a node joins", f.service("j").OpenSlotCount(), 0)
}

func TestBlockerNamesTheDependencyWithNumbers(t *testing.T) {
	f := newFixture(t)
	expect := func(name, reason string, never bool) {
		t.Helper()
		gotReason, gotNever := f.service(name).Blocker()
		equal(t, "reason", gotReason, reason)
		equal(t, "never", gotNever, never)
		equal(t, "hopeless", f.service(name).StuckReason() == reason && reason != "", never)
	}
	f.apply("migrate", job+`count: 2`, ``)
	f.apply("db", `after: "migrate"`, ``)
	f.apply("web", `after: "db"`, ``)
	f.create("db", 0)
	f.create("web", 0)
	f.run("migrate", "SUCCEEDED", 0)
	expect("db", "waits for migrate to succeed (1 of 2 done)", false)
	expect("web", "waits for db to be healthy (0 of 1 running)", false)

	f.run("migrate", "FAILED", 1)
	f.reconcile("migrate", `conclude: true`)
	expect("web", "waits for db, which waits for migrate, which has failed", true)

	f.act("migrate", "RERUN_FAILED")
	f.run("migrate", "SUCCEEDED", 1)
	f.reconcile("migrate", `conclude: true`)
	expect("db", "", false)
	f.act("migrate", "REMOVE")
	expect("db", "waits for migrate, which does not exist", true)
}

func TestAfterSaysWhenItsDependencyHasTooManyTasks(t *testing.T) {
	f := newFixture(t)
	f.apply("x", global, ``)
	f.apply("y", `after: "x"`, ``)
	f.start("x", 1)
	f.do(`mark_unreachable: 1`)
	reason, never := f.service("y").Blocker()
	equal(t, "the reason", reason, "waits for x, which still has 1 task that it no longer needs or cannot reach")
	equal(t, "for ever", never, false)
}
