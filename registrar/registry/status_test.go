package registry

import (
	"strings"
	"testing"
)

func TestAServicesStateReadinessAndTroubleFollowItsTasks(t *testing.T) {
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
	endProbation := func(f *fixture) { f.reconcile("x", `end_probation: true`) }
	loseNode := func(f *fixture) {
		f.do(`mark_unreachable: 1`)
		f.do(`evict {node: 1 mark_lost %s}`, ref(f.task("x", 1)))
	}

	for _, test := range []struct {
		name, spec string
		history    func(*fixture)
		state      string
		ready      bool
		trouble    Trouble
	}{
		{"a new service", ``, then(), "WAITING", false, NoTrouble},
		{"no replicas", `count: 0`, then(), "RUNNING", true, NoTrouble},
		{"some replicas", `count: 2`, then(start(0), endProbation), "RUNNING", false, NoTrouble},
		{"replicas that have just started", `count: 2`, start(0, 1), "RUNNING", false, NoTrouble},
		{"all replicas", `count: 2`, then(start(0, 1), endProbation), "RUNNING", true, NoTrouble},
		{"too many replicas", `count: 2`, then(start(0, 1), endProbation, act("SCALE count: 1")), "RUNNING",
			false, NoTrouble},
		{"old replicas", ``, then(start(0), act("RESTART")), "UPDATING", false, NoTrouble},
		{"a stopped service", ``, then(start(0), act("STOP")), "STOPPED", false, TroubleStopped},
		{"a replica that gave up", `count: 2` + once, then(start(0), run("FAILED", 1)), "RUNNING", false,
			TroubleSlotsFailed},
		{"all replicas gave up", once, run("FAILED", 0), "FAILED", false, TroubleSlotsFailed},
		{"a global service", global, then(start(1), endProbation), "RUNNING", true, NoTrouble},
		{"a global service with no node", global, then(start(1), loseNode), "WAITING", false, NoTrouble},
		{"a new job", job, then(), "WAITING", false, NoTrouble},
		{"a running job", job, start(0), "RUNNING", false, NoTrouble},
		{"a job that succeeded", job, then(run("SUCCEEDED", 0), conclude), "SUCCEEDED", true, NoTrouble},
		{"a job with one failure", job + `count: 2`, then(run("SUCCEEDED", 0), run("FAILED", 1), conclude), "FAILED",
			false, TroubleFailed},
		{"a global job", `mode: MODE_GLOBAL_JOB`, then(run("SUCCEEDED", 1), conclude), "SUCCEEDED", true, NoTrouble},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newFixture(t)
			f.apply("x", test.spec, ``)
			test.history(f)
			x := f.service("x")
			equal(t, "state", strings.TrimPrefix(x.State().String(), "SERVICE_STATE_"), test.state)
			equal(t, "ready", x.Ready(), test.ready)
			equal(t, "trouble", x.Trouble(), test.trouble)
			equal(t, "stuck", x.Stuck(), test.trouble != NoTrouble)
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

func TestABlockerIsPermanentOnlyIfSomeoneMustAct(t *testing.T) {
	f := newFixture(t)
	expect := func(service, name string, cause BlockCause) *Blocker {
		t.Helper()
		blocker := f.service(service).BlockedBy()
		equal(t, "the blocker", blocker.Name, name)
		equal(t, "the cause", blocker.Cause, cause)
		equal(t, "permanent", blocker.Permanent(), cause != BlockNotReady)
		equal(t, "stuck", f.service(service).Stuck(), cause != BlockNotReady)
		return blocker
	}
	f.apply("migrate", job+`count: 2`, ``)
	f.apply("db", `after: "migrate"`, ``)
	f.apply("web", `after: "db"`, ``)
	f.create("db", 0)
	f.create("web", 0)
	f.run("migrate", "SUCCEEDED", 0)
	expect("db", "migrate", BlockNotReady)
	expect("web", "db", BlockNotReady)

	f.run("migrate", "FAILED", 1)
	f.reconcile("migrate", `conclude: true`)
	next := expect("web", "db", BlockIndirect).Next
	equal(t, "what holds up db", *next, Blocker{Name: "migrate", Service: next.Service, Cause: BlockTrouble})

	f.act("migrate", "RERUN_FAILED")
	f.run("migrate", "SUCCEEDED", 1)
	f.reconcile("migrate", `conclude: true`)
	equal(t, "the blocker once it has succeeded", f.service("db").BlockedBy(), nil)
	f.act("migrate", "REMOVE")
	expect("db", "migrate", BlockMissing)
}

func TestADependencyWithATaskOnASilentNodeIsNotReady(t *testing.T) {
	f := newFixture(t)
	f.apply("x", global, ``)
	f.apply("y", `after: "x"`, ``)
	f.start("x", 1)
	f.do(`mark_unreachable: 1`)
	equal(t, "the cause", f.service("y").BlockedBy().Cause, BlockNotReady)
}
