package process_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/host"
)

const (
	expired = "the lease ran out"
	// needsLease begins a script that node.agent runs under a lease.
	needsLease = ": leased; "
	// shortLease is only ever waited out, so nothing has to happen within it.
	shortLease = 200 * time.Millisecond
	// stubborn prints its PID, and then a line for each TERM, which it survives.
	stubborn = "trap 'echo term' TERM; echo $$; while :; do sleep 1; done 2>/dev/null"
)

func leased(launch driver.Launch, grace time.Duration) driver.Launch {
	launch.OnExpiry = &driver.Stop{Signal: "TERM", Grace: grace, State: lost, Reason: expired}
	return launch
}

func (n *node) renew(length time.Duration) {
	n.t.Helper()
	n.must(n.Renew(n.ctx, time.Now().Add(length)))
}

func (n *node) awaitTerm(id uint64, p host.Process) {
	n.t.Helper()
	n.eventually("the task has had TERM", func() bool { return n.output(id) == fmt.Sprintln(p.PID)+"term\n" })
}

func TestLeasedTaskDoesNotStartWithoutALease(t *testing.T) {
	n := openNode(t)
	refused := func(id uint64) {
		t.Helper()
		if end := n.run(leased(shell(id, "true"), 0)).wantEnd(lost, expired); end.ExitCode != nil {
			t.Errorf("task %d ran: %v", id, end)
		}
	}
	refused(1)
	n.must(n.Renew(n.ctx, time.Time{}))
	refused(2)
	n.must(n.Renew(n.ctx, time.Now().AddDate(1000, 0, 0)))
	n.run(leased(shell(3, "true"), 0)).wantEnd(succeeded, "")
	refused(1)

	instance := n.Instance()
	n.must(syscall.Kill(n.keeper().PID, syscall.SIGKILL))
	n.eventually("there is a new keeper", func() bool { return n.Instance() != instance })
	refused(4)
}

func TestExpiryStopsOnlyLeasedTasks(t *testing.T) {
	n := openNode(t)
	n.renew(time.Hour)
	polite := n.run(leased(shell(1, "trap 'exit 0' TERM; echo $$; while :; do sleep 1; done"), time.Hour))
	deaf := n.run(leased(shell(2, "trap '' TERM; "+idle), shortLease))
	stopping := n.run(leased(shell(3, "trap '' TERM; "+idle), shortLease))
	n.run(shell(4, idle))
	all := n.firstProcesses(4)
	n.must(n.Stop(n.ctx, ref(3), driver.Stop{Signal: "TERM", Grace: time.Hour, State: stopped, Reason: "first"}))

	n.renew(shortLease)
	if code := polite.wantEnd(lost, expired).GetExitCode(); code != 0 {
		t.Errorf("the task had no grace: exit code %d", code)
	}
	n.renew(time.Hour) // too late for the other two
	deaf.wantEnd(lost, expired)
	stopping.wantEnd(stopped, "first")
	n.wantAlive(false, all[:3]...)
	n.wantAlive(true, all[3])
}

// firstProcesses returns the first process that each of the tasks from 1 to count has printed.
func (n *node) firstProcesses(count uint64) (all []host.Process) {
	n.t.Helper()
	for id := range count {
		all = append(all, n.processes(id+1, 1)...)
	}
	return all
}

func TestLeaseHoldsWithoutTheAgent(t *testing.T) {
	for name, fate := range map[string]syscall.Signal{"killed": syscall.SIGUSR1, "frozen": syscall.SIGUSR2} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			instance, kill := n.agent(needsLease+"trap '' TERM; "+idle, idle)
			n.newReader()
			all := n.firstProcesses(2)
			n.must(syscall.Kill(n.owner, fate))
			n.awaitDeath(all[0])
			kill()

			n.open()
			n.rerun(1, instance).wantEnd(lost, expired)
			n.wantAlive(true, all[1])
		})
	}
}

func TestAdoptionChangesThePolicy(t *testing.T) {
	n := openNode(t)
	n.renew(time.Hour)
	n.run(leased(shell(1, idle), 0))
	n.run(shell(2, idle))
	n.run(shell(3, stubborn))
	all := n.firstProcesses(3)
	n.run(shell(1, "exit 99"))
	bound := n.run(leased(shell(2, "exit 99"), 0))
	n.wantAlive(true, all...)

	n.renew(0)
	bound.wantEnd(lost, expired)
	n.wantAlive(true, all[0], all[2])

	n.run(leased(shell(3, "exit 99"), time.Hour))
	n.awaitTerm(3, all[2])
	n.run(leased(shell(3, "exit 99"), 0)).wantEnd(lost, expired)
	n.wantAlive(true, all[0])
}
