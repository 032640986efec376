//go:build system

package system

import (
	"testing"
	"time"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/internal/lab"
	"github.com/troupe/troupe/test/internal/ledger"
)

func TestAReminderFiresAfterItsActorWasPassivatedAndItsNodeDied(t *testing.T) {
	b := openBank(lab.New(t), 2)
	payer, payee := b.history.Accounts[0], b.history.Accounts[1]

	// On a slow machine a reminder may be due before its actor is seen to be passive. Then a later one is tried.
	var victim *lab.Machine
	scheduled := 0
	for seconds := uint32(20); victim == nil; seconds *= 2 {
		if scheduled == 3 {
			t.Fatal("the actor was never passive before its reminder was due")
		}
		due := time.Now().Add(time.Duration(seconds) * time.Second)
		activations := b.awaitPassive(0)
		schedule := ledger.Request{Verb: ledger.Schedule, Account: payer, To: payee, Seconds: seconds, HasID: true}
		b.Must(b.call(b.members[0], schedule, time.Minute))
		scheduled++
		b.awaitPassive(activations + 1)
		host := b.Machine(b.awaitShards(b.members...)[shardOf(payer)].Node)
		if time.Until(due) > 2*time.Second {
			victim = host
		}
	}
	victim.Kill()

	// Nobody calls the payer, so only its reminder can wake it.
	survivor := b.without(victim)[0]
	b.Await("the transfer", func() bool { return len(b.read(survivor, payee).Statement) >= scheduled })
	victim.Restart()
	b.audit()
}

// awaitPassive waits until no actor is in memory, and at least so many have been. It returns how many have.
func (b *bank) awaitPassive(activations uint64) uint64 {
	var stats *messages.ActorStats
	client := b.Client(b.members...)
	b.Await("every actor to be passivated", func() bool {
		list, err := client.ListServices(b.T.Context(), &messages.ListServicesRequest{Names: []string{"accounts"}})
		b.Must(err)
		stats = list.Services[0].ActorStats
		return stats.GetActive() == 0 && stats.GetActivations() >= activations
	})
	return stats.GetActivations()
}
