package e2e

import (
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// number waits for a task to write a number to a file.
func (w *world) number(name string) int {
	w.awaitLines(name, 1)
	number, err := strconv.Atoi(w.lines(name)[0])
	w.must(err)
	return number
}

// At a shutdown systemd sends STOP to every process that is left, then TERM, then CONT. A script may do that to one
// process after another.
func TestAShutdownInterruptsUnfinishedTasksAndKeepsTheResultsOfOthers(t *testing.T) {
	signals := []syscall.Signal{syscall.SIGSTOP, syscall.SIGTERM, syscall.SIGCONT}
	shuffled := func(targets []int) []int {
		rand.Shuffle(len(targets), func(i, j int) { targets[i], targets[j] = targets[j], targets[i] })
		return targets
	}
	for name, shutDown := range map[string]func(targets []int){
		"signal by signal": func(targets []int) {
			for _, signal := range signals {
				for _, target := range shuffled(targets) {
					_ = syscall.Kill(target, signal) // It may have ended.
				}
			}
		},
		"process by process": func(targets []int) {
			for _, target := range shuffled(targets) {
				for _, signal := range signals {
					_ = syscall.Kill(target, signal) // It may have ended.
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.write("jobs.yaml", `troupe: 1
jobs:
  polite:
    command: trap 'exit 0' TERM; test -e booted || { sleep 600 & echo $$ >>pids; wait; }; echo polite >>finished
    completions: 4
    concurrency: 4
  plain:
    command: test -e booted || { echo $$ >>pids; sleep 600; }; echo plain >>finished
    completions: 4
    concurrency: 4
  early:
    command: echo $PPID >keeper; echo $$ >early; until test -e agentless; do sleep 0.01; done; echo early >>finished
`)
			dev := w.dev()
			w.run(0, "apply", "jobs.yaml")
			w.awaitLines("pids", 8)
			early := w.number("early")
			targets := []int{w.number("keeper")}
			for _, pid := range w.pids() {
				targets = append(targets, -pid)
			}
			dev.signal(syscall.SIGKILL).wait()
			w.write("agentless", "")
			w.await("the keeper to reap the early job", func() bool { return syscall.Kill(early, 0) != nil })
			// An exit within a tenth of a second before the keeper's TERM counts as part of the shutdown.
			time.Sleep(200 * time.Millisecond)

			shutDown(targets)
			w.awaitDeaths([]int{w.number("keeper")})
			w.write("booted", "")
			w.dev()
			w.run(0, "wait", "polite", "plain", "early")
			finished := strings.Join(slices.Sorted(slices.Values(w.lines("finished"))), " ")
			if finished != "early plain plain plain plain polite polite polite polite" {
				w.fail("these finished: %s", finished)
			}
		})
	}
}

func TestANodeStartsTasksThoughItsProgramIsDeletedAndItsKeeperKilled(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux can run a program that was deleted")
	}
	w := newWorld(t)
	program := w.path("troupe")
	w.must(exec.Command("cp", binary, program).Run())
	dev := w.command(devArgs...)
	dev.cmd.Path = program
	dev.start().says("ready at")
	w.run(0, "run", "--", "sh", "-c", "echo $PPID >"+w.path("keeper"))
	w.must(os.Remove(program))
	keeper := w.number("keeper")
	w.must(syscall.Kill(keeper, syscall.SIGKILL))
	w.awaitDeaths([]int{keeper})
	w.run(0, "run", "--", "echo", "still here").prints("still here")
}

const counting = `troupe: 1
jobs:
  count:
    command: echo row >>db/rows; echo "$(grep -c row db/rows) rows"
    volumes: ['data:db']
`

func TestTheVolumeOfAProcessOutlivesItsJobAndItsDaemon(t *testing.T) {
	w := newWorld(t)
	w.write("job.yaml", counting)
	for _, want := range []string{"1 rows", "2 rows"} {
		dev := w.dev()
		w.run(0, "run", "job.yaml").prints(want)
		w.run(0, "rm", "count")
		dev.signal(syscall.SIGINT).exits(0)
	}
	if rows, _ := filepath.Glob(w.path("data/volumes/*/rows")); len(rows) != 1 {
		w.fail("the volumes hold %v", rows)
	}
}

func TestALocalRunLeavesAVolumeWithDataAndSaysWhere(t *testing.T) {
	w := newWorld(t)
	w.write("job.yaml", counting)
	temporary := t.TempDir()
	run := w.command("run", "--local", "job.yaml")
	run.cmd.Env = append(slices.Clone(run.cmd.Env), "TMPDIR="+temporary)
	run.start().exits(0)
	rows, _ := filepath.Glob(temporary + "/*/volumes/*/rows")
	if len(rows) != 1 {
		w.fail("the volumes hold %v", rows)
	}
	run.says(filepath.Dir(filepath.Dir(rows[0])))
}
