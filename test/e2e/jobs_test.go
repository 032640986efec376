package e2e

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
)

const (
	completions = 2000
	concurrency = 16
	gatedFrom   = 600
)

// countFile is a job whose tasks note their start and end, and from some slot on wait for a gate.
var countFile = fmt.Sprintf(`troupe: 1
jobs:
  count:
    completions: %d
    concurrency: %d
    command: |
      echo "start $TROUPE_SLOT" >>runs
      if [ "$TROUPE_SLOT" -ge %d ]; then until [ -e gate ]; do sleep 0.1; done; fi
      echo "slot $TROUPE_SLOT"
      echo "end $TROUPE_SLOT" >>runs
`, completions, concurrency, gatedFrom)

// webFile is a service whose tasks note their own process ID, their child's and their keeper's.
const webFile = `troupe: 1
services:
  web:
    replicas: 2
    command: |
      trap 'echo goodbye; echo "$TROUPE_SLOT" >>farewells; exit 0' TERM
      sleep 600 &
      echo "$$ $! $PPID" >>pids
      wait
`

// checkRunLog checks that each slot ran once, and that the job kept to its concurrency and used it.
func checkRunLog(t *testing.T, runs []string) {
	t.Helper()
	seen, live, most := map[string]int{}, 0, 0
	for _, line := range runs {
		seen[line]++
		if strings.HasPrefix(line, "start") {
			live++
		} else {
			live--
		}
		most = max(most, live)
	}
	for slot := range completions {
		starts := seen[fmt.Sprint("start ", slot)]
		ends := seen[fmt.Sprint("end ", slot)]
		if starts != 1 || ends != 1 {
			t.Fatalf("slot %d started %d times and ended %d times", slot, starts, ends)
		}
	}
	if len(runs) != 2*completions || most != concurrency {
		t.Errorf("the log of runs has %d lines, and at most %d tasks ran at once", len(runs), most)
	}
}

func TestEachSlotRunsOnceWithinConcurrency(t *testing.T) {
	w := newWorld(t)
	w.write("count.yaml", countFile)
	run := w.start("run", "--local", "count.yaml")
	w.awaitLines("runs", 2*gatedFrom+concurrency)
	w.write("gate", "")
	run.exits(0).says("succeeded: 2000 of 2000 slots")
	checkRunLog(t, w.lines("runs"))

	var want []string
	for slot := range completions {
		want = append(want, fmt.Sprintf("count/%d | slot %[1]d\n", slot))
	}
	got := slices.Sorted(strings.Lines(run.stdout.String()))
	if !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("want one line from each slot, and got %d:\n%s", len(got), run)
	}
}

func TestKilledDaemonResumes(t *testing.T) {
	w := newWorld(t)
	w.write("count.yaml", countFile)
	w.write("web.yaml", webFile)
	dev := w.dev("count.yaml", "web.yaml")
	config := w.lines("data/admin.yaml")
	waiter := w.start("wait", "count")
	w.awaitLines("pids", 2)

	// First with every task at the gate, so that all of them end while there is no daemon.
	w.awaitLines("runs", 2*gatedFrom+concurrency)
	dev.signal(syscall.SIGKILL).wait()
	w.write("gate", "")
	w.awaitLines("runs", 2*(gatedFrom+concurrency))
	dev = w.dev("count.yaml", "web.yaml").prints("job count unchanged", "service web unchanged")

	// Then in full flow.
	w.awaitLines("runs", completions)
	dev.signal(syscall.SIGKILL).wait()
	w.dev("count.yaml", "web.yaml")

	waiter.exits(0)
	checkRunLog(t, w.lines("runs"))
	w.expectStatus(status{Name: "count", State: "succeeded", Desired: completions, Succeeded: completions})
	w.expectStatus(status{Name: "web", State: "running", Desired: 2, Running: 2})
	if pids := w.pids(); len(pids) != 6 || slices.ContainsFunc(pids, func(pid int) bool { return !alive(pid) }) {
		t.Errorf("the service did not keep its processes: %v", pids)
	}
	if !slices.Equal(config, w.lines("data/admin.yaml")) {
		t.Error("the client config changed")
	}
}

func TestLongListIsAccepted(t *testing.T) {
	w := newWorld(t)
	var items strings.Builder
	for i := range 50_000 {
		fmt.Fprintf(&items, "%079d\n", i)
	}
	w.write("items.txt", items.String())
	w.write("big.yaml",
		"troupe: 1\njobs:\n  big: {command: [echo, '${TROUPE_ITEM}'], each: {file: items.txt}, state: stopped}\n")
	dev := w.dev()
	w.run(0, "apply", "big.yaml").prints("job big created")

	dev.signal(syscall.SIGKILL).wait()
	w.dev()
	w.run(0, "apply", "big.yaml").prints("job big unchanged")
	if got := look[status](w, "status", "big"); got.Desired != 50_000 || got.State != "stopped" {
		t.Errorf("the status is %+v", got)
	}
	w.run(0, "start", "big")
	w.start("logs", "big", "-f").prints("| 00000000000000000000")
	w.run(0, "stop", "big")
}

func TestRerunFailedRunsOnlyThose(t *testing.T) {
	w := newWorld(t)
	var items strings.Builder
	for i := range 220 {
		fmt.Fprintf(&items, "scene %d\n", i)
	}
	w.write("items.txt", items.String())
	w.write("render.yaml", `troupe: 1
jobs:
  render:
    each: {file: items.txt}
    concurrency: 8
    resources: {memory: "${var.memory}"}
    command: |
      echo "$TROUPE_ITEM" >>runs
      case $TROUPE_ITEM in *7) [ -e fixed ] || { echo "no room for $TROUPE_ITEM" >&2; exit 9; } ;; esac
`)
	w.dev()
	w.run(1, "run", "render.yaml", "--var", "memory=16MiB").
		says("198 of 220 slots succeeded, 22 failed", "slot 7 (scene 7): ", "| no room for scene 7", "and 2 more",
			"troupe rerun render --failed")
	var failed []string
	for _, task := range look[[]task](w, "tasks", "render", "--failed") {
		failed = append(failed, task.Item)
		if task.State != "failed" || task.ExitCode == nil || *task.ExitCode != 9 {
			t.Errorf("a failed slot's task is %+v", task)
		}
	}

	w.write("fixed", "")
	w.must(os.Remove(w.path("runs")))
	w.run(0, "apply", "render.yaml", "--var", "memory=32MiB").prints("job render updated")
	w.expectStatus(status{Name: "render", State: "failed", Desired: 220, Succeeded: 198, Failed: 22})
	w.run(0, "rerun", "render", "--failed")
	w.run(0, "wait", "render")
	w.expectStatus(status{Name: "render", State: "succeeded", Desired: 220, Succeeded: 220})
	again := w.lines("runs")
	if len(failed) != 22 || !slices.Equal(slices.Sorted(slices.Values(again)), slices.Sorted(slices.Values(failed))) {
		t.Errorf("%q failed, and %q ran again", failed, again)
	}
}

func TestExampleVerifiesItsRepository(t *testing.T) {
	w := newWorld(t)
	// A copy, so that the test can see that nothing in it changes.
	for _, dir := range []string{"examples", "messages"} {
		w.must(os.CopyFS(w.path("tree/"+dir), os.DirFS(repository+"/"+dir)))
	}
	w.write("tree/a name with spaces", "text")
	before := w.files("tree")
	for range 2 {
		run := w.command("run", "--local", "examples/pipeline.yaml")
		run.cmd.Dir = w.path("tree")
		run.start().exits(0).prints(fmt.Sprintf("verified %d files", len(before)))
		said := strings.Count(run.stderr.String(), "succeeded:")
		if said != 3 || strings.Contains(run.stderr.String(), "[") {
			t.Errorf("want a summary of three jobs, and no log lines:\n%s", run)
		}
	}
	if after := w.files("tree"); !maps.Equal(before, after) {
		t.Error("the example changed the source tree")
	}
}
