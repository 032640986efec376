package registry

import (
	"fmt"
	"testing"

	"github.com/troupe/troupe/messages"
)

func mounting(mount string) string {
	return fmt.Sprintf(`container {image: "db" mounts {target: "/data" %s}}`, mount)
}

const (
	noData     = `container {image: "db"}`
	startFirst = `update {order: UPDATE_ORDER_START_FIRST}`
)

var (
	onPath     = mounting(`path: "/srv/db"`)
	onShared   = mounting(`volume: "data" shared: true`)
	onOwn      = mounting(`volume: "data"`)
	onReadOnly = mounting(`path: "/srv/db" read_only: true`)
)

// newEngineFixture has nodes 1 and 2, which run containers and processes.
func newEngineFixture(t *testing.T) *fixture {
	f := newFixture(t)
	f.register("n2")
	for _, node := range []int{1, 2} {
		f.do(`set_drivers {node: %d drivers {name: "docker"} drivers {name: "process"}}`, node)
	}
	return f
}

func TestTheDefaultOrderOverlapsTasksOnlyWhereThatIsSafe(t *testing.T) {
	for name, c := range map[string]struct {
		spec, was, next string
		node            uint64
		stopsFirst      bool
	}{
		"a container with no data":       {"", noData, noData, 1, false},
		"a path":                         {"", onPath, onPath, 1, true},
		"a path, with replicas":          {"count: 3", onPath, onPath, 1, true},
		"a path, on another node":        {"", onPath, onPath, 2, true},
		"a path that only the old has":   {"", onPath, noData, 1, true},
		"a path that only the new has":   {"", noData, onPath, 1, true},
		"a read-only path":               {"", onReadOnly, onReadOnly, 1, false},
		"a scratch volume":               {"", mounting("scratch: true"), mounting("scratch: true"), 1, false},
		"a shared volume":                {"count: 2", onShared, onShared, 1, true},
		"a single process":               {"", "", "", 1, true},
		"a single process that moves":    {"", "", "", 2, false},
		"a process that was a container": {"", noData, "", 1, true},
		"a process with replicas":        {"count: 2", "", "", 1, false},
		"start-first with a path":        {startFirst, onPath, onPath, 1, false},
		"start-first with a shared one":  {startFirst, onShared, onShared, 1, false},
		"start-first with a process":     {startFirst, "", "", 1, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newEngineFixture(t)
			f.apply("db", c.spec, c.was)
			f.start("db", 0)
			old := f.task("db", 0)
			f.apply("db", c.spec, c.next+` env {key: "RELEASE" value: "2"}`)
			f.reconcile("db", `replace {task %s reason: "updated"}`, ref(old))
			f.do(`place {service: %d %s}`, old.Service, placement(f.task("db", 0), c.node, ""))

			equal(t, "the new task's node", f.task("db", 0).Node, c.node)
			equal(t, "the new task is held", f.task("db", 0).Desired == desireHold, c.stopsFirst)
			equal(t, "the old task is stopped", f.taskAt(old.Ref()).Desired == desireStop, c.stopsFirst)
		})
	}
}

func TestAGlobalProcessStopsFirst(t *testing.T) {
	f := newFixture(t)
	f.apply("exporter", "mode: MODE_GLOBAL", "")
	f.start("exporter", 1)
	equal(t, "it stops first", f.service("exporter").StopsFirst(f.task("exporter", 1), 1), true)
}

func TestATaskThatWritesToAPathStopsBeforeItMoves(t *testing.T) {
	for template, stops := range map[string]bool{onPath: true, onReadOnly: false, "": false} {
		f := newEngineFixture(t)
		f.apply("db", "", template)
		f.start("db", 0)
		old := f.task("db", 0)
		f.do(`place {service: %d all_at_once: true moves {service: %[1]d placement {slot: 0 task: %d node: 2}}}`,
			old.Service, old.Id)
		equal(t, "the new task is held, with "+template, f.task("db", 0).Desired == desireHold, stops)
	}
}

func TestANewTaskWaitsForAWriterOfARemovedService(t *testing.T) {
	for name, c := range map[string]struct {
		oldName, spec, was, next string
		waits                    bool
	}{
		"the same name and path":      {"db", "", onPath, onPath, true},
		"the same name and volume":    {"db", "", onOwn, onOwn, true},
		"the same single process":     {"db", "", "", "", true},
		"a job of the same name":      {"db", "mode: MODE_JOB", onPath, onPath, true},
		"another name, the same path": {"old", "", onPath, mounting(`path: "/srv/db/"`), true},
		"another name, same volume":   {"old", "", onOwn, onOwn, true},
		"another name and path":       {"old", "", onPath, mounting(`path: "/srv/other"`), false},
		"two readers":                 {"old", "", onReadOnly, onReadOnly, false},
		"no data":                     {"db", "", noData, noData, false},
		"start-first":                 {"db", startFirst, onPath, onPath, false},
	} {
		t.Run(name, func(t *testing.T) {
			f := newEngineFixture(t)
			f.apply(c.oldName, c.spec, c.was)
			f.start(c.oldName, 0)
			old := f.task(c.oldName, 0)
			f.act(c.oldName, "REMOVE")
			f.apply("db", c.spec, c.next)
			equal(t, "it is held", f.placed(0).Desired == desireHold, c.waits)
			f.stopped(old)
			equal(t, "once the old task has ended", f.task("db", 0).Desired, desireRun)
		})
	}
}

func TestTheOnlySlotWaitsForTheWriterOfASlotThatIsGone(t *testing.T) {
	f := newEngineFixture(t)
	f.apply("db", "itemised: true", onPath, "a")
	f.start("db", 0)
	old := f.task("db", 0)
	f.apply("db", "itemised: true", onPath, "b")
	f.reconcile("db", `stop {task %s}`, ref(old))
	equal(t, "while the old task lives", f.placed(1).Desired, desireHold)
	f.stopped(old)
	equal(t, "once it has ended", f.task("db", 1).Desired, desireRun)
}

func TestASlotGetsNoNewTaskWhileItsOldOneIsStopping(t *testing.T) {
	for name, c := range map[string]struct {
		spec  string
		again func(f *fixture)
	}{
		"scaled down and up": {"", func(f *fixture) { f.apply("db", "count: 0", onPath); f.apply("db", "", onPath) }},
		"run again":          {"mode: MODE_JOB", func(f *fixture) { f.act("db", "RERUN") }},
	} {
		t.Run(name, func(t *testing.T) {
			f := newEngineFixture(t)
			f.apply("db", c.spec, onPath)
			f.start("db", 0)
			f.reconcile("db", `stop {task %s}`, ref(f.task("db", 0)))
			c.again(f)
			f.refuses(stale, "has a task", "%s", pass(f.service("db").Service, "create: 0"))
		})
	}
}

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

func TestATaskWithoutALeaseDoesNotWaitButItsLeasedSuccessorDoes(t *testing.T) {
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
