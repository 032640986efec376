//go:build system

package system

import (
	"slices"
	"syscall"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

// busyCluster is three servers and two agents under load. It is for faults that must lose no write and disturb no task.
type busyCluster struct {
	*lab.Lab
	*history
	job             loggedJob
	servers, agents []*lab.Machine
	checkCanaries   func()
}

func newBusyCluster(t *testing.T) *busyCluster { return startBusyCluster(lab.New(t)) }

func startBusyCluster(l *lab.Lab) *busyCluster {
	// No node is to be given up, however slow the machine.
	l.ServerFlags = []string{"--node-timeout", "2m"}
	r := &busyCluster{
		Lab: l, servers: l.Servers("s1", "s2", "s3"), agents: []*lab.Machine{l.Agent("a1"), l.Agent("a2")},
	}
	r.checkCanaries, r.job, r.history = startCanaries(l), startLoggedJob(l), startClients(l, r.servers)
	r.awaitWrites()
	return r
}

func (r *busyCluster) roles() (leader *lab.Machine, followers []*lab.Machine) {
	leader = r.Leader()
	return leader, slices.DeleteFunc(slices.Clone(r.servers), func(m *lab.Machine) bool { return m == leader })
}

// awaitRecovery waits until each server answers a read that needs a quorum, and writes succeed again.
func (r *busyCluster) awaitRecovery() {
	for _, server := range r.servers {
		_, err := send(r.T.Context(), r.Client(server), request{verb: get})
		r.Must(err)
	}
	r.awaitWrites()
}

func (r *busyCluster) conclude() {
	r.check(r.servers)
	r.job.checkEachRanOnce()
	r.checkCanaries()
}

func TestKillingDaemonsLosesNothing(t *testing.T) {
	r := newBusyCluster(t)
	for range 2 {
		leader, _ := r.roles()
		leader.Kill()
		r.awaitWrites()
		leader.Restart()
		r.awaitRecovery()
	}

	_, followers := r.roles()
	followers[0].Kill()
	r.awaitWrites()
	followers[1].Kill()
	r.awaitFailure()
	followers[0].Restart()
	r.awaitWrites()
	followers[1].Restart()
	r.awaitRecovery()

	for _, agent := range r.agents {
		agent.Kill()
		r.awaitWrites()
		agent.Restart().Says("ready")
	}

	all := slices.Concat(r.servers, r.agents)
	for _, m := range all {
		m.Daemon.Signal(syscall.SIGKILL)
	}
	r.awaitFailure()
	for _, m := range all {
		m.Daemon.Wait()
		m.Restart()
	}
	r.awaitRecovery()
	r.conclude()
}

func TestFreezingProcessesLosesNothing(t *testing.T) {
	r := newBusyCluster(t)
	freeze := func(during func(), machines ...*lab.Machine) {
		for _, m := range machines {
			m.Daemon.Signal(syscall.SIGSTOP)
		}
		during()
		for _, m := range machines {
			m.Daemon.Signal(syscall.SIGCONT)
		}
		r.awaitRecovery()
	}
	for range 2 {
		leader, _ := r.roles()
		freeze(r.awaitWrites, leader)
	}
	_, followers := r.roles()
	freeze(r.awaitWrites, followers[0])
	_, followers = r.roles()
	freeze(r.awaitFailure, followers...)
	freeze(r.awaitFailure, r.servers...)
	freeze(r.awaitWrites, r.agents...)

	keeper := r.agents[0].Keeper()
	if keeper == 0 {
		t.Fatal("a1 has no keeper")
	}
	r.Must(syscall.Kill(keeper, syscall.SIGSTOP))
	r.awaitWrites()
	r.agents[0].Kill()
	r.agents[0].Restart()
	r.awaitWrites()
	r.Must(syscall.Kill(keeper, syscall.SIGCONT))
	r.conclude()
}

func TestPartitionsAndLossLoseNothing(t *testing.T) {
	r := newBusyCluster(t)
	for _, fault := range []func(leader *lab.Machine, followers []*lab.Machine){
		// The old leader keeps an agent, and its clients.
		func(leader *lab.Machine, _ []*lab.Machine) {
			r.Partition(leader, r.agents[0])
			r.awaitFailure()
		},
		// Its packets reach the others, but it receives none.
		func(leader *lab.Machine, followers []*lab.Machine) {
			leader.Ignore(followers...)
			r.awaitFailure()
		},
		// One follower reaches the other, and not the leader.
		func(leader *lab.Machine, followers []*lab.Machine) {
			leader.Ignore(followers[0])
			followers[0].Ignore(leader)
			r.awaitFailure()
		},
		func(*lab.Machine, []*lab.Machine) {
			all := slices.Concat(r.servers, r.agents)
			for _, m := range all {
				m.Lose(10, all...)
			}
			r.awaitWrites()
		},
	} {
		fault(r.roles())
		r.awaitWrites()
		r.Heal()
		r.awaitRecovery()
	}

	for _, server := range r.servers {
		server.Ignore(r.servers...)
	}
	r.awaitFailure()
	r.Heal()
	r.awaitRecovery()
	r.conclude()
}
