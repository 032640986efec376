//go:build linux

package process_test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/host"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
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
	anonymous, endAnonymous := start(4, "anonymous")
	n.eventually("the clock has moved on", func() bool { return host.Now() > anonymous.Start })
	youngest, endYoungest := start(5, "marked")

	n.run(shell(6, "true")).wantEnd(succeeded, "")
	n.wantAlive(true, oldest, marked, bare, anonymous, youngest)
	endMarked()
	n.wantAlive(false, marked)
	endBare()
	n.wantAlive(false, bare)
	// This one could be the oldest task's for all that the keeper knows.
	endAnonymous()
	n.wantAlive(true, oldest, anonymous, youngest)
	endOldest()
	n.wantAlive(false, oldest, anonymous)
	n.wantAlive(true, youngest)
	endYoungest()
	n.wantAlive(false, youngest)
	n.eventually("the daemon is reaped", func() bool { _, exists := host.Find(youngest.PID); return !exists })

	keeper := n.keeper()
	for _, p := range host.All() {
		if p.Parent == keeper.PID {
			t.Errorf("the keeper still has a child: %+v", p)
		}
	}
}

func TestDaemonsOfTasksThatStartTogetherAreToldApart(t *testing.T) {
	n := openNode(t)
	const tasks = 16
	var starts sync.WaitGroup
	var reported [tasks]reports
	for id := range uint64(tasks) {
		starts.Go(func() { reported[id] = n.run(shell(id, "(env -i setsid /bin/sh -c '"+idle+"' &); exec sleep 600")) })
	}
	starts.Wait()
	var daemons []host.Process
	for id := range uint64(tasks) {
		daemons = append(daemons, n.processes(id, 1)...)
	}
	for id := range uint64(tasks) {
		n.wantAlive(true, daemons[id:]...)
		n.stop(id, "TERM")
		reported[id].wantEnd(stopped, "asked")
		n.wantAlive(false, daemons[id])
	}
}

func TestDaemonsEndWithTheHookSidecarOrExecThatStartedThem(t *testing.T) {
	n := openNode(t)
	n.run(shell(9, idle))
	const gone = "; kill -0 $(cat pid) 2>/dev/null || echo gone"
	hooks := driver.Hooks{PreStart: scripts(daemon("bare")+" > pid", "true"+gone)}
	sidecar := "[ -e once ] || { touch once; " + daemon("bare") + " > pid; exit; }" + gone +
		"; touch again; exec sleep 600"
	n.run(withHooks(1, await("again"), hooks, sidecar)).want(starting).wantEnd(succeeded, "")
	n.equal("output", n.output(1), "gone\ntroupe: sidecar aux: exit code 0; starting it again\ngone\n")

	for _, timeout := range []time.Duration{0, testTimeout} {
		var out strings.Builder
		_, err := n.Exec(n.ctx, ref(9), driver.Exec{Argv: sh(daemon("bare")), Stdout: &out, Timeout: timeout})
		n.must(err)
		pid, err := strconv.Atoi(strings.TrimSpace(out.String()))
		n.must(err)
		n.eventually("the daemon has ended", func() bool { return syscall.Kill(pid, 0) != nil })
	}
	n.wantAlive(true, n.processes(9, 1)...)
}

func TestDaemonsGetTheSignalAndTheGrace(t *testing.T) {
	n := openNode(t)
	asked := n.run(shell(1, daemon("graceful")+"; "+await("daemon")+idle))
	n.processes(1, 1)
	n.stop(1, "USR1")
	asked.wantEnd(stopped, "asked")
	n.wantOutput(1, "daemon saved")

	n.run(withGrace(shell(2, daemon("graceful")+"; "+await("daemon")), "USR1", testTimeout)).wantEnd(succeeded, "")
	n.wantOutput(2, "daemon saved")
}

func TestTheNextKeeperKillsDaemonsThatShedTheirEnvironment(t *testing.T) {
	n := openNode(t)
	task := n.run(shell(1, daemon("bare")+"; "+idle))
	all := n.processes(1, 2)
	n.signal(syscall.SIGKILL, n.keeper())
	if task.wantEnd(lost, keeperKilled).MayStillRun {
		t.Error("the keeper says that a task which it has killed may still run")
	}
	n.wantAlive(false, all...)
}

func TestTheNextKeeperKillsAMainProcessThatShedItsLimitsAndEnvironment(t *testing.T) {
	n := openNode(t)
	task := n.run(shell(1, "echo $$; exec env -i sleep 600"))
	main := n.processes(1, 1)[0]
	unlimited := unix.Rlimit{Cur: unix.RLIM_INFINITY, Max: unix.RLIM_INFINITY}
	n.must(unix.Prlimit(main.PID, unix.RLIMIT_LOCKS, &unlimited, nil))
	process, err := proto.Marshal(&wire.Process{Pid: int64(main.PID), Start: main.Start})
	n.must(err)
	n.eventually("the keeper has written the process down", func() bool {
		state, _ := os.ReadFile(layout.Dir(n.config.Dir).State())
		return bytes.Contains(state, process)
	})
	n.signal(syscall.SIGKILL, n.keeper())
	task.wantEnd(lost, keeperKilled)
	n.wantAlive(false, main)
}

func TestTasksInheritNothingFromTheAgent(t *testing.T) {
	n := newNode(t)
	n.config.KeeperCommand = []string{
		"/bin/sh", "-c",
		`trap '' HUP INT QUIT PIPE TERM USR1 TSTP TTIN TTOU 34 35; exec "$0" keeper "$1" 9</dev/null`, self,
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
	const parentAndChild = "sleep 600 & echo $!; echo $$; wait"
	n.renew(time.Hour)
	n.run(leased(shell(1, parentAndChild), time.Hour))
	n.run(shell(2, parentAndChild))
	n.run(leased(shell(2, parentAndChild), time.Hour))
	n.run(shell(3, parentAndChild))
	n.run(leased(shell(3, parentAndChild), time.Hour))
	n.run(shell(3, parentAndChild))
	doomed, spared := append(n.processes(1, 2), n.processes(2, 2)...), n.processes(3, 2)
	keeper, instance := n.keeper(), n.Instance()
	n.must(n.Close())

	n.must(syscall.Kill(keeper.PID, syscall.SIGKILL))
	n.awaitDeath(append(doomed, keeper)...)
	n.wantAlive(true, spared...)
	n.open()
	n.rerun(1, instance).wantEnd(lost, keeperKilled)
}

func TestASidecarDiesWithTheKeeperOnceItsTaskIsLeased(t *testing.T) {
	n := openNode(t)
	n.renew(time.Hour)
	const printsPID = "echo $$; exec sleep 600"
	launch := withHooks(1, printsPID, driver.Hooks{}, printsPID)
	n.run(launch)
	all := n.processes(1, 2)
	n.run(leased(launch, time.Hour))
	keeper := n.keeper()
	n.must(n.Close())

	n.must(syscall.Kill(keeper.PID, syscall.SIGKILL))
	n.awaitDeath(append(all, keeper)...)
}

// killKeeperAndDeleteItsDirectory leaves the tasks running.
func (n *node) killKeeperAndDeleteItsDirectory() {
	keeper := n.keeper()
	n.must(n.Close())
	n.signal(syscall.SIGKILL, keeper)
	n.awaitDeath(keeper)
	n.must(os.RemoveAll(n.config.Dir))
}

func TestAKeeperWithoutStateKillsWhatItsOwnDirectoryLeft(t *testing.T) {
	n := openNode(t)
	n.run(shell(1, daemon("bare")+"; echo $$; exec env -i sleep 600"))
	all, instance := n.processes(1, 2), n.Instance()
	defer n.signal(syscall.SIGKILL, all...)
	n.killKeeperAndDeleteItsDirectory()

	copied := &node{t: t, ctx: n.ctx, config: n.config}
	root := t.TempDir()
	n.must(os.CopyFS(root, os.DirFS(filepath.Dir(n.config.Dir))))
	copied.config.Dir, copied.config.KeeperList = root+"/node", root+"/keepers"
	copied.open()
	n.must(copied.Shutdown(n.ctx))
	n.wantAlive(true, all...)

	n.open()
	n.wantAlive(false, all...)
	if n.rerun(1, instance).wantEnd(lost, unknownTask).MayStillRun {
		t.Error("the keeper says that a task which it has killed may still run")
	}
}

func TestTheOutputSaysThatADaemonWasStoppedWithItsCommand(t *testing.T) {
	n := openNode(t)
	n.run(shell(1, daemon("bare")+" >pid")).wantEnd(succeeded, "")
	n.equal("output", n.output(1), leftBehind)
	hooks := driver.Hooks{PreStart: scripts("true")}
	n.run(withHooks(2, daemon("bare")+" >pid", hooks)).want(starting).wantEnd(succeeded, "")
	n.equal("output with a hook", n.output(2), leftBehind)
	n.run(shell(3, "sleep 0 & wait")).wantEnd(succeeded, "")
	n.equal("output of one that waits", n.output(3), "")
}
