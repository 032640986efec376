//go:build system

package system

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/troupe/troupe/test/internal/lab"
	"github.com/troupe/troupe/test/internal/ledger"
)

func (b *bank) follower() *lab.Machine { return b.without(b.Leader())[0] }

// suffer has a fault strike a member until the others have taken over its accounts, and then waits for its return.
func (b *bank) suffer(what string, victim *lab.Machine, strike, mend func()) {
	others := b.without(victim)
	strike()
	began := time.Now()
	b.awaitService(others[0])
	b.T.Logf("after %s, every account answered again within %.1f s", what, time.Since(began).Seconds())
	b.awaitService(others[1])
	mend()
	b.awaitService(victim)
	b.awaitShards(b.members...)
	b.T.Logf("and %s had its share again after %.1f s", victim.Name, time.Since(began).Seconds())
}

func (b *bank) kill(what string, victim *lab.Machine) {
	b.suffer("kill -9 of "+what, victim, victim.Kill, func() { victim.Restart() })
}

func (b *bank) freeze(what string, victim *lab.Machine) {
	b.suffer("SIGSTOP of "+what, victim,
		func() { victim.Daemon.Signal(syscall.SIGSTOP) }, func() { victim.Daemon.Signal(syscall.SIGCONT) })
}

func (b *bank) cutOff(what string, victim *lab.Machine) {
	b.suffer("a partition of "+what, victim, func() { b.Partition(victim) }, b.Heal)
}

func (b *bank) drain(victim *lab.Machine) {
	b.Run(0, "node", "drain", victim.Name, "--wait")
	b.awaitShards(b.without(victim)...)
	b.awaitService(victim)
	b.Run(0, "node", "resume", victim.Name)
	b.awaitShards(b.members...)
}

// update starts each member again with a new version of the accounts, as an operator would.
func (b *bank) update() {
	old := b.awaitShards(b.members...)[0].Revision
	for _, m := range b.members {
		m.Daemon.Signal(syscall.SIGTERM).Exits(0)
		m.Restart("-version", "2")
		b.awaitService(m)
	}
	lab.AwaitLook(b.Lab, "the end of the old version", func(tasks []shard) bool {
		return !slices.ContainsFunc(tasks, func(s shard) bool { return s.State == "running" && s.Revision == old })
	}, "tasks", "accounts")
	b.awaitShards(b.members...)
}

func (b *bank) killAll() {
	for _, m := range b.members {
		m.Kill()
	}
	for _, m := range b.members {
		m.Restart()
	}
	b.awaitService(b.members...)
}

func TestTheBankIsRightUnderFaults(t *testing.T) {
	t.Parallel()
	// The faults are shared between two banks, since each mostly waits.
	for name, faults := range map[string]func(*bank){
		"followers, a drain and an update": func(b *bank) {
			b.kill("a member that does not lead", b.follower())
			b.freeze("a member that does not lead", b.follower())
			b.cutOff("a member that does not lead", b.follower())
			b.drain(b.follower())
			b.update()
		},
		"leaders, and all at once": func(b *bank) {
			b.kill("the leader", b.Leader())
			b.freeze("the leader", b.Leader())
			b.cutOff("the leader", b.Leader())
			b.killAll()
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := openBank(lab.New(t), 40)
			stop := b.startCustomers()
			b.awaitService(b.members...)
			faults(b)
			stop()
			b.audit()
			if outcomes := b.history.Outcomes(); outcomes[ledger.Unknown] == 0 || outcomes[ledger.Refused] == 0 {
				t.Error("the customers met too little for the checkers to judge")
			}
		})
	}
}
