//go:build system

package system

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/troupe/troupe/test/internal/lab"
	"github.com/troupe/troupe/test/internal/program"
)

const slots, concurrency = 100, 3

// loggedJob is a job whose tasks log their own starts and ends, so that what ran is known independently of what the
// cluster says. The tasks are slow until the job is told to hurry, so that it lasts through any faults.
// They print a line, unless there is a file named quiet.
type loggedJob struct{ l *lab.Lab }

func startLoggedJob(l *lab.Lab) loggedJob {
	l.Apply(fmt.Sprintf(`troupe: 1
jobs:
  work:
    completions: %d
    concurrency: %d
    resources: {cpu: 0.1}
    command: |
      echo "start $TROUPE_SLOT $TROUPE_TASK $TROUPE_NODE" >>$LAB/runs
      [ -e $LAB/quiet ] || echo some output
      if [ ! -e $LAB/hurry ]; then sleep 1.5; fi
      while [ $TROUPE_SLOT -ge %d ] && [ ! -e $LAB/hurry ]; do sleep 0.2; done
      echo "end $TROUPE_SLOT $TROUPE_TASK $TROUPE_NODE" >>$LAB/runs
`, slots, concurrency, slots-concurrency))
	return loggedJob{l}
}

// awaitRun waits until one more task has started on a machine.
func (g loggedJob) awaitRun(m *lab.Machine) {
	seen := len(g.l.Lines("runs"))
	g.l.Await("a task to start on "+m.Name, func() bool {
		return slices.ContainsFunc(g.l.Lines("runs")[seen:], func(line string) bool {
			return strings.HasPrefix(line, "start") && strings.HasSuffix(line, " "+m.Name)
		})
	})
}

// check lets the job end, and compares the log with the cluster's records. It returns the tasks that did not succeed.
func (g loggedJob) check() (others []lab.Task) {
	l, t := g.l, g.l.T
	l.Write("hurry", "")
	l.Run(0, "wait", "work")
	records, successes := map[string]lab.Task{}, map[int]int{}
	for _, task := range lab.Look[[]lab.Task](l, "tasks", "work") {
		records[task.ID] = task
		if task.State == "succeeded" {
			successes[task.Slot]++
		} else {
			others = append(others, task)
		}
	}

	started, ended, counted, done := map[string]bool{}, map[string]bool{}, 0, map[string]string{}
	for _, line := range l.Lines("runs") {
		fields := strings.Fields(line)
		slot, id := fields[1], fields[2]
		record, known := records[id]
		// A task that was lost may run on unseen, and no longer counts.
		counts := record.State == "succeeded"
		switch {
		case !known || strconv.Itoa(record.Slot) != slot || record.Node != fields[3]:
			t.Errorf("%q ran, and its record is %+v", line, record)
		case fields[0] == "end":
			ended[id] = true
			if counts {
				counted--
			}
		case started[id]:
			t.Errorf("task %s started twice", id)
		case done[slot] != "":
			t.Errorf("slot %s ran as task %s after task %s, which succeeded", slot, id, done[slot])
		case counts && counted == concurrency:
			t.Errorf("task %s started while %d ran", id, counted)
			fallthrough
		default:
			started[id] = true
			if counts {
				counted, done[slot] = counted+1, id
			}
		}
	}
	for id, record := range records {
		if record.State == "succeeded" && !ended[id] {
			t.Errorf("task %s is said to have succeeded, and never reached its end", id)
		}
	}
	for slot := range slots {
		if successes[slot] != 1 {
			t.Errorf("slot %d has %d successes", slot, successes[slot])
		}
	}
	return others
}

// checkEachRanOnce is check for faults that must disturb no task.
func (g loggedJob) checkEachRanOnce() {
	if others := g.check(); len(others) > 0 {
		g.l.T.Errorf("these tasks did not succeed: %+v", others)
	}
}

// checkOnlyLostRanAgain is check for faults that lose tasks.
func (g loggedJob) checkOnlyLostRanAgain() {
	if others := g.check(); slices.ContainsFunc(others, func(task lab.Task) bool { return task.State != "lost" }) {
		g.l.T.Errorf("want only lost tasks among %+v", others)
	}
}

// startCanaries runs a task on every node, and returns a function that checks that nothing has disturbed them.
func startCanaries(l *lab.Lab) (check func()) {
	l.Apply("troupe: 1\nservices:\n  canary: {global: true, command: 'echo $$ >>$LAB/canaries; exec sleep 900'}\n",
		"--wait")
	before := lab.Look[[]lab.Task](l, "tasks", "canary")
	l.Await("the canaries", func() bool { return len(l.Lines("canaries")) == len(before) })
	return func() {
		pids, after := l.Lines("canaries"), lab.Look[[]lab.Task](l, "tasks", "canary")
		if len(pids) != len(before) || !slices.EqualFunc(before, after, func(a, b lab.Task) bool {
			return a.ID == b.ID && b.State == "running"
		}) {
			l.T.Errorf("the canaries were %+v, and are %+v with the processes %v", before, after, pids)
		}
		for _, text := range pids {
			if pid, _ := strconv.Atoi(text); !program.Alive(pid) {
				l.T.Errorf("the canary with the process %d has ended", pid)
			}
		}
	}
}
