package e2e

import (
	"fmt"
	"testing"
)

// Bash does not wait for the process in >(…).
func TestWhatACommandLeavesRunningFinishesItsResults(t *testing.T) {
	w := newWorld(t)
	w.write("list", "a\nb\nc\n")
	w.run(0, "run", "--local", "--name", "j", "--each", "list", "--collect", "copy", "--results", "r", "--",
		"bash", "-c", "seq 1000 | tee >(sleep 0.3; cat >copy) >/dev/null", "_", "{}")
	for slot := range 3 {
		if lines := w.lines(fmt.Sprintf("r/j/%d/files/copy", slot)); len(lines) != 1000 {
			t.Errorf("the file of slot %d has %d lines", slot, len(lines))
		}
	}
	w.run(0, "run", "--local", "--", "bash", "-c", "seq 1000 | tee >(sleep 0.3; wc -l) >/dev/null").prints("1000\n")
}

func TestOutputsThatMayBeCutShortFailTheRun(t *testing.T) {
	w := newWorld(t)
	w.write("j.yaml", `troupe: 1
jobs:
  j:
    command: (touch out; exec sleep 600) & until [ -e out ]; do sleep 0.05; done
    outputs: [out]
    stop: {grace: 1s}
`)
	w.run(1, "run", "--local", "--data-dir", "data", "j.yaml").says(`may be cut short: "sleep" still ran 1s after`)
}
