package registry

import (
	"fmt"
	"slices"
	"testing"
	"time"
)

func (f *fixture) changeNode(node, verb string) string {
	f.t.Helper()
	return f.do(`change_node {name: %q verb: NODE_VERB_%s}`, node, verb).Changes[0].Action
}

func (f *fixture) lastEvent() string {
	events := slices.Collect(f.Events(0))
	last := events[len(events)-1]
	return last.Kind + " " + last.Name
}

func TestJoiningAdmitsANodeThatTakesNoTasksYet(t *testing.T) {
	f := newFixture(t)
	const join = `join_node {name: "n2" node {key: "n2" state: NODE_STATE_READY}}`
	equal(t, "its ID", f.do(join).Provider, 2)
	equal(t, "its state", f.Provider(2).GetNode().State, nodeJoining)
	equal(t, "its ID when it asks again", f.do(join).Provider, 2)
	equal(t, "asking again wrote", f.wrote, false)
	f.refuses(exists, "another agent is named n2", `join_node {name: "n2" node {key: "other"}}`)
	f.refuses(invalid, "only a node", `join_node {name: "p" pool {count: 1}}`)

	f.do(`register_node {id: 2 name: "n2" node {key: "n2"}}`)
	equal(t, "ready once it has connected", f.NodeResources(2).Schedulable, true)
	equal(t, "removing", f.changeNode("n2", "REMOVE"), "removed")
	f.refuses(removed, "was removed", join)
}

func TestJoiningReplacesOnlyAnUnreachableNamesake(t *testing.T) {
	f := newFixture(t)
	f.apply("s", ``, ``)
	f.start("s", 0)
	const join = `join_node {name: "n1" node {key: "other"}}`
	f.refuses(exists, "another agent is named n1", join)
	f.do(`mark_unreachable: 1`)
	f.do(join)
	equal(t, "the name's node", f.NodeNamed("n1").Id, 2)
	equal(t, "the old node's task", f.task("s", 0).State, taskLost)
	equal(t, "the old node's return", f.CheckNode(1, "n1").GetCode(), removed)
}

func TestAnAdmittedAgentCannotTakeAnothersName(t *testing.T) {
	f := newFixture(t)
	f.register("n2")
	const rename = `register_node {id: 2 name: %q node {key: "n2"}}`
	f.refuses(exists, "another agent is named n1", rename, "n1")
	f.do(`mark_unreachable: 1`)
	f.refuses(exists, "another agent is named n1", rename, "n1")
	f.do(rename, "n3")
	equal(t, "its new name", f.NodeNamed("n3").GetId(), 2)
	equal(t, "its old name", f.NodeNamed("n2"), nil)
}

func TestAnAdminsChangesSurviveRegistering(t *testing.T) {
	f := newFixture(t)
	const register = `register_node {id: 1 name: "n1" node {key: "n1"
		labels {key: "os" value: "linux"} labels {key: "rack" value: "a"} labels {key: "ssd" value: "yes"} %s}}`
	labels := func() string { return fmt.Sprint(f.Provider(1).GetNode().EffectiveLabels()) }
	f.do(register, ``)
	equal(t, "labelling",
		f.changeNode("n1", `LABEL set_labels {key: "rack" value: "b"} unset_labels: "ssd"`), "labelled")
	equal(t, "draining", f.changeNode("n1", "DRAIN"), "draining")
	f.do(register, ``)
	equal(t, "registering unchanged wrote", f.wrote, false)

	f.do(`mark_unreachable: 1`)
	f.do(register, `drain_deadline: 1 set_labels {key: "rack" value: "c"} unset_labels: "os" removed: true`)
	equal(t, "labels", labels(), "map[os:linux rack:b]")
	equal(t, "the deadline", f.Provider(1).GetNode().DrainDeadline, f.now.Add(time.Hour).UnixNano())
	equal(t, "present and ready", [2]bool{
		f.NodeResources(1).Reachable, f.NodeResources(1).Schedulable,
	}, [2]bool{true, false})

	f.changeNode("n1", `LABEL set_labels {key: "ssd" value: "new"} unset_labels: "rack"`)
	equal(t, "labels changed back", labels(), "map[os:linux ssd:new]")
}

func TestDrainKeepsItsDeadlineUnlessGivenAnother(t *testing.T) {
	f := newFixture(t)
	f.refuses(notFound, "no node", `change_node {name: "n2" verb: NODE_VERB_DRAIN}`)
	equal(t, "resuming a ready node", f.changeNode("n1", "RESUME"), "unchanged")
	f.changeNode("n1", "DRAIN")
	f.now = f.now.Add(time.Minute)
	equal(t, "draining again", f.changeNode("n1", "DRAIN"), "unchanged")
	equal(t, "it wrote", f.wrote, false)
	f.changeNode("n1", "DRAIN deadline {}")
	equal(t, "a deadline of now", f.Provider(1).GetNode().DrainDeadline, f.now.UnixNano())
	f.changeNode("n1", "RESUME")
	equal(t, "ready", f.NodeResources(1).Schedulable, true)
	equal(t, "event", f.lastEvent(), "node.resumed n1")
}

func TestEvictionThatNoLongerAppliesDoesNothing(t *testing.T) {
	for _, test := range []struct{ name, before, evict string }{
		{"a loss on a ready node", ``, `node: 1 mark_lost %s`},
		{"a stop on a ready node", ``, `node: 1 stop {task %s}`},
		{"a loss on a draining node", `change_node {name: "n1" verb: NODE_VERB_DRAIN}`, `node: 1 mark_lost %s`},
		{"a stop without a drain", `mark_unreachable: 1`, `node: 1 stop {task %s}`},
		{"a loss from another node", `mark_unreachable: 2`, `node: 2 mark_lost %s`},
		{"a stop from another node", `change_node {name: "n2" verb: NODE_VERB_DRAIN}`, `node: 2 stop {task %s}`},
	} {
		f := newFixture(t)
		f.register("n2")
		f.apply("s", ``, ``)
		f.start("s", 0)
		f.do("%s", test.before)
		f.do(`evict {`+test.evict+`}`, ref(f.task("s", 0)))
		equal(t, test.name+" wrote", f.wrote, false)
	}
}

func TestRemovedNodeLingersUntilItsLeasedTaskHasEnded(t *testing.T) {
	for name, end := range map[string]string{
		"it is evicted":             `evict {node: 1 mark_lost %s}`,
		"its report was on the way": `report {node: 1 statuses {task %s state: TASK_STATE_FAILED}}`,
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.apply("plain", ``, ``)
			f.apply("leased", ``, `leased: true`)
			f.start("plain", 0)
			f.start("leased", 0)
			f.changeNode("n1", "REMOVE")
			equal(t, "the plain task", f.task("plain", 0).State, taskLost)
			f.refuses(stale, "has a task", "%s", pass(f.service("leased").Service, `create: 0`))
			equal(t, "the record lingers", f.Provider(1).GetNode().GetRemoved(), true)

			const back = `register_node {id: 1 name: "n1" node {key: "n1"}}`
			f.refuses(removed, "was removed", back)
			f.refuses(removed, "was removed", `join_node {name: "n1" node {key: "n1"}}`)
			f.refuses(notFound, "no node", `change_node {name: "n1" verb: NODE_VERB_REMOVE}`)
			equal(t, "the name's next ID", f.do(`join_node {name: "n1" node {key: "new"}}`).Provider, 2)

			f.do(end, ref(f.task("leased", 0)))
			equal(t, "the record afterwards", f.Provider(1), nil)
			equal(t, "the name's node", f.NodeNamed("n1").GetId(), 2)
			f.refuses(removed, "was removed", back)
			f.create("leased", 0)
		})
	}
}

func TestRestartsInPlaceAreCountedOnceAndSpendAttempts(t *testing.T) {
	for limit, want := range map[int]string{3: "f", 4: "o"} {
		f := newFixture(t)
		f.apply("s", fmt.Sprintf(`restart {max_attempts: %d}`, limit), ``)
		f.start("s", 0)
		f.report("s", 0, `RUNNING restarts: 2 started_at: 7`)
		equal(t, "restarts", f.task("s", 0).Restarts, 2)
		equal(t, "started", f.task("s", 0).StartedAt, 7)
		f.report("s", 0, `RUNNING restarts: 1`)
		equal(t, "an older count wrote", f.wrote, false)
		f.report("s", 0, `FAILED restarts: 2`)
		equal(t, "runs", f.Attempts(1, 0).Runs, 3)
		f.expectSlots("s", want)
	}
}
