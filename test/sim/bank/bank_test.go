package bank

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/test/internal/ledger"
	"github.com/troupe/troupe/troupetest"

	"example.com/bank/account"
)

// patience is how long a cluster without faults may take over anything, on the simulated clock.
const patience = 2 * time.Minute

var errStuck = errors.New("the cluster does not work after the faults have ended")

// bank is a simulated cluster that keeps accounts, and what its clients have seen.
type bank struct {
	*troupetest.Cluster
	t       *testing.T
	history *ledger.History
	shards  uint32
	began   time.Time
	// story has a line for each try of a call.
	story []string
}

// wrapper stands between a bank and its store.
type wrapper func(*bank, actorstate.Store) actorstate.Store

func version(name string) troupe.Kind[*account.Account] {
	kind := account.Kind
	kind.Version = name
	return kind
}

// open starts a bank of three servers. Some seeds have a fourth member, which runs none.
func open(t *testing.T, seed uint64, wrap wrapper) *bank {
	b := &bank{t: t}
	config := troupetest.Config{Kinds: troupe.Kinds(version("1"), version("2")), Members: 3 + int(seed%2), Seed: seed}
	if wrap != nil {
		config.WrapStore = func(store actorstate.Store) actorstate.Store { return wrap(b, store) }
	}
	b.Cluster = troupetest.Start(t, config)
	b.began, b.shards = b.Now(), 1+b.Rand().Uint32N(6)
	// With more accounts, each is idle for longer, and more are put away and loaded again.
	b.history = ledger.New(pick(b, 3, 5, 40))
	if err := b.release(b.Member(0), "1"); err != nil {
		t.Fatal(err)
	}
	return b
}

func pick[T any](b *bank, choices ...T) T { return choices[b.Rand().IntN(len(choices))] }

func (b *bank) upTo(limit time.Duration) time.Duration {
	return time.Duration(b.Rand().Int64N(int64(limit)))
}

func (b *bank) release(through *troupetest.Member, name string) error {
	return troupe.On(through).Apply(b.Timeout(patience), troupe.Service("accounts").OnDemand(version(name)).Shards(b.shards))
}

func messageOf(call *ledger.Call) proto.Message {
	transfer := &account.Transfer{Memo: call.Memo, Cents: call.Cents, To: call.To}
	switch call.Verb {
	case ledger.Deposit:
		return &account.Deposit{Memo: call.Memo, Cents: call.Cents}
	case ledger.Transfer:
		return transfer
	case ledger.Schedule:
		return &account.Schedule{Name: call.Memo, Seconds: call.Seconds, Transfer: transfer}
	}
	return &account.GetAccount{}
}

// balance is any of an account's replies.
type balance interface {
	proto.Message
	GetCents() int64
}

func outcomeOf(err error) ledger.Outcome {
	switch {
	case err == nil:
		return ledger.Done
	case troupe.MayHaveTakenEffect(err):
		return ledger.Unknown
	case errors.Is(err, troupe.ErrRefused):
		return ledger.Refused
	}
	return ledger.NotApplied
}

// call makes a request, and returns the error of its last try. Repeats go through any member.
func (b *bank) call(through *troupetest.Member, request ledger.Request, timeout time.Duration) error {
	call, id := b.history.Begin(request), ""
	if call.HasID {
		id = call.Memo
	}
	for {
		accounts, sent := troupe.On(through).Actors("accounts"), b.Now().Sub(b.began)
		reply, err := troupe.Request[balance](b.Timeout(timeout), accounts, call.Account, messageOf(call), troupe.RequestID(id))
		var cents int64
		if err == nil {
			cents = reply.GetCents()
		}
		b.story = append(b.story, fmt.Sprintf("%9.4f to %9.4f through %s, %v, ID %q: %s, %d, %v", sent.Seconds(),
			b.Now().Sub(b.began).Seconds(), through.Name(), call, id, outcomeOf(err), cents, err))
		if !b.history.End(call, outcomeOf(err), cents) {
			return err
		}
		through = pick(b, b.Members()...)
		b.Advance(b.upTo(time.Second))
	}
}

// trade has clients call through every member while faults come and go, and the accounts get a new version. In
// some seeds all the members also crash at once.
func (b *bank) trade() {
	length := 10*time.Second + b.upTo(30*time.Second)
	end := b.Now().Add(length)
	for _, member := range b.Members() {
		// A hasty client gives up while an actor moves, and a patient one waits for it.
		for _, timeout := range []time.Duration{pick(b, 20*time.Millisecond, 500*time.Millisecond), 3 * time.Second, time.Minute} {
			b.Go(func() {
				// The bound keeps the statements shorter than the bank's limit.
				for calls := 0; calls < 150 && b.Now().Before(end); calls++ {
					_ = b.call(member, b.history.Draw(b.Rand()), timeout) // It is in the history.
					b.Advance(b.upTo(600 * time.Millisecond))
				}
			})
		}
	}
	b.Go(func() {
		b.Advance(b.upTo(length))
		_ = b.release(pick(b, b.Members()...), "2") // That member may be down.
	})
	if pick(b, true, false, false) {
		b.Go(func() {
			b.Advance(b.upTo(length))
			for _, member := range b.Members() {
				member.Restart()
			}
		})
	}
	b.InjectFaults(length)
	b.Join()
}

// audit has each member make a deposit, which must succeed. It then judges the history, once nothing is under way.
func (b *bank) audit() error {
	for _, member := range b.Members() {
		deposit := ledger.Request{Verb: ledger.Deposit, Account: pick(b, b.history.Accounts...), Cents: 1}
		if err := b.call(member, deposit, patience); err != nil {
			return fmt.Errorf("%w: a deposit through %s: %w", errStuck, member.Name(), err)
		}
	}
	// No call wakes the accounts meanwhile, so their reminders and transfers must go on by themselves.
	b.Advance(patience / 2)
	accounts := map[string]ledger.Account{}
	for _, name := range b.history.Accounts {
		var err error
		if accounts[name], err = b.read(name); err != nil {
			return fmt.Errorf("%w: reading %s: %w", errStuck, name, err)
		}
	}
	return b.history.Check(accounts)
}

func (b *bank) accounts() troupe.Actors { return troupe.On(b.Member(0)).Actors("accounts") }

func (b *bank) read(name string) (ledger.Account, error) {
	reply, err := troupe.Request[*account.Account](b.Timeout(patience), b.accounts(), name, &account.GetAccount{})
	read := ledger.Account{Cents: reply.GetCents()}
	for _, entry := range reply.GetStatement() {
		read.Statement = append(read.Statement, ledger.Entry{Memo: entry.Memo, Cents: entry.Cents})
	}
	return read, err
}
