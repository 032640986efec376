//go:build linux

package process_test

import (
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/process/internal/host"
)

func TestDaemonsLiveAsLongAsTheirTask(t *testing.T) {
	n := openNode(t)
	start := func(id uint64, kind string) (daemonProcess host.Process, end func()) {
		r := n.run(shell(id, daemon(kind)+"; "+idle))
		return n.processes(id, 2)[0], func() {
			n.must(n.Stop(n.ctx, ref(id), driver.Stop{Signal: "KILL", State: stopped}))
			r.wantEnd(stopped, "")
		}
	}
	oldest, endOldest := start(1, "bare")
	marked, endMarked := start(2, "marked")
	bare, endBare := start(3, "bare")
	n.eventually("the clock has moved on", func() bool { return host.Now() > bare.Start })
	youngest, endYoungest := start(4, "marked")

	n.run(shell(5, "true")).wantEnd(succeeded, "")
	n.wantAlive(true, oldest, marked, bare, youngest)
	endMarked()
	n.awaitDeath(marked)
	// This one holds its task's pipe, and could be the oldest task's for all that the keeper knows.
	endBare()
	n.wantAlive(true, oldest, bare, youngest)
	endOldest()
	n.awaitDeath(oldest, bare)
	n.wantAlive(true, youngest)
	endYoungest()
	if _, listed := host.Adopted(); !listed { // the keeper has to scan, and does so later
		n.eventually("the daemon is reaped", func() bool { _, exists := host.Find(youngest.PID); return !exists })
	}
	n.wantAlive(false, youngest)

	keeper := n.keeper()
	for _, p := range host.All() {
		if p.Parent == keeper.PID {
			t.Errorf("the keeper still has a child: %+v", p)
		}
	}
}

func TestTasksInheritNothingFromTheAgent(t *testing.T) {
	n := newNode(t)
	n.config.KeeperCommand = []string{
		"/bin/sh", "-c", `trap '' HUP INT QUIT PIPE TERM USR1 TSTP TTIN TTOU 34 35; exec "$0" keeper "$1" 9</dev/null`, self,
	}
	n.open()
	n.run(command(1, "cat", "/proc/self/status")).wantEnd(succeeded, "")
	for _, want := range []string{"SigBlk:\t0000000000000000", "SigIgn:\t0000000000000000"} {
		if !strings.Contains(n.output(1), want) {
			t.Errorf("no %q in\n%s", want, n.output(1))
		}
	}
	n.run(shell(2, "readlink /proc/$$/fd/0; ls /proc/$$/fd; true")).wantEnd(succeeded, "")
	n.equal("descriptors", n.output(2), "/dev/null\n0\n1\n2\n")
	cwd, err := os.Readlink(fmt.Sprintf("/proc/%d/cwd", n.keeper().PID))
	n.must(err)
	n.equal("the keeper's directory", cwd, "/")
}

func TestLeasedGroupsDieWithTheKeeper(t *testing.T) {
	n := openNode(t)
	const family = "sleep 600 & echo $!; echo $$; wait"
	n.renew(time.Hour)
	n.run(leased(shell(1, family), time.Hour))
	n.run(shell(2, family))
	n.run(leased(shell(2, family), time.Hour))
	n.run(shell(3, family))
	n.run(leased(shell(3, family), time.Hour))
	n.run(shell(3, family))
	doomed, spared := append(n.processes(1, 2), n.processes(2, 2)...), n.processes(3, 2)
	keeper, instance := n.keeper(), n.Instance()
	n.must(n.Close())

	n.must(syscall.Kill(keeper.PID, syscall.SIGKILL))
	n.awaitDeath(append(doomed, keeper)...)
	n.wantAlive(true, spared...)
	n.open()
	n.rerun(1, instance).wantEnd(lost, keeperKilled)
}
