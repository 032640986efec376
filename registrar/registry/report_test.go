package registry

import (
	"strings"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/fit"
)

func TestReportsThatAreIgnored(t *testing.T) {
	f := newFixture(t)
	f.apply("j", job+`count: 3`, ``)
	f.start("j", 0)
	f.run("j", "SUCCEEDED", 1)
	f.create("j", 2)
	running, ended, unplaced := ref(f.task("j", 0)), ref(f.task("j", 1)), ref(f.task("j", 2))
	for _, test := range []struct {
		name        string
		node        int
		task, state string
		refusals    int
	}{
		{"a lower state", 1, running, "TASK_STATE_STARTING", 0},
		{"the same state", 1, running, "TASK_STATE_RUNNING", 0},
		{"an unknown state", 1, running, "75", 0},
		{"a second end", 1, ended, "TASK_STATE_LOST", 0},
		{"another node's task", 2, running, "TASK_STATE_FAILED", 1},
		{"a placed task, from no node", 0, running, "TASK_STATE_FAILED", 1},
		{"an unplaced task, from a node", 1, unplaced, "TASK_STATE_FAILED", 1},
		{"the success of an unplaced task", 0, unplaced, "TASK_STATE_SUCCEEDED", 0},
		{"an unknown task", 1, "{service: 1 id: 99}", "TASK_STATE_FAILED", 0},
	} {
		outcome := f.do(`report {node: %d statuses {task %s state: %s}}`, test.node, test.task, test.state)
		equal(t, "refusals of "+test.name, len(outcome.Refusals), test.refusals)
		equal(t, test.name+" wrote", f.wrote, false)
	}
	f.report("j", 2, `FAILED reason: "a voter said no"`)
	f.expectSlots("j", "osf")
}

func TestWhatAnEndMeansForItsSlot(t *testing.T) {
	for _, test := range []struct {
		name, spec string
		ends       []string
		want       string
	}{
		{"a job's success", job, []string{"SUCCEEDED"}, "s"},
		{"a job's only attempt", job, []string{"FAILED"}, "f"},
		{"attempts left", job + `restart {max_attempts: 3}`, []string{"FAILED", "FAILED"}, "o"},
		{"exactly its attempts", job + `restart {max_attempts: 3}`, []string{"FAILED", "FAILED", "FAILED"}, "f"},
		{"a success at last", job + `restart {max_attempts: 2}`, []string{"FAILED", "SUCCEEDED"}, "s"},
		{"a fatal code", job + `restart {max_attempts: 3 fatal_exit_codes: 2}`, []string{
			"FAILED exit_code: 1", "FAILED exit_code: 2",
		}, "f"},
		{"an interruption is no success", job, []string{"STOPPED exit_code: 0"}, "o"},
		{"interruptions spend no attempt", job + `restart {max_attempts: 2}`, []string{
			"STOPPED exit_code: 1", "LOST", "FAILED",
		}, "o"},
		{"a service always restarts", ``, []string{"SUCCEEDED", "FAILED", "SUCCEEDED"}, "o"},
		{"only on failure", `restart {condition: RESTART_CONDITION_ON_FAILURE}`, []string{"FAILED", "SUCCEEDED"}, "s"},
		{"never", `restart {condition: RESTART_CONDITION_NONE}`, []string{"FAILED"}, "f"},
		{"ends outside the window", `restart {max_attempts: 2 window {seconds: 60}}`, []string{
			"FAILED", "FAILED", "FAILED",
		}, "o"},
		{"ends inside the window", `restart {max_attempts: 2 window {seconds: 61}}`, []string{"FAILED", "FAILED"}, "f"},
	} {
		t.Run(test.name, func(t *testing.T) {
			f := newFixture(t)
			f.apply("x", test.spec, `resources {cpu_millis: 4000}`)
			for _, end := range test.ends {
				f.run("x", end, 0)
				f.now = f.now.Add(time.Minute)
			}
			f.expectSlots("x", test.want)
			equal(t, "resources held", f.NodeResources(1).Used, fit.Amount{})

			f.reconcile("x", `prune %s`, ref(f.task("x", 0)))
			f.expectSlots("x", test.want)
		})
	}
}

func TestRestartDelayDoublesToItsCapAndALongRunResetsIt(t *testing.T) {
	f := newFixture(t)
	f.apply("s", `restart {delay {seconds: 1} max_delay {seconds: 5}}`, ``)
	for _, run := range []struct{ lasts, delay time.Duration }{{0, 1}, {0, 2}, {0, 4}, {0, 5}, {5, 5}, {6, 1}, {0, 2}} {
		f.start("s", 0)
		f.now = f.now.Add(run.lasts * time.Second)
		f.report("s", 0, "FAILED")
		equal(t, "delay", time.Unix(0, f.Attempts(1, 0).NotBefore).Sub(f.now), run.delay*time.Second)
	}
	f.create("s", 0)
	equal(t, "the next task", f.task("s", 0).Desired, desireHold)
	equal(t, "its placement", f.place("s", 0, "").GetCode(), stale)
}

func TestATasksReasonIsKeptOrCutShort(t *testing.T) {
	f := newFixture(t)
	f.apply("s", `count: 2`, ``)
	f.start("s", 0)
	f.reconcile("s", `stop {task %s reason: "it was replaced"}`, ref(f.task("s", 0)))
	f.report("s", 0, `STOPPED reason: "signal TERM"`)
	equal(t, "a stopped task's", f.task("s", 0).Reason, "it was replaced")

	f.run("s", `FAILED reason: "x`+strings.Repeat("é", maxReasonBytes)+`"`, 1)
	equal(t, "a long one, cut between characters", f.task("s", 1).Reason, "x"+strings.Repeat("é", maxReasonBytes/2-1))
}
