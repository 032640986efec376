package process_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/troupe/troupe/actors/agent"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/keeper/wire"
	"github.com/troupe/troupe/actors/agent/internal/layout"
	"github.com/troupe/troupe/actors/agent/process"
	"github.com/troupe/troupe/messages"
)

const keeperKilled = "the node's keeper was killed while the task ran"

// newReader gives the node a driver that is not open, which is enough to read logs.
func (n *node) newReader() {
	var err error
	n.Driver, err = process.New(n.config)
	n.must(err)
}

func TestTasksOutliveTheAgent(t *testing.T) {
	n := newNode(t)
	n.config.Dir = filepath.Join(n.config.Dir, strings.Repeat("long", 50))
	wait, open := n.gate()
	instance, kill := n.agent(idle, "echo $$; "+wait+"; echo meanwhile; exit 3")
	n.newReader()
	sleeper, quitter := n.processes(1, 1), n.processes(2, 1)
	kill()
	open()
	n.awaitDeath(quitter...)

	n.equal("known", n.open(), "1 held, 2 held")
	n.equal("instance", n.Instance(), instance)
	n.equal("state", n.rerun(1, instance).next().State.String(), running.String())
	n.wantAlive(true, sleeper...)
	n.rerun(2, instance).wantEnd(failed, "exit code 3")
	n.equal("output", n.output(2), fmt.Sprintln(quitter[0].PID)+"meanwhile\n")
	if info, err := os.Stat(n.config.Dir); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the directory is open to others: %v", err)
	}
}

func TestEphemeralKeeperCleansUpAfterItsOwner(t *testing.T) {
	n := newNode(t)
	n.config.Ephemeral = n.config.Dir
	n.config.Dir += "/agent"
	_, kill := n.agent("mkdir -p a/b; chmod 500 a; trap '' TERM; " + idle)
	n.newReader()
	sleeper, keeper := n.processes(1, 1), n.keeper()
	kill()
	n.awaitDeath(keeper)
	n.wantAlive(false, sleeper...)
	if _, err := os.Stat(n.config.Ephemeral); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the directory is still there: %v", err)
	}
}

func TestCloseLeavesTheKeeperOnlyWhileItHoldsTasks(t *testing.T) {
	n := newNode(t)
	n.config.Ephemeral = n.config.Dir
	n.open()
	wait, open := n.gate()
	n.run(shell(1, wait))
	keeper, instance := n.keeper(), n.Instance()
	n.must(n.Close())
	if _, err := n.Open(n.ctx); err == nil {
		t.Error("a closed driver was opened")
	}
	open()

	n.open()
	n.rerun(1, instance).wantEnd(succeeded, "")
	n.must(n.Close())
	n.equal("known", n.open(), "1 held")
	n.equal("instance", n.Instance(), instance)
	n.must(n.Forget(n.ctx, refs(1)))
	n.must(n.Close())
	n.wantAlive(false, keeper)

	n.equal("known", n.open(), "")
	if n.Instance() == instance || n.Instance() == "" {
		t.Errorf("a new keeper is instance %q", n.Instance())
	}
}

func TestIdleKeeperExitsWithItsAgent(t *testing.T) {
	n := newNode(t)
	_, kill := n.agent()
	keeper := n.keeper()
	kill()
	n.awaitDeath(keeper)
}

func TestKeeperExitsWithItsDirectory(t *testing.T) {
	n := openNode(t)
	n.run(shell(1, idle))
	sleeper, keeper := n.processes(1, 1), n.keeper()
	n.must(n.Close())
	n.must(os.RemoveAll(n.config.Dir))
	n.awaitDeath(keeper)
	n.wantAlive(false, sleeper...)
	if _, err := os.Stat(n.config.Dir); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the directory is back: %v", err)
	}
}

func TestShutdown(t *testing.T) {
	n := openNode(t)
	r := n.run(shell(1, "trap '' TERM; "+idle))
	sleeper, keeper, instance := n.processes(1, 1), n.keeper(), n.Instance()
	n.must(n.Shutdown(n.ctx))
	n.wantAlive(false, keeper, sleeper[0])
	r.wantEnd(stopped, "the node was shut down")
	n.must(n.Shutdown(n.ctx))

	n.open()
	n.rerun(1, instance).wantEnd(stopped, "the node was shut down")
}

func TestTerminatedKeeperStopsItsTasks(t *testing.T) {
	n := openNode(t)
	n.run(shell(1, "trap 'echo bye; exit 0' TERM; echo $$; while :; do sleep 1; done 2>/dev/null"))
	task, keeper, instance := n.processes(1, 1)[0], n.keeper(), n.Instance()
	n.must(n.Close())
	n.must(syscall.Kill(keeper.PID, syscall.SIGTERM))
	n.awaitDeath(keeper)
	n.open()
	n.rerun(1, instance).wantEnd(stopped, "the node's keeper was told to terminate")
	n.equal("output", n.output(1), fmt.Sprintln(task.PID)+"bye\n")
}

func TestKeeperKilledUnderAnOpenDriver(t *testing.T) {
	n := openNode(t)
	n.run(shell(1, "exit 3")).wantEnd(failed, "exit code 3")
	r := n.run(shell(2, "env -i sleep 600 & echo $!; "+daemon("marked")+"; "+idle))
	orphans, instance := n.processes(2, 3), n.Instance()
	follower := n.Logs(&messages.LogQuery{Service: service, Tasks: []uint64{3}, Follow: true})
	defer follower.Close()

	n.must(syscall.Kill(n.keeper().PID, syscall.SIGKILL))
	if end := r.wantEnd(lost, keeperKilled); end.StartedAt == 0 {
		t.Error("the start time was lost too")
	}
	n.wantAlive(false, orphans...)
	if n.Instance() == instance {
		t.Error("the instance has not changed")
	}
	n.rerun(1, instance).wantEnd(failed, "exit code 3")
	n.run(shell(3, "echo new")).wantEnd(succeeded, "")
	n.equal("followed output", string(n.read(follower, 1)[0].Text), "new")
}

func TestKeeperKilledWithNoDriver(t *testing.T) {
	n := openNode(t)
	n.run(shell(1, "true")).wantEnd(succeeded, "")
	n.run(shell(2, "touch trace")).wantEnd(succeeded, "")
	n.must(n.Forget(n.ctx, refs(2)))
	wait, open := n.gate()
	n.run(shell(3, "echo $$; env -i sleep 600 & echo $!; "+wait))
	orphans, keeper, instance := n.processes(3, 2), n.keeper(), n.Instance()
	n.must(n.Close())
	n.must(syscall.Kill(keeper.PID, syscall.SIGKILL))
	n.awaitDeath(keeper)
	open() // the group loses its leader
	n.awaitDeath(orphans[0])
	state, err := os.OpenFile(layout.Dir(n.config.Dir).State(), os.O_WRONLY|os.O_APPEND, 0)
	n.must(err)
	_, err = state.WriteString("\x40\x00\x00\x00torn record")
	n.must(errors.Join(err, state.Close()))

	n.equal("known", n.open(), "1 held, 2, 3 held")
	n.wantAlive(false, orphans...)
	n.rerun(1, instance).wantEnd(succeeded, "")
	n.rerun(3, instance).wantEnd(lost, keeperKilled)
}

func TestNoTaskRunsTwiceWhileKeepersAreKilled(t *testing.T) {
	n := openNode(t)
	const workers, each = 8, 25
	marks := filepath.Join(t.TempDir(), "marks")
	ends := make(chan *messages.TaskStatus, workers*each)
	var callers sync.WaitGroup
	defer callers.Wait()
	for worker := range uint64(workers) {
		callers.Go(func() {
			for id := worker * each; id < (worker+1)*each; id++ {
				launch := shell(id, fmt.Sprintf("echo %d >> '%s'", id, marks))
				launch.Instance = n.Instance()
				report := func(status *messages.TaskStatus) {
					if status.State.Ended() {
						ends <- status
					}
				}
				for n.Run(n.ctx, launch, report) != nil && n.ctx.Err() == nil {
					t.Log("asking again")
				}
			}
		})
	}
	states := map[uint64]messages.TaskState{}
	for len(states) < workers*each {
		end := reports{n, ends}.next()
		_, again := states[end.Task.Id]
		states[end.Task.Id] = end.State
		if !again && len(states)%60 == 0 {
			instance := n.Instance()
			n.must(syscall.Kill(n.keeper().PID, syscall.SIGKILL))
			n.eventually("there is a new keeper", func() bool { return n.Instance() != instance })
		}
	}
	written, err := os.ReadFile(marks)
	n.must(err)
	runs := map[string]int{}
	for _, id := range strings.Fields(string(written)) {
		runs[id]++
	}
	for id, state := range states {
		if count := runs[fmt.Sprint(id)]; (state != succeeded || count != 1) && (state != lost || count > 1) {
			t.Errorf("task %d ran %d times and ended as %v", id, count, state)
		}
	}
}

func TestNewDriverReplacesTheOld(t *testing.T) {
	n := openNode(t)
	wait, open := n.gate()
	before := n.run(shell(1, wait))
	old, instance := n.Driver, n.Instance()
	n.equal("known", n.open(), "1 held")
	n.equal("instance", n.Instance(), instance)
	if err := old.Prune(n.ctx, refs(1)); err == nil || !strings.Contains(err.Error(), "taken over") {
		t.Errorf("the old driver's request: %v", err)
	}
	open()
	n.rerun(1, instance).wantEnd(succeeded, "")

	n.must(n.Close())
	n.Driver = old
	n.equal("known", n.known(), "1 held")
	before.wantEnd(succeeded, "")
}

func TestDriversThatStartTogetherShareAKeeper(t *testing.T) {
	n := newNode(t)
	n.open()
	n.run(shell(1, "true")).wantEnd(succeeded, "")
	n.must(n.Shutdown(n.ctx))
	var callers sync.WaitGroup
	for range 4 {
		d, err := process.New(n.config)
		n.must(err)
		defer d.Close()
		callers.Go(func() {
			if _, err := d.Open(n.ctx); err != nil && !strings.Contains(err.Error(), "taken over") {
				t.Error(err)
			}
		})
	}
	callers.Wait()
	if starts := strings.Count(n.keeperLog(), "started"); starts != 2 {
		t.Errorf("%d keepers have served, want the first and one more", starts)
	}
}

func TestRefusedConnectionsDoNotDisturbTheClient(t *testing.T) {
	n := openNode(t)
	dial := func() *wire.Conn {
		conn, err := wire.Dial(layout.Dir(n.config.Dir).Socket())
		n.must(err)
		t.Cleanup(func() { conn.Close() })
		return conn
	}
	newer := dial()
	welcome := &wire.Welcome{}
	n.must(newer.Send(&wire.Hello{Version: wire.Version + 1}))
	n.must(newer.Receive(welcome))
	if welcome.Version != wire.Version || newer.Receive(&wire.Update{}) == nil {
		t.Errorf("a newer driver was served after %v", welcome)
	}
	garbage := dial()
	_, err := garbage.Write([]byte("\xff\xff\xff\xff\x0f"))
	n.must(err)
	if garbage.Receive(welcome) == nil {
		t.Error("garbage was welcomed")
	}
	n.run(shell(1, "true")).wantEnd(succeeded, "")
}

func TestKeeperOfAnotherVersionIsRefused(t *testing.T) {
	n := newNode(t)
	n.newReader()
	listener, err := wire.Listen(layout.Dir(n.config.Dir).Socket())
	n.must(err)
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_ = wire.NewConn(conn).Send(&wire.Welcome{Version: 99})
		}
	}()
	if _, err := n.Open(n.ctx); err == nil || !strings.Contains(err.Error(), "speaks protocol 99") {
		t.Errorf("got %v", err)
	}
}

// fakeOutdatedKeeper serves one driver as a keeper from before wire.Revision would, and passes on its requests.
func (n *node) fakeOutdatedKeeper() <-chan *wire.Request {
	listener, err := wire.Listen(layout.Dir(n.config.Dir).Socket())
	n.must(err)
	requests := make(chan *wire.Request, 16)
	go func() {
		defer listener.Close()
		raw, err := listener.Accept()
		if err != nil {
			return
		}
		defer raw.Close()
		conn := wire.NewConn(raw)
		err = errors.Join(conn.Receive(&wire.Hello{}), conn.Send(&wire.Welcome{Version: wire.Version, Instance: "OLD"}))
		for request := new(wire.Request); err == nil && conn.Receive(request) == nil; request = new(wire.Request) {
			requests <- request
			update := &wire.Update{Replies: []*wire.Reply{{Id: request.Id}}}
			if run := request.GetRun(); run != nil {
				status := &messages.TaskStatus{Task: run.Task, State: running}
				if len(run.Argv) == 0 {
					status.State = failed
				}
				update.Statuses = append(update.Statuses, status)
			}
			err = conn.Send(update)
		}
	}()
	return requests
}

func TestAKeeperFromBeforeVolumesRunsNoTaskThatHasThem(t *testing.T) {
	n := newNode(t)
	n.newReader()
	requests := n.fakeOutdatedKeeper()
	n.known()
	<-requests
	offer := agent.DriverStates(map[string]driver.Driver{messages.ProcessDriver: n.Driver})[0]
	if offer.ProcessVolumes || !strings.Contains(offer.Caveat, "processes cannot have volumes") {
		t.Errorf("the node offers %v", offer)
	}
	n.wantFailure(mounting(1, "true", named("data", "db")), "the node's keeper is from before the upgrade")
	if run := (<-requests).GetRun(); len(run.Argv) > 0 {
		t.Errorf("the keeper was told to run %q", run.Argv)
	}
	n.run(shell(2, "true")).want(running)
}

func TestKeeperThatCannotStart(t *testing.T) {
	n := newNode(t)
	for want, command := range map[string][]string{
		"/no/such/keeper: no such file":                        {"/no/such/keeper"},
		"(exit status 2) without serving as the keeper: what?": {"/bin/sh", "-c", "echo 'what?' >&2; exit 2"},
	} {
		n.config.KeeperCommand = command
		n.newReader()
		if _, err := n.Open(n.ctx); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
