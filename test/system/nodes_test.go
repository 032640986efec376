//go:build system

package system

import (
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

// The task of this service keeps noting its fence and its node, as one that writes to a store would.
const leased = `troupe: 1
services:
  only:
    on_disconnect: stop
    stop: {grace: 100ms}
    restart: {delay: 100ms}
    command: while echo "$TROUPE_FENCE $TROUPE_NODE" >>$LAB/fences; do sleep 0.1; done
`

func TestLosingNodesRunsOnlyWhatWasLostAgain(t *testing.T) {
	l := lab.New(t)
	l.ServerFlags = []string{"--node-timeout", "4s"}
	server := l.Servers("s1")[0]
	all := []*lab.Machine{server, l.Agent("a1"), l.Agent("a2")}
	l.Apply(leased, "--wait")
	work := startLoggedJob(l)

	// awaitSuccessor returns the machine of a task that began after the last one that it found.
	var fence string
	awaitSuccessor := func() (holder *lab.Machine) {
		l.Await("another holder of the lease", func() bool {
			lines := l.Lines("fences")
			if len(lines) == 0 || strings.HasPrefix(lines[len(lines)-1], fence+" ") {
				return false
			}
			fields := strings.Fields(lines[len(lines)-1])
			fence, holder = fields[0], l.Machine(fields[1])
			return true
		})
		return holder
	}

	holder := awaitSuccessor()
	keeper := holder.Keeper()
	if keeper == 0 {
		t.Fatal("the holder has no keeper")
	}
	l.Must(syscall.Kill(keeper, syscall.SIGKILL))

	holder = awaitSuccessor()
	l.Partition(holder)
	next := awaitSuccessor()
	l.Heal()
	l.AwaitNodes("ready", "a1", "a2")

	// A frozen agent renews no lease, and its keeper ends the task.
	frozen := next.Daemon.Signal(syscall.SIGSTOP)
	holder = awaitSuccessor()
	frozen.Signal(syscall.SIGCONT)
	l.AwaitNodes("ready", "a1", "a2")

	holder.PowerOff()
	next = awaitSuccessor()
	work.awaitRun(next)
	holder.Restart()
	l.AwaitNodes("ready", "a1", "a2")

	for _, m := range all {
		m.PowerOff()
	}
	for _, m := range all {
		m.Restart()
	}
	awaitSuccessor()

	work.checkOnlyLostRanAgain()
	var highest uint64
	for _, line := range l.Lines("fences") {
		fence, err := strconv.ParseUint(strings.Fields(line)[0], 10, 64)
		l.Must(err)
		if fence < highest {
			t.Fatalf("the task with the fence %d still ran after the one with %d had begun", fence, highest)
		}
		highest = fence
	}
}
