package bank

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/internal/ledger"
	"github.com/troupe/troupe/test/internal/stranger"
	"github.com/troupe/troupe/troupetest"

	"example.com/bank/account"
)

func (b *bank) askAlice(message proto.Message) error {
	_, err := troupe.Request[balance](b.Timeout(patience), b.accounts(), "alice", message)
	return err
}

func (b *bank) must(err error) {
	if err != nil {
		b.t.Helper()
		b.t.Fatal(err)
	}
}

// holds checks all of an account's statement, and its balance.
func (b *bank) holds(name string, statement ...ledger.Entry) {
	b.t.Helper()
	want := ledger.Account{Statement: statement}
	for _, entry := range statement {
		want.Cents += entry.Cents
	}
	got, err := b.read(name)
	if err != nil || !reflect.DeepEqual(got, want) {
		b.t.Errorf("%s holds %.200v (%v), want %v", name, got, err, want)
	}
}

func TestAReminderFiresAfterItsActorWasPassivatedAndItsNodeDied(t *testing.T) {
	for seed := uint64(1); seed <= 6; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			active := map[string]bool{}
			kind := version("1")
			kind.New = func(state *troupe.State[*account.Account]) actor.Actor {
				inner := account.Kind.New(state)
				return actor.ReceiveFunc(func(c actor.Context) {
					_, stopped := c.Message().(*actor.Stopped)
					active[state.Identity()] = !stopped
					inner.Receive(c)
				})
			}
			config := troupetest.Config{Kinds: troupe.Kinds(kind), Seed: seed}
			b := &bank{Cluster: troupetest.Start(t, config), t: t, shards: 1}
			b.must(b.release(b.Member(0), "1"))

			const delay = 3 * time.Minute
			due := b.Now().Add(delay)
			rent := &account.Transfer{Memo: "rent", Cents: 300, To: "bob"}
			b.must(b.askAlice(&account.Deposit{Memo: "pay", Cents: 500}))
			b.must(b.askAlice(&account.Schedule{Name: "rent", Seconds: uint32(delay.Seconds()), Transfer: rent}))
			if !active["alice"] || !b.Until(time.Minute, func() bool { return !active["alice"] }) {
				t.Fatal("the actor was not passivated")
			}
			victim := b.memberOfTheShard()
			victim.Crash()

			// Nobody calls either account, so only the reminder can wake them.
			if !b.Until(delay, func() bool { return active["alice"] }) || b.Now().Before(due) {
				t.Fatalf("it is %v, and the reminder of %v has fired: %t", b.Now(), due, active["alice"])
			}
			if !b.Until(patience, func() bool { return active["bob"] }) {
				t.Fatal("the transfer has not arrived")
			}
			victim.Restart()
			b.Advance(delay)
			b.holds("alice", ledger.Entry{Memo: "pay", Cents: 500}, ledger.Entry{Memo: "rent", Cents: -300})
			b.holds("bob", ledger.Entry{Memo: "rent", Cents: 300})
		})
	}
}

func (b *bank) memberOfTheShard() *troupetest.Member {
	response, err := b.Member(0).Call(b.Timeout(patience), &messages.ListTasksRequest{Name: "accounts"})
	b.must(err)
	for _, task := range response.(*messages.ListTasksResponse).Tasks {
		for _, member := range b.Members() {
			if task.State == messages.TaskState_TASK_STATE_RUNNING && task.Node == member.Name() {
				return member
			}
		}
	}
	b.t.Fatalf("the shard runs nowhere: %v", response)
	return nil
}

func TestABadRequestGetsAClearErrorAndHarmsNothing(t *testing.T) {
	t.Parallel()
	b := open(t, 1, nil)
	b.must(b.askAlice(&account.Deposit{Memo: "pay", Cents: 500}))
	for _, bad := range []struct {
		message proto.Message
		want    string
	}{
		{stranger.Message(), `does not know the message type "` + stranger.Type + `"`},
		{&account.Deposit{Memo: strings.Repeat("x", 1<<20), Cents: 1}, "the limit of a message is 1"},
		{&account.Deposit{Memo: strings.Repeat("x", 300<<10), Cents: 1}, "256"},
		{&account.Transfer{Memo: strings.Repeat("x", 300<<10), Cents: 1, To: "bob"}, "256"},
		{&account.Transfer{Cents: 1, To: strings.Repeat("x", 600)}, "the limit is 512"},
		{&account.Transfer{Cents: 1}, "needs the name of an actor"},
		{&account.Schedule{Name: "nothing"}, "needs a transfer"},
	} {
		err := b.askAlice(bad.message)
		t.Log(err)
		if err == nil || troupe.MayHaveTakenEffect(err) || !strings.Contains(err.Error(), bad.want) {
			t.Errorf("%.60v got %v, want a refusal with %q", bad.message, err, bad.want)
		}
	}
	// The next write would store whatever those had left in the actor's memory.
	b.must(b.askAlice(&account.Deposit{Memo: "tip", Cents: 5}))
	b.Advance(time.Minute)
	b.holds("alice", ledger.Entry{Memo: "pay", Cents: 500}, ledger.Entry{Memo: "tip", Cents: 5})
	b.holds("bob")
}

func TestAStoreThatIsDownGivesAClearErrorAndHarmsNothing(t *testing.T) {
	t.Parallel()
	b := open(t, 1, nil)
	active, passive := b.history.Accounts[0], b.history.Accounts[1]
	deposit := func(name string, timeout time.Duration) error {
		return b.call(b.Member(0), ledger.Request{Verb: ledger.Deposit, Account: name, Cents: 5}, timeout)
	}
	b.must(deposit(passive, patience))
	b.Advance(time.Minute)
	b.must(deposit(active, patience))

	b.StoreDown()
	for _, name := range []string{active, passive} {
		err := deposit(name, 20*time.Second)
		t.Log(err)
		if err == nil || !strings.Contains(err.Error(), "store") {
			t.Errorf("a deposit on %s got %v, want an error that names the store", name, err)
		}
	}
	b.StoreUp()
	b.must(b.audit())
}
