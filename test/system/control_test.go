//go:build system

package system

import (
	"slices"
	"syscall"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

// trial is three servers and two agents at work, for faults that must lose no write and disturb no task.
type trial struct {
	*lab.Lab
	*history
	ledger          ledger
	servers, agents []*lab.Machine
	checkSentinels  func()
}

func newTrial(t *testing.T) *trial { return startTrial(lab.New(t)) }

func startTrial(l *lab.Lab) *trial {
	// No node is to be given up, however slow the machine.
	l.ServerFlags = []string{"--node-timeout", "2m"}
	r := &trial{Lab: l, servers: l.Servers("s1", "s2", "s3"), agents: []*lab.Machine{l.Agent("a1"), l.Agent("a2")}}
	r.checkSentinels, r.ledger, r.history = startSentinels(l), startLedger(l), startClients(l, r.servers)
	r.awaitWrites()
	return r
}

func (r *trial) roles() (leader *lab.Machine, followers []*lab.Machine) {
	leader = r.Leader()
	return leader, slices.DeleteFunc(slices.Clone(r.servers), func(m *lab.Machine) bool { return m == leader })
}

// awaitWhole waits until each server answers a read that needs a quorum, and writes go on.
func (r *trial) awaitWhole() {
	for _, server := range r.servers {
		_, err := send(r.T.Context(), r.Client(server), request{verb: get})
		r.Must(err)
	}
	r.awaitWrites()
}

func (r *trial) conclude() {
	r.check(r.servers)
	r.ledger.checkEachRanOnce()
	r.checkSentinels()
}

func TestKillingDaemonsLosesNothing(t *testing.T) {
	r := newTrial(t)
	for range 2 {
		leader, _ := r.roles()
		leader.Kill()
		r.awaitWrites()
		leader.Revive()
		r.awaitWhole()
	}

	_, followers := r.roles()
	followers[0].Kill()
	r.awaitWrites()
	followers[1].Kill()
	r.awaitFailure()
	followers[0].Revive()
	r.awaitWrites()
	followers[1].Revive()
	r.awaitWhole()

	for _, agent := range r.agents {
		agent.Kill()
		r.awaitWrites()
		agent.Revive().Says("ready")
	}

	all := slices.Concat(r.servers, r.agents)
	for _, m := range all {
		m.Daemon.Signal(syscall.SIGKILL)
	}
	r.awaitFailure()
	for _, m := range all {
		m.Daemon.Wait()
		m.Revive()
	}
	r.awaitWhole()
	r.conclude()
}

func TestFreezingProcessesLosesNothing(t *testing.T) {
	r := newTrial(t)
	freeze := func(during func(), machines ...*lab.Machine) {
		for _, m := range machines {
			m.Daemon.Signal(syscall.SIGSTOP)
		}
		during()
		for _, m := range machines {
			m.Daemon.Signal(syscall.SIGCONT)
		}
		r.awaitWhole()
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
	r.agents[0].Revive()
	r.awaitWrites()
	r.Must(syscall.Kill(keeper, syscall.SIGCONT))
	r.conclude()
}

func TestPartitionsAndLossLoseNothing(t *testing.T) {
	r := newTrial(t)
	for _, fault := range []func(leader *lab.Machine, followers []*lab.Machine){
		// The old leader keeps an agent, and its clients.
		func(leader *lab.Machine, _ []*lab.Machine) {
			r.Partition(leader, r.agents[0])
			r.awaitFailure()
		},
		// It is heard, and hears nothing.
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
		r.awaitWhole()
	}

	for _, server := range r.servers {
		server.Ignore(r.servers...)
	}
	r.awaitFailure()
	r.Heal()
	r.awaitWhole()
	r.conclude()
}
