package registry

import (
	"testing"

	"github.com/troupe/troupe/internal/fit"
)

func TestLostNodeLosesItsTasksAndMayReturn(t *testing.T) {
	f := newFixture(t)
	f.apply("j", job, `resources {cpu_millis: 1000}`)
	f.start("j", 0)
	f.do(`mark_unreachable: 1`)
	equal(t, "held until the task is declared lost", f.NodeResources(1).Used, fit.Amount{CPU: 1000})
	f.do(`mark_unreachable: 1`)
	equal(t, "marking it again wrote", f.wrote, false)
	f.do(`evict {node: 1 mark_lost %s}`, ref(f.task("j", 0)))
	equal(t, "the task", f.task("j", 0).State, taskLost)
	equal(t, "held", f.NodeResources(1).Used, fit.Amount{})

	equal(t, "its ID on return", f.register("n1"), 1)
	f.report("j", 0, "SUCCEEDED")
	f.expectSlots("j", "o")
	f.start("j", 0)
	equal(t, "attempt", f.task("j", 0).Attempt, 1)
	equal(t, "it is a replacement", f.task("j", 0).Replacement, true)
}

func TestANameIsTakenOverOnlyFromAnUnreachableNode(t *testing.T) {
	f := newFixture(t)
	const newcomer = `register_node {id: %d name: "n1" node {key: "other"}}`
	f.refuses(exists, "use another name", newcomer, 0)
	f.do(`mark_unreachable: 1`)
	f.refuses(exists, "is not this agent", newcomer, 1)
	equal(t, "the newcomer's ID", f.do(newcomer, 0).Provider, 2)
	f.refuses(removed, "was removed", `register_node {id: 1 name: "renamed" node {key: "n1"}}`)
}

func TestANodeCannotTakeAnotherProvidersID(t *testing.T) {
	f := newFixture(t)
	f.do(`apply {pools {name: "p" pool {count: 1}}}`)
	for _, id := range []uint64{1, f.Pool("p").Id} {
		f.refuses(exists, "is not this agent", `register_node {id: %d name: "n2" node {}}`, id)
	}
}

func TestPoolInUseIsNotRemoved(t *testing.T) {
	f := newFixture(t)
	const remove = `remove_pool {name: "p"}`
	f.refuses(notFound, "no pool", remove)
	f.do(`apply {pools {name: "p" pool {count: 1}} %s}`, declaration("s", ``, `claims: "p"`))
	f.create("s", 0)
	equal(t, "placing", f.place("s", 0, `grants {pool: "p" value: "0"}`), nil)
	f.refuses(conflict, "claimed by s", remove)
	f.apply("s", ``, ``)
	f.refuses(conflict, "still held by 1 task", remove)
	f.report("s", 0, "STOPPED")
	f.do(remove)
	equal(t, "the pool", f.Pool("p"), nil)
}

func TestGlobalServiceForgetsARemovedNode(t *testing.T) {
	f := newFixture(t)
	f.apply("s", global+once, ``)
	f.apply("j", `mode: MODE_GLOBAL_JOB`, ``)
	f.run("s", "FAILED", 1)
	f.run("j", "FAILED", 1)
	f.changeNode("n1", "REMOVE")
	equal(t, "the service's trouble", f.service("s").Trouble(), NoTrouble)
	equal(t, "its attempts", f.Attempts(1, 1), nil)
	equal(t, "the job's failures", f.service("j").Failed, 1)
}
