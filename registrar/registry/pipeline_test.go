package registry

import (
	"fmt"
	"testing"
)

// Random pipelines are compared with a model in scheduler/reconcile. These are the cases that it leaves out.

func follower(name, of string) string {
	return declaration(name, fmt.Sprintf(`%s items_from: %q`, itemJob, of), fmt.Sprintf(`outputs: "out" inputs {job: %q}`, of))
}

func gatherer(name, of string) string {
	return declaration(name, `mode: MODE_JOB`, fmt.Sprintf(`outputs: "out" inputs {job: %q}`, of))
}

// newPipeline has the jobs a, b and c, which share three items.
func newPipeline(t *testing.T, specOfA string) *fixture {
	f := newBatchFixture(t)
	f.do(`apply {%s %s %s}`, follower("c", "b"), follower("b", "a"), declaration("a", itemJob+specOfA, `outputs: "out"`, "x", "y", "z"))
	return f
}

func TestASlotStartsOnceItsOwnItemHasSucceededUpstream(t *testing.T) {
	f := newPipeline(t, ``)
	f.run("a", succeededWith("of y"), 1)
	f.refuses(stale, "slot 0 of b waits for an upstream job", "%s", pass(f.service("b").Service, `create: 0`))
	f.start("b", 1)
	task := f.task("b", 1)
	equal(t, "the task", fmt.Sprintf("%s %s/%s", task.Item, task.Inputs[0].Directory, task.Inputs[0].Tree), "y a/"+tree("of y"))
}

func TestAFailureBlocksItsItemDownstreamUntilItIsTriedAgain(t *testing.T) {
	f := newPipeline(t, ``)
	f.run("a", "FAILED", 1)
	f.expectSlots("c", "ofo")
	equal(t, "the reason", f.FirstFailure(f.service("c").Id).Reason, "not run, because slot 1 of a has failed")
	f.refuses(conflict, "slot 1 of c was not run, because slot 1 of a has failed: `troupe rerun c --failed`",
		`act {actions {name: "c" verb: VERB_RERUN_SLOTS slots {first: 1 last: 1}}}`)

	equal(t, "the change", f.act("c", "RERUN_FAILED"), "rerun")
	for _, name := range []string{"a", "b", "c"} {
		f.expectSlots(name, "ooo")
	}
}

func TestJobsDownstreamOfOneThatGivesUpDoWhatTheyCanAndFail(t *testing.T) {
	f := newPipeline(t, ` max_failures: 1`)
	f.run("a", succeededWith("a"), 0)
	f.run("a", "FAILED", 1)
	f.conclude("a")
	for _, name := range []string{"b", "c"} {
		equal(t, name+" ends with a slot left to run", f.service(name).FinalOutcome(), noOutcome)
		f.run(name, succeededWith(name), 0)
		f.conclude(name)
		f.expectSlots(name, "sfo")
		equal(t, "what "+name+" ends with", fmt.Sprint(f.service(name).Outcome, " ", f.service(name).GaveUpUpstream()), fmt.Sprint(failed, " a"))
	}
	f.refuses(conflict, "a has reached max_failures", `act {actions {name: "a" verb: VERB_RERUN_SLOTS slots {}}}`)

	f.act("a", "RERUN_SLOTS slots {first: 1 last: 1}")
	f.expectSlots("c", "soo")
	equal(t, "the outcome of c", f.service("c").Outcome, noOutcome)
}

func TestSlotsAreRerunByNumberOrByNode(t *testing.T) {
	f := newBatchFixture(t)
	f.apply("j", `mode: MODE_JOB count: 6`, ``)
	f.run("j", "SUCCEEDED", 0, 1, 2, 3, 4)
	f.refuses(notFound, "j has no slot 6", `act {actions {name: "j" verb: VERB_RERUN_SLOTS slots {first: 2 last: 6}}}`)
	f.refuses(notFound, `no results on a node "n2"`, `act {actions {name: "j" verb: VERB_RERUN_SLOTS node: "n2"}}`)
	equal(t, "rerunning an open slot", f.act("j", "RERUN_SLOTS slots {first: 5 last: 5}"), "unchanged")
	f.act("j", "RERUN_SLOTS slots {first: 3 last: 3} slots {last: 1}")
	f.expectSlots("j", "oososo")
	f.changeNode("n1", "REMOVE")
	f.act("j", `RERUN_SLOTS node: "n1"`)
	f.expectSlots("j", "oooooo")
}

func TestPipelinesThatCouldNotRunAreRefused(t *testing.T) {
	f := newPipeline(t, ``)
	f.apply("plain", `mode: MODE_JOB`, ``)
	for words, declared := range map[string]string{
		`each: there is no job "none"`:       follower("d", "none"),
		`inputs: there is no job "none"`:     gatherer("d", "none"),
		"plain has no outputs":               gatherer("d", "plain"),
		"plain is not a job with items":      declaration("d", itemJob+` items_from: "plain"`, ``),
		"a → c → b → a is a cycle":           follower("a", "c"),
		"cycle":                              declaration("a", itemJob, `outputs: "out" inputs {job: "c"}`, "x"),
		`job "b": inputs: a has no outputs`:  declaration("a", itemJob, ``, "x"),
		`job "b": each: a is not a job with`: declaration("a", `mode: MODE_JOB`, `outputs: "out"`),
	} {
		f.refuses(invalid, words, `apply {%s}`, declared)
	}
	f.refuses(conflict, "b has the items of a", `act {actions {name: "b" verb: VERB_ADD_ITEMS items: "w"}}`)
	f.refuses(conflict, "outputs of b are used by c", `act {actions {name: "b" verb: VERB_REMOVE}}`)
	f.do(`act {actions {name: "b" verb: VERB_REMOVE} actions {name: "c" verb: VERB_REMOVE}}`)
}

func TestOutputsAreKeptWhileAJobStillNeedsThemAndMadeAgainOnceGone(t *testing.T) {
	f := newPipeline(t, ``)
	finish := func(name string) {
		f.run(name, succeededWith(name), 0, 1, 2)
		f.conclude(name)
	}
	finish("a")
	equal(t, "a expires before b has run", f.expire("a", 2*week), false)
	finish("b")
	finish("c")
	equal(t, "a and b expire", f.expire("a", 0) && f.expire("b", week), true)

	f.act("c", "RERUN_SLOTS slots {first: 1 last: 1}")
	for _, name := range []string{"a", "b", "c"} {
		f.expectSlots(name, "sos")
	}
}

// chain declares a → b → c by `after` alone.
func chain(commandOfA string, items ...string) string {
	return declaration("c", `mode: MODE_JOB after: "b"`, ``) + declaration("b", `mode: MODE_JOB after: "a"`, ``) +
		declaration("a", itemJob, fmt.Sprintf(`shell: %q`, commandOfA), items...)
}

func (f *fixture) expectChanges(want, format string, args ...any) {
	f.t.Helper()
	got := ""
	for _, change := range f.do(format, args...).Changes {
		got += fmt.Sprintf("%s %s, ", change.Name, change.Action)
	}
	equal(f.t, "the changes", got, want+", ")
}

func TestJobsAfterOneThatRanAgainAreRerunOnlyOnRequest(t *testing.T) {
	for _, edited := range []string{chain("other", "x"), chain("true", "x", "y")} {
		f := newBatchFixture(t)
		f.do(`apply {%s}`, chain("true", "x"))
		for _, name := range []string{"a", "b", "c"} {
			f.run(name, "SUCCEEDED", 0)
			f.conclude(name)
		}
		f.expectChanges("c unchanged, b unchanged, a unchanged", `apply {rerun_stale: true %s}`, chain("true", "x"))
		f.expectChanges("c unchanged, b unchanged, a updated", `apply {%s}`, edited)
		equal(t, "what a plan says", fmt.Sprint(f.StaleJobs([]uint64{1, 2, 3})), "map[1:b 2:a]")
		f.expectChanges("c rerun, b rerun, a unchanged", `apply {rerun_stale: true %s}`, edited)
		f.expectSlots("c", "o")
		f.expectChanges("c unchanged, b unchanged, a unchanged", `apply {rerun_stale: true %s}`, edited)
	}
}

func TestAJobThatHasOnlyWaitedIsNotStale(t *testing.T) {
	f := newBatchFixture(t)
	f.do(`apply {%s}`, chain("true", "x"))
	f.run("a", "SUCCEEDED", 0)
	f.conclude("a")
	f.create("b", 0)
	f.act("a", "RERUN")
	equal(t, "b is stale", f.service("b").IsStale(), false)
}

func TestATickOfAScheduleRerunsTheJobsThatTakeItsOutputs(t *testing.T) {
	f := newPipeline(t, ` schedule {cron: "* * * * *"}`)
	for range 2 {
		f.now = f.now.Add(week)
		f.reconcile("a", `tick: %d`, f.now.UnixNano())
		for _, name := range []string{"a", "b", "c"} {
			f.expectSlots(name, "ooo")
			f.run(name, succeededWith(name), 0, 1, 2)
			f.conclude(name)
		}
	}
}

func TestAChangeThatAwaitedATickRunsOnceTheScheduleIsGone(t *testing.T) {
	const schedule = ` schedule {cron: "* * * * *"}`
	job := func(spec, command, file string) string {
		template := fmt.Sprintf(`shell: %q send_items: true inputs {job: "a"}`, command)
		return fmt.Sprintf(`services {spec {name: "j" %s template {%s}} items: "x" item_files: %q}`,
			itemJob+spec, template, tree(file))
	}
	for _, change := range []struct{ name, command, file, upstream, slots string }{
		{"none", "old", "old", "old", "s"},
		{"command", "new", "old", "old", "o"},
		{"file", "old", "new", "old", "o"},
		{"upstream", "old", "old", "new", "o"},
	} {
		t.Run(change.name, func(t *testing.T) {
			f := newBatchFixture(t)
			upstream := func(command string) {
				if f.apply("a", `mode: MODE_JOB`, fmt.Sprintf(`outputs: "out" shell: %q`, command)) != "unchanged" {
					f.run("a", succeededWith(command), 0)
					f.conclude("a")
				}
			}
			upstream("old")
			f.do(`apply {%s}`, job(schedule, "before the run", "old"))
			f.do(`apply {%s}`, job(schedule, "old", "old"))
			f.act("j", "RERUN")
			f.run("j", "SUCCEEDED", 0)
			f.conclude("j")

			upstream(change.upstream)
			f.do(`apply {%s}`, job(schedule, change.command, change.file))
			f.expectSlots("j", "s")
			f.do(`apply {%s}`, job("", change.command, change.file))
			f.expectSlots("j", change.slots)
		})
	}
}

func TestMemoryIsRaisedAfterRunningOutAsFarAsANodeHasIt(t *testing.T) {
	f := newBatchFixture(t)
	f.apply("j", `mode: MODE_JOB count: 2 restart {max_attempts: 5 delay {} memory_factor: 2}`,
		fmt.Sprintf(`resources {memory_bytes: %d}`, 300<<20))
	const outOfMemory = "FAILED result {out_of_memory: true}"
	var held []int64
	for _, end := range []string{"FAILED", outOfMemory, "FAILED", outOfMemory, "SUCCEEDED"} {
		f.start("j", 0)
		held = append(held, f.NodeResources(1).Used.Memory>>20)
		f.report("j", 0, end)
	}
	f.start("j", 1)
	held = append(held, f.NodeResources(1).Used.Memory>>20)
	equal(t, "MiB held by each attempt, and then by another slot", fmt.Sprint(held), "[300 300 600 600 1000 300]")
}

func TestATaskThatIsHeldInPlaceOfAnotherHasItsInputs(t *testing.T) {
	f := newPipeline(t, ``)
	f.run("a", succeededWith("of x"), 0)
	f.start("b", 0)
	f.act("b", "LOAD")
	f.reconcile("b", `stop_and_hold %s`, ref(f.task("b", 0)))
	held := f.task("b", 0)
	equal(t, "the held task", fmt.Sprintf("%v %s", held.Desired, held.Inputs[0].Tree), fmt.Sprint(desireHold, " ", tree("of x")))
}
