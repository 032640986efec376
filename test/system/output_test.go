//go:build system

package system

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

// expectOutput compares a job's standard output with what a shell command prints.
func expectOutput(l *lab.Lab, job, command string) {
	l.T.Helper()
	sh(l, fmt.Sprintf("%s logs %s --no-prefix >got; (%s) >want; cmp got want", l.Program, job, command))
}

func TestAContainersOutputIsExactThroughTheDeathOfItsAgent(t *testing.T) {
	l := lab.New(t)
	dockerNodes(l, l.Layer(), "a1")
	// An engine cuts lines at 16 KiB, and would rotate its log at 20 MB.
	sh(l, `mkdir -m 777 shared; cd shared; head -c 12000000 /dev/urandom >random
for n in 16383 16384 16385 32768 100000; do head -c $n /dev/zero; printf '\n\n'; done >long`)
	const first, rest = `cat random long; printf half`, `cat long random; seq 20000; printf '\r\nunended'`
	script(l, "shared/work.sh", "cd /shared; "+first+"; touch half\nuntil [ -e go ]; do sleep 0.1; done\n"+
		rest+"; touch done")
	l.Apply("troupe: 1\njobs:\n  work: {image: box, command: [/shared/work.sh], volumes: [./shared:/shared]}\n")
	l.Await("the first half", func() bool { return sh(l, "ls shared/half 2>/dev/null || true") != "" })
	l.Machine("a1").Kill()
	l.Write("shared/go", "")
	l.Await("the rest", func() bool { return sh(l, "ls shared/done 2>/dev/null || true") != "" })
	l.Machine("a1").Restart()
	if task := awaitLast(l, "work", "succeeded", ""); task.Attempt != 1 {
		t.Errorf("got %+v", task)
	}
	expectOutput(l, "work", "cd shared; "+first+"; "+rest)
}

func TestAContainerReportsItsCPUTimeAndPeakMemory(t *testing.T) {
	l := lab.New(t)
	dockerNodes(l, l.Layer(), "a1")
	// It holds 50 MiB for a second, and then spins until the kernel has counted a second of CPU time.
	l.Apply(`troupe: 1
jobs:
  work: {image: box, command: "dd if=/dev/zero bs=50M count=1 | sleep 1; (ulimit -t 1; while :; do :; done); true"}
`)
	awaitLast(l, "work", "succeeded", "")
	used := lab.Look[[]struct {
		CPU    float64 `json:"cpu_seconds"`
		Memory int64   `json:"peak_memory"`
	}](l, "tasks", "work")[0]
	if used.CPU < 0.7 || used.CPU > 3 || used.Memory < 50<<20 || used.Memory > 70<<20 {
		t.Errorf("it used %+v", used)
	}
}

func TestJobsWaitForAFullDiskAndThenDeliverEverything(t *testing.T) {
	l := lab.New(t)
	engine := l.Machine("a1").Engine().Start()
	l.Servers("s1")
	disk := l.Machine("a1").SmallDisk(32)
	l.Agent("a1", "--docker-host", engine.Import("box", l.Layer()).Socket)
	sh(l, "mkdir -m 777 shared")
	const work = `until [ -e %s/go ]; do sleep 0.1; done; seq 200000; sleep 1; echo last`
	l.Apply(fmt.Sprintf(`troupe: 1
jobs:
  process: {command: %q, resources: {cpu: 0.1}}
  container: {image: box, command: %q, volumes: [./shared:/shared], resources: {cpu: 0.5}}
`, fmt.Sprintf(work, "$LAB/shared"), fmt.Sprintf(work, "/shared")))
	jobs := []string{"process", "container"}
	for _, job := range jobs {
		awaitLast(l, job, "running", "")
	}
	disk.Fill()
	l.Write("shared/go", "")
	for _, job := range jobs {
		awaitLast(l, job, "running", "waits to write its output: the node's disk")
	}
	disk.Free()
	for _, job := range jobs {
		if task := awaitLast(l, job, "succeeded", ""); task.Attempt != 1 || task.Reason != "" {
			t.Errorf("got %+v", task)
		}
		expectOutput(l, job, "seq 200000; echo last")
	}
}

func TestOutputStaysWholeWhileTheReleasesKeeperOutlivesItsAgent(t *testing.T) {
	l := lab.New(t)
	l.Program = lab.ReleasedBinary()
	engine := l.Machine("a1").Engine().Start()
	server := l.Servers("s1")[0]
	agent := l.Agent("a1", "--docker-host", engine.Import("box", l.Layer()).Socket)
	sh(l, "mkdir -m 777 shared")
	const work = `seq 1000; until [ -e %s/go ]; do sleep 0.1; done; seq 1001 2000`
	l.Apply(fmt.Sprintf(`troupe: 1
jobs:
  ended: {command: seq 2000, resources: {cpu: 0.1}}
  process: {command: %q, resources: {cpu: 0.1}}
  container: {image: box, command: %q, volumes: [./shared:/shared], resources: {cpu: 0.5}}
`, fmt.Sprintf(work, "$LAB/shared"), fmt.Sprintf(work, "/shared")))
	jobs := []string{"ended", "process", "container"}
	for _, job := range jobs {
		awaitLog(l, job, "1000")
	}
	keeper := agent.Keeper()
	l.Program = lab.Binary()
	for _, m := range []*lab.Machine{server, agent} {
		m.Daemon.Signal(syscall.SIGTERM).Exits(0)
		m.Program = lab.Binary()
		m.Restart().Says("ready")
	}
	l.Write("shared/go", "")
	for _, job := range jobs {
		awaitLast(l, job, "succeeded", "")
		expectOutput(l, job, "seq 2000")
	}
	if got := l.Run(0, "run", "--", "seq", "3").Stdout.String(); got != "1\n2\n3\n" || agent.Keeper() != keeper {
		t.Errorf("keeper %d, which was %d, gave %q", agent.Keeper(), keeper, got)
	}
	l.Await("the node to say what its keeper lacks", func() bool {
		return strings.Contains(l.Run(0, "nodes", "-o", "json").Stdout.String(), "keeps only the latest output")
	})

	agent.Daemon.Signal(syscall.SIGTERM).Exits(0)
	agent.Program = lab.ReleasedBinary()
	agent.Restart().Says("has format 2", "upgrade troupe").Exits(2)
}
