package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
)

// The first stage of the last item cannot end until the third stage of the first item has run.
const overlappingPipeline = `troupe: 1
jobs:
  read:
    each: {file: list}
    send_item: true
    env: &log {LOG: %q}
    command: |
      until [ $TROUPE_ITEM != in/z ] || grep -qs 'double in/x' $LOG; do sleep 0.05; done
      echo read $TROUPE_ITEM >>$LOG
      grep '^[0-9]*$' $TROUPE_ITEM >n || { echo not a number >&2; exit 3; }
    outputs: [n]
  square:
    each: {job: read}
    inputs: [{job: read}]
    env: *log
    command: echo square $TROUPE_ITEM >>$LOG; n=$(cat read/n); echo $((n * n)) >n
    outputs: [n]
  double:
    each: {job: square}
    inputs: [{job: square}]
    env: *log
    command: echo double $TROUPE_ITEM >>$LOG; echo $((2 * $(cat square/n))) >n
    outputs: [n]
  merge:
    inputs: [{job: double}]
    env: *log
    command: echo merge $(cat double/*/n) >>$LOG
  report:
    after: [merge]
    env: *log
    command: echo report >>$LOG
`

// expectRan checks the lines that tasks have added to the log, in any order, and empties it.
func (w *world) expectRan(want ...string) {
	got := w.lines("log")
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		w.fail("these ran: %q, want %q", got, want)
	}
	w.must(os.RemoveAll(w.path("log")))
}

func stagesOf(items ...string) (lines []string) {
	for _, item := range items {
		lines = append(lines, "read "+item, "square "+item, "double "+item)
	}
	return lines
}

func newPipelineWorld(t *testing.T) *world {
	w := newWorld(t)
	w.write("p.yaml", fmt.Sprintf(overlappingPipeline, w.path("log")))
	w.write("list", "in/x\nin/y\nin/z\n")
	for i, name := range []string{"x", "y", "z"} {
		w.write("in/"+name, fmt.Sprintln(i+1))
	}
	return w
}

func TestAPipelineOverlapsItsStagesAndRepeatsOnlyWhatHasChanged(t *testing.T) {
	for name, flags := range map[string]string{"on a cluster": "", "locally": "--local --cpu 4 --data-dir state"} {
		t.Run(name, func(t *testing.T) {
			w := newPipelineWorld(t)
			if flags == "" {
				w.dev()
			}
			run := strings.Fields("run p.yaml " + flags)
			w.run(0, run...)
			w.expectRan(append(stagesOf("in/x", "in/y", "in/z"), "merge 2 8 18", "report")...)

			w.write("in/x", "1\n")
			w.run(0, run...)
			w.expectRan()

			w.write("in/y", "5\n")
			w.run(0, run...)
			w.expectRan(append(stagesOf("in/y"), "merge 2 50 18", "report")...)

			w.write("in/w", "10\n")
			w.write("list", "in/w\nin/y\nin/z\n")
			w.run(0, run...)
			w.expectRan(append(stagesOf("in/w"), "merge 50 18 200", "report")...)
		})
	}
}

func TestAFailureInAPipelineHoldsUpOnlyItsItemAndTheLastStages(t *testing.T) {
	w := newPipelineWorld(t)
	w.dev()
	w.write("in/y", "five\n")
	const cause = "slot 1: not run, because slot 1 of read has failed"
	summary := w.run(1, "run", "p.yaml")
	w.expectRan(append(stagesOf("in/x", "in/z"), "read in/y")...)
	for _, line := range []string{
		"slot 1 (in/y): exit code 3", "job double failed: 2 of 3 slots succeeded, 1 failed upstream", cause,
		"waits for merge, which waits for double, which has failed",
	} {
		summary.says(line)
	}
	if why := w.run(0, "why", "double").stdout.String(); !strings.Contains(why, cause) || strings.Contains(why, "more") {
		w.fail("why says:\n%s", why)
	}
	if got := look[struct{ Failed, Blocked int }](w, "status", "square"); got.Failed != 1 || got.Blocked != 1 {
		w.fail("the status is %+v", got)
	}

	w.run(0, "rerun", "merge", "--failed")
	w.run(1, "wait", "double")
	w.expectRan("read in/y")

	w.write("in/y", "5\n")
	w.run(0, "run", "p.yaml")
	w.expectRan(append(stagesOf("in/y"), "merge 2 50 18", "report")...)

	w.run(0, "rerun", "square", "--slot", "0")
	w.run(0, "wait", "merge")
	w.expectRan("square in/x", "double in/x", "merge 2 50 18")
}

func TestNoStageRunsWithoutTheOutputsOfARunThatHadNone(t *testing.T) {
	const nightly = `troupe: 1
jobs:
  later: {after: [fetch], command: "true"}
  fetch:
    each: [x]
    schedule: "@yearly"
    command: echo 5 >n
`
	const stages = `    outputs: [n]
  copy:
    each: {job: fetch}
    inputs: [{job: fetch}]
    restart: {max_attempts: 1}
    command: cat fetch/n
  count:
    inputs: [{job: fetch}]
    restart: {max_attempts: 1}
    command: find . -name n | wc -l
`
	w := newWorld(t)
	w.dev()
	w.write("p.yaml", nightly)
	w.run(0, "apply", "p.yaml")
	w.run(0, "rerun", "fetch")
	w.run(0, "wait", "later")

	w.write("p.yaml", nightly+stages)
	w.run(0, "apply", "p.yaml")
	for _, name := range []string{"copy", "count"} {
		w.run(1, "wait", name).says("slot 0 of fetch ran before that job had outputs")
	}
	w.run(0, "rerun", "fetch")
	w.run(0, "wait", "copy", "count")
}
