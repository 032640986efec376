package registry

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

const (
	job      = `mode: MODE_JOB concurrency: 10 `
	itemised = job + `itemised: true `
	global   = `mode: MODE_GLOBAL `
	once     = ` restart {max_attempts: 1} `
)

func TestUnchangedApplyWritesNothing(t *testing.T) {
	f := newFixture(t)
	request := func(id, spec string, items ...string) string {
		return fmt.Sprintf(`apply {request_id: %q applied_by: %[1]q pools {name: "p" pool {count: 2}} %s}`,
			id, declaration("j", itemised+spec, `claims: "p"`, items...))
	}
	for _, change := range f.do("%s", request("first", ``, "a", "b")).Changes {
		equal(t, change.Kind, change.Action, "created")
	}
	for _, change := range f.do("%s", request("second", `priority: 50 namespace: "default"`, "b", "a", "b")).Changes {
		equal(t, change.Kind, change.Action, "unchanged")
	}
	equal(t, "wrote", f.wrote, false)
}

func TestApplyIsWholeOrNothing(t *testing.T) {
	f := newFixture(t)
	f.apply("first", ``, ``)
	f.apply("second", `after: "first"`, ``)
	f.apply("j", itemised, ``, "a", "b")
	f.run("j", "SUCCEEDED", 0)

	sound := `request_id: "r" pools {name: "p" pool {count: 1}}` + declaration("new", `after: "second"`, ``) +
		declaration("j", itemised, `shell: "other"`, "c")
	f.refuses(invalid, `there is no pool "q"`, `apply {%s %s}`, sound, declaration("bad", ``, `claims: "q"`))
	f.refuses(invalid, `there is no service or job "absent"`, `apply {%s %s}`, sound,
		declaration("bad", `after: "absent"`, ``))
	f.refuses(invalid, `in namespace other`, `apply {%s %s}`, sound,
		declaration("bad", `namespace: "other" after: "first"`, ``))
	f.refuses(invalid, `new → second → first → new is a cycle`, `apply {%s %s}`, sound,
		declaration("first", `after: "new"`, ``))
	f.refuses(conflict, `is a replicated service, and cannot become a global job`, `apply {%s %s}`, sound,
		declaration("first", `mode: MODE_GLOBAL_JOB`, ``))
	f.do(`apply {%s}`, sound)
	equal(t, "the ID after refusals", f.service("new").Id, 4)
}

func TestCycleAcrossSeparateAppliesIsRefused(t *testing.T) {
	f := newFixture(t)
	f.do(`apply {%s %s}`, declaration("b", `after: "a"`, ``), declaration("a", ``, ``))
	f.apply("c", `after: "b"`, ``)
	f.refuses(invalid, "a → c → b → a is a cycle", `apply {%s}`, declaration("a", `after: "c"`, ``))

	f.act("a", "REMOVE")
	f.refuses(invalid, "a → c → b → a is a cycle", `apply {%s}`, declaration("a", `after: "c"`, ``))
}

func TestWhatAChangeRunsAgain(t *testing.T) {
	for _, test := range []struct {
		spec, template          string
		rerunsJob, rollsService bool
	}{
		{``, `shell: "other"`, true, true},
		{``, `argv: "true"`, true, true},
		{``, `env {key: "A" value: "1"}`, true, true},
		{``, `workdir: "/srv"`, false, true},
		{``, `source_dir: "/srv"`, false, true},
		{``, `claims: "p"`, false, true},
		{``, `resources {memory_bytes: 10}`, false, false},
		{``, `stop {signal: "INT"}`, false, false},
		{`priority: 90`, ``, false, false},
		{`restart {max_attempts: 9}`, ``, false, false},
		{`labels {key: "a" value: "b"}`, ``, false, false},
	} {
		t.Run(test.spec+test.template, func(t *testing.T) {
			f := newFixture(t)
			f.do(`apply {pools {name: "p" pool {count: 1}} %s %s}`, declaration("j", job, ``), declaration("s", ``, ``))
			f.run("j", "SUCCEEDED", 0)
			f.reconcile("j", `conclude: true`)

			equal(t, "action", f.apply("j", job+test.spec, test.template), "updated")
			equal(t, "the job's iteration rose", f.service("j").Iteration == 1, test.rerunsJob)
			equal(t, "its outcome is gone", f.service("j").Outcome == noOutcome, test.rerunsJob)
			f.expectSlots("j", map[bool]string{true: "o", false: "s"}[test.rerunsJob])

			f.apply("s", test.spec, test.template)
			equal(t, "the service's iteration rose", f.service("s").Iteration == 1, test.rollsService)
			agentsNeedIt := test.template != "" || strings.HasPrefix(test.spec, "restart")
			equal(t, "new tasks refer to the new revision", f.service("s").TemplateRevision == 2, agentsNeedIt)
		})
	}
}

func TestItemsKeepTheirSlots(t *testing.T) {
	f := newFixture(t)
	f.apply("j", itemised, ``, "a", "b", "c", "a")
	f.run("j", "FAILED", 0)
	f.run("j", "SUCCEEDED", 1)
	f.start("j", 2)
	f.expectSlots("j", "fso")

	equal(t, "action", f.apply("j", itemised, ``, "d", "b"), "updated")
	equal(t, "revision", f.service("j").Revision, 1)
	equal(t, "attempts of a removed item", f.Attempts(1, 0), nil)
	f.report("j", 2, "SUCCEEDED")
	f.expectSlots("j", "-s-o")

	f.apply("j", itemised, ``, "a", "b", "d")
	f.expectSlots("j", "-s-oo")
	f.create("j", 3, 4)
	equal(t, "items", f.task("j", 3).Item+f.task("j", 4).Item, "da")
}

func TestChangingOneOfManyItemsWritesLittle(t *testing.T) {
	f := newFixture(t)
	items := make([]string, 3000)
	for i := range items {
		items[i] = fmt.Sprint("item", i)
	}
	f.apply("j", itemised, ``, items...)
	items[300] = "new"
	f.writer.Apply(operation(t, `apply {%s}`, declaration("j", itemised, ``, items...)), f.now)
	effects, snapshot := f.writer.EndBatch(9)
	equal(t, "pages written", len(effects.Put.ItemPages), 2)
	equal(t, "items", fmt.Sprintf("%q %q %q", snapshot.Item(1, 300), snapshot.Item(1, 2999), snapshot.Item(1, 3000)),
		`"" "item2999" "new"`)
}

func TestScalingAJobDownAndUpRepeatsNothing(t *testing.T) {
	f := newFixture(t)
	f.apply("j", job+`count: 5`, ``)
	f.run("j", "SUCCEEDED", 0, 2)
	f.run("j", "FAILED", 3)
	f.start("j", 4)

	f.act("j", "SCALE count: 1")
	f.report("j", 4, "SUCCEEDED")
	f.expectSlots("j", "s")
	f.reconcile("j", `conclude: true`)
	equal(t, "outcome", f.service("j").Outcome, succeeded)

	f.act("j", "SCALE count: 6")
	f.expectSlots("j", "sosfso")
	equal(t, "outcome with more to do", f.service("j").Outcome, noOutcome)
}

func TestScalingAServiceDownAndUpGivesFreshSlots(t *testing.T) {
	f := newFixture(t)
	f.apply("s", `count: 3`+once, ``)
	f.run("s", "FAILED", 0, 2)
	f.act("s", "SCALE count: 2")
	f.act("s", "SCALE count: 3")
	f.expectSlots("s", "foo")
	equal(t, "attempts", f.Attempts(1, 2), nil)
}

func TestRevisionsAreBoundedButThoseInUseStay(t *testing.T) {
	f := newFixture(t)
	kept := func() string {
		var numbers []uint32
		for revision := range revisionTable.Values(f.db) {
			numbers = append(numbers, revision.Number)
		}
		return fmt.Sprint(numbers)
	}
	f.apply("s", ``, ``)
	f.start("s", 0)
	for priority := range 10 {
		f.apply("s", fmt.Sprint(`priority: `, priority+1), `shell: "other"`)
	}
	equal(t, "with the live task's and the template's", kept(), "[1 2 7 8 9 10 11]")
	f.report("s", 0, "STOPPED")
	f.create("s", 0)
	equal(t, "with the one to roll back to", kept(), "[1 2 7 8 9 10 11]")
	f.reconcile("s", `end_rollout: true`)
	equal(t, "once the update has finished", kept(), "[2 7 8 9 10 11]")
	for count := range 10 {
		f.act("s", fmt.Sprint(`SCALE count: `, count+2))
	}
	equal(t, "after scaling", kept(), "[2 7 8 9 10 11 21]")
}

func TestServicesAndPoolsAreListedByName(t *testing.T) {
	f := newFixture(t)
	f.do(`apply {pools {name: "q" pool {count: 1}} pools {name: "p" pool {count: 1}}}`)
	f.apply("a", `namespace: "other"`, ``)
	for _, name := range []string{"d", "c", "b", "a"} {
		f.apply(name, ``, ``)
	}
	f.act("c", "REMOVE")
	var names []string
	for service := range f.ServicesFrom("default", "b") {
		names = append(names, service.Namespace+"/"+service.Name)
	}
	for pool := range f.Pools() {
		names = append(names, pool.Name)
	}
	if want := []string{"default/b", "default/d", "other/a", "p", "q"}; !slices.Equal(names, want) {
		t.Errorf("got %v, want %v", names, want)
	}
}
