//go:build system

package system

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/test/internal/lab"
)

func awaitOutput(l *lab.Lab, service, want string) {
	l.Await(service+" to print "+want, func() bool {
		return strings.Contains(l.Run(0, "logs", service).Stdout.String(), want)
	})
}

// limitingAgent starts a cluster of one node, and skips the test if that cannot enforce limits.
func limitingAgent(t *testing.T) (*lab.Lab, *lab.Machine) {
	l := lab.New(t)
	l.Servers("s1")
	agent := l.Agent("a1")
	type node struct {
		Caveats map[string]string `json:"driver_caveats"`
	}
	if caveat := lab.Look[[]node](l, "nodes")[0].Caveats["process"]; caveat != "" {
		t.Skip(caveat)
	}
	return l, agent
}

// The kernel gives up setting a memory limit if the thread has a signal pending, and every child that ends sends one.
func TestSignalsToTheKeeperFailNoTaskWithALimit(t *testing.T) {
	l, agent := limitingAgent(t)
	l.Apply("troupe: 1\njobs:\n  first: {command: [/bin/true]}\n", "--wait")
	keeper := agent.Keeper()
	if keeper == 0 {
		t.Fatal("the agent has no keeper")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	var signalling sync.WaitGroup
	defer signalling.Wait()
	defer cancel()
	signalling.Go(func() {
		for ctx.Err() == nil {
			threads, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", keeper))
			for _, entry := range threads {
				thread, _ := strconv.Atoi(entry.Name())
				_ = syscall.Tgkill(keeper, thread, syscall.SIGURG) // The thread may have ended.
			}
		}
	})
	l.Apply(
		"troupe: 1\njobs:\n  many: {command: [/bin/true], completions: 500, concurrency: 8, resources: {memory: "+
			"32MiB}}\n", "--wait")
}

// readMemoryLimit is a script that prints its own limit, under either version of cgroups.
const readMemoryLimit = `cat $(sed -n 's|^[0-9]*:memory:\(.*\)|/sys/fs/cgroup/memory\1/memory.limit_in_bytes|p
	s|^0::\(.*\)|/sys/fs/cgroup\1/memory.max|p' /proc/self/cgroup) 2>/dev/null; true`

func TestATaskFailsIfAnyOfItsProcessesIsKilledForMemory(t *testing.T) {
	l, _ := limitingAgent(t)
	l.Apply(`troupe: 1
jobs:
  piped: {command: 'dd if=/dev/zero bs=100M count=1 | wc -c', resources: {memory: 32MiB}}
  unaware: {command: 'dd if=/dev/zero of=/dev/null bs=100M count=1; exec sleep 600', resources: {memory: 32MiB}}
`)
	for _, job := range []string{"piped", "unaware"} {
		l.Run(1, "wait", job).Says("out of memory, with a limit of 32")
	}
}

func TestTheKernelHoldsAProcessToItsLimits(t *testing.T) {
	l, _ := limitingAgent(t)
	l.Apply(`troupe: 1
jobs:
  greedy: {command: [dd, if=/dev/zero, of=/dev/null, bs=200M, count=1], resources: {cpu: 0.5, memory: 32MiB}}
  modest: {command: [dd, if=/dev/zero, of=/dev/null, bs=4M, count=1], resources: {cpu: 0.5, memory: 32MiB}}
  forks: {command: 'for i in 1 2 3 4 5 6 7 8 9 10 11 12; do sleep 60 & done', resources: {cpu: 0.5, processes: 8}}
  few: {command: 'for i in 1 2 3; do sleep 60 & done', resources: {cpu: 0.5, processes: 8}}
`)
	l.Run(0, "wait", "modest", "few")
	l.Run(1, "wait", "greedy").Says("memory")
	l.Run(1, "wait", "forks")
	awaitOutput(l, "forks", "fork")

	// A higher limit is taken in place, and a lower one by a new task.
	const service = "troupe: 1\nservices:\n  web: {command: exec sleep 600, resources: {memory: SIZE}}\n"
	fits := func() bool {
		command := l.Command(lab.Binary(), "exec", "web", "--", "dd", "if=/dev/zero", "of=/dev/null",
			"bs=64M", "count=1")
		return command.Start().Wait().Cmd.ProcessState.Success()
	}
	l.Apply(strings.Replace(service, "SIZE", "32MiB", 1), "--wait")
	before := lab.Look[[]lab.Task](l, "tasks", "web")
	l.Apply(strings.Replace(service, "SIZE", "256MiB", 1), "--wait")
	l.Await("the higher limit", func() bool {
		return l.Run(0, "exec", "web", "--", "sh", "-c", readMemoryLimit).Stdout.String() == fmt.Sprintln(256<<20)
	})
	if !fits() {
		t.Error("the task cannot use its higher limit")
	}
	if after := lab.Look[[]lab.Task](l, "tasks", "web"); len(after) != 1 || after[0].ID != before[0].ID {
		t.Errorf("the tasks were %v, and are %v", before, after)
	}
	l.Apply(strings.Replace(service, "SIZE", "32MiB", 1), "--wait")
	l.Await("the lower limit", func() bool { return !fits() })

	l.Run(0, "stop", "web")
	lab.AwaitLook(l, "its end, which removes its cgroup", func(tasks []lab.Task) bool {
		return !slices.ContainsFunc(tasks, func(t lab.Task) bool { return t.State == "running" })
	}, "tasks", "web")
}

func TestAProcessRunsAsItsUser(t *testing.T) {
	l := lab.New(t)
	l.Servers("s1")
	l.Agent("a1", "--task-user", "nobody")
	l.Write("value", "hidden")
	l.Run(0, "secret", "set", "key", "value")
	l.Apply(`troupe: 1
services:
  default:
    command: touch own && echo "$(id -un) reads $(cat key)"; cat $LAB/a1/journal.db $LAB/a1/pki/* 2>/dev/null | wc -c | sed 's/^/sees /'; exec sleep 600
    files: {key: {secret: key}}
  named: {command: 'echo "$(id -u) in $(id -G)."; exec sleep 600', user: "4321:4322"}
`, "--wait")
	awaitOutput(l, "default", "nobody reads hidden")
	awaitOutput(l, "default", "sees 0")
	awaitOutput(l, "named", "4321 in 4322.")
	l.Run(0, "exec", "named", "--", "id", "-u").Prints("4321\n")
	key := strings.TrimSpace(l.Run(0, "exec", "default", "--", "sh", "-c", "echo $TROUPE_TASK_DIR/key").Stdout.String())
	l.Run(1, "exec", "named", "--", "cat", key).Says("Permission denied")

	l.Apply("troupe: 1\njobs:\n  unknown-user: {command: 'true', user: no-such-user}\n")
	l.Run(1, "wait", "unknown-user").Says("no-such-user")
}

func TestAProcessOfAnotherUserCanOpenItsStreamsAndOwnsItsVolume(t *testing.T) {
	l := lab.New(t)
	l.Servers("s1")
	l.Agent("a1")
	l.Apply(`troupe: 1
services:
  db:
    command: stat -c 'volume %U %a' data/. >/dev/stdout; touch data/row && echo written >/dev/stderr; exec sleep 600
    user: nobody
    volumes: ['rows:data']
`, "--wait")
	l.Await("both streams", func() bool {
		logs := l.Run(0, "logs", "db")
		output := logs.Stdout.String() + logs.Stderr.String()
		return strings.Contains(output, "volume nobody 700") && strings.Contains(output, "written")
	})
	const reopen = "set -e; : </dev/stdin; echo out >/dev/stdout; echo err >/dev/stderr"
	l.Run(0, "exec", "db", "--", "sh", "-c", reopen).Prints("out").Says("err")
	l.Run(0, "exec", "-t", "db", "--", "sh", "-c", reopen+"; echo tty >/dev/tty; echo name >$(tty)").
		Prints("out", "err", "tty", "name")
}
