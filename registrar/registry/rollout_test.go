package registry

import "testing"

func TestATaskThatHasJustBegunToServeIsNotStoppedForBeingOutOfDate(t *testing.T) {
	f := newFixture(t)
	f.apply("web", `count: 2`, ``)
	f.create("web", 0, 1)
	for slot := range uint64(2) {
		equal(t, "the refusal", f.place("web", slot, ""), nil)
	}
	f.apply("web", `count: 2`, `shell: "new"`)
	f.report("web", 0, "RUNNING")
	f.reconcile("web", `stop {task %s reason: %[3]q} stop {task %[2]s reason: %[3]q}`, ref(f.task("web", 0)),
		ref(f.task("web", 1)), ReasonReplaced)
	equal(t, "the task that serves", f.task("web", 0).Desired, desireRun)
	equal(t, "the task that has not started", f.task("web", 1).Desired, desireStop)
}

func TestAnUpdateGoesOnIfItsServiceIsStartedBeforeItsTasksAreStopped(t *testing.T) {
	for _, verb := range []string{"LOAD", "STOP"} {
		f := newFixture(t)
		f.apply("web", ``, ``)
		f.start("web", 0)
		f.act("web", verb)
		f.act("web", "START")
		equal(t, "an update of what is up to date", f.service("web").Rollout.Active(), false)

		f.apply("web", ``, `shell: "new"`)
		f.act("web", verb)
		f.act("web", "START")
		equal(t, "the update after "+verb, f.service("web").Rollout.GetState(), updating)
	}
}

func TestATaskThatHasJustBegunToServeIsNotEvictedByADrain(t *testing.T) {
	f := newFixture(t)
	f.apply("web", `count: 2`, ``)
	f.create("web", 0, 1)
	for slot := range uint64(2) {
		equal(t, "the refusal", f.place("web", slot, ""), nil)
	}
	f.changeNode("n1", "DRAIN")
	f.report("web", 0, "RUNNING")
	f.do(`evict {node: 1 stop {task %s reason: "draining"} stop {task %s reason: "draining"}}`, ref(f.task("web", 0)),
		ref(f.task("web", 1)))
	equal(t, "the task that serves", f.task("web", 0).Desired, desireRun)
	equal(t, "the task that has not started", f.task("web", 1).Desired, desireStop)
}
