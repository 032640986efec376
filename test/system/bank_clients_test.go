//go:build system

package system

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/test/internal/lab"
	"github.com/troupe/troupe/test/internal/ledger"
	"github.com/troupe/troupe/test/internal/program"
)

const (
	bankPort   = "8001"
	bankShards = 64
)

// buildBank builds examples/bank in the workspace of its simulation, so that Troupe is not compiled again.
var buildBank = sync.OnceValues(func() (string, error) {
	path := filepath.Join(filepath.Dir(lab.Binary()), "bank")
	build := exec.Command("go", "build", "-C", "../sim/bank", "-buildvcs=false", "-ldflags=-s -w", "-o", path,
		"example.com/bank")
	if output, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the bank: %w\n%s", err, output)
	}
	return path, nil
})

// bank is three processes of examples/bank, and what their customers have seen.
type bank struct {
	*lab.Lab
	members []*lab.Machine
	history *ledger.History
}

// openBank returns once each member has shards. Nothing differs from the defaults but how long a request may take.
func openBank(l *lab.Lab, accounts int) *bank {
	path, err := buildBank()
	l.Must(err)
	b := &bank{Lab: l, history: ledger.New(accounts)}
	b.members = l.Found([]string{"a", "b", "c"}, func(m *lab.Machine, flags ...string) {
		m.Program = path
		m.Restart(append(flags, "-name", m.Name, "-http", ":"+bankPort, "-timeout", "4s")...)
	})
	b.awaitShards(b.members...)
	return b
}

// shard is a row of `troupe tasks`.
type shard struct {
	Slot, Revision       int
	Node, State, Desired string
}

// awaitShards waits until every shard runs, and these members have about equal shares of all of them. It returns the
// shards by slot.
func (b *bank) awaitShards(members ...*lab.Machine) map[int]shard {
	var running map[int]shard
	lab.AwaitLook(b.Lab, "the shards to even out", func(tasks []shard) bool {
		running = map[int]shard{}
		shares := map[string]int{}
		for _, task := range tasks {
			if task.State == "running" && task.Desired == "run" {
				running[task.Slot] = task
				shares[task.Node]++
			}
		}
		lacking := func(m *lab.Machine) bool { return shares[m.Name] < bankShards/len(members) }
		return len(running) == bankShards && len(shares) == len(members) && !slices.ContainsFunc(members, lacking)
	}, "tasks", "accounts")
	return running
}

func shardOf(account string) int { return int(named.ShardOf(account, bankShards)) }

func (b *bank) without(member *lab.Machine) []*lab.Machine {
	return slices.DeleteFunc(slices.Clone(b.members), func(m *lab.Machine) bool { return m == member })
}

// customers never reuse a connection, since Go's client may then repeat a request by itself.
var customers = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// try makes one request of a member. The error has the bank's own words, if it answered.
func try(m *lab.Machine, call *ledger.Call, timeout time.Duration) (ledger.Outcome, ledger.Account, error) {
	var account ledger.Account
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	request, err := httpRequest(ctx, m, call)
	if err != nil {
		return ledger.NotApplied, account, err
	}
	response, err := customers.Do(request)
	if err != nil {
		return ledger.Unknown, account, err
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	refusal := fmt.Errorf("%s: %s", response.Status, bytes.TrimSpace(text))
	switch {
	case err != nil:
		return ledger.Unknown, account, err
	case response.StatusCode == http.StatusOK:
		err := json.Unmarshal(text, &account)
		return ledger.Done, account, err
	case response.StatusCode == http.StatusGatewayTimeout:
		return ledger.Unknown, account, refusal
	case strings.Contains(string(text), "insufficient funds"):
		return ledger.Refused, account, refusal
	}
	return ledger.NotApplied, account, refusal
}

func httpRequest(ctx context.Context, m *lab.Machine, call *ledger.Call) (*http.Request, error) {
	url := "http://" + m.Address + ":" + bankPort + "/" + call.Account
	body := fmt.Sprintf(`{"memo": %q, "cents": %d, "to": %q}`, call.Memo, call.Cents, call.To)
	switch call.Verb {
	case ledger.Read:
		return http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	case ledger.Deposit:
		body = fmt.Sprintf(`{"memo": %q, "cents": %d}`, call.Memo, call.Cents)
	case ledger.Schedule:
		body = fmt.Sprintf(`{"name": %q, "seconds": %d, "transfer": %s}`, call.Memo, call.Seconds, body)
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url+"/"+string(call.Verb), strings.NewReader(body))
	if err == nil && call.HasID {
		request.Header.Set("Idempotency-Key", call.Memo)
	}
	return request, err
}

// call makes a request for the history, and returns the error of its last try. Repeats go through any member.
func (b *bank) call(m *lab.Machine, request ledger.Request, timeout time.Duration) error {
	call := b.history.Begin(request)
	for {
		outcome, account, err := try(m, call, timeout)
		if !b.history.End(call, outcome, account.Cents) {
			return err
		}
		m = b.members[rand.N(len(b.members))]
	}
}

// startCustomers gives each member three, of which one soon gives up. It returns what stops them.
func (b *bank) startCustomers() (stop func()) {
	// This keeps the statements shorter than the bank's limit.
	maxCalls := 60 * len(b.history.Accounts)
	ctx, cancel := context.WithCancel(context.Background())
	var group sync.WaitGroup
	for _, m := range b.members {
		for _, timeout := range []time.Duration{300 * time.Millisecond, 10 * time.Second, 10 * time.Second} {
			group.Go(func() {
				random := rand.New(rand.NewPCG(rand.Uint64(), 0))
				for calls, pace := 0, time.Tick(200*time.Millisecond); ctx.Err() == nil && calls < maxCalls; calls++ {
					<-pace
					_ = b.call(m, b.history.Draw(random), timeout) // It is in the history.
				}
			})
		}
	}
	stop = func() {
		cancel()
		group.Wait()
	}
	b.T.Cleanup(stop)
	return stop
}

// awaitService waits until every account has taken a deposit through each of these members.
func (b *bank) awaitService(members ...*lab.Machine) {
	for _, m := range members {
		var group errgroup.Group
		for _, account := range b.history.Accounts {
			group.Go(func() error {
				for end := time.Now().Add(program.Deadline); ; time.Sleep(200 * time.Millisecond) {
					err := b.call(m, ledger.Request{Verb: ledger.Deposit, Account: account, Cents: 1}, program.Deadline)
					if err == nil || time.Now().After(end) {
						return err
					}
				}
			})
		}
		if err := group.Wait(); err != nil {
			b.T.Fatalf("an account takes no deposit through %s: %v", m.Name, err)
		}
	}
}

func (b *bank) read(m *lab.Machine, name string) (account ledger.Account) {
	b.Await("a reading of "+name, func() bool {
		var err error
		_, account, err = try(m, &ledger.Call{Request: ledger.Request{Verb: ledger.Read, Account: name}}, program.Deadline)
		return err == nil
	})
	return account
}

// audit judges the history. Transfers and reminders that are still on their way have until the deadline.
func (b *bank) audit() {
	var err error
	fail := func(string, ...any) { b.T.Fatal(err) }
	program.Poll(fail, time.Second, "", func() bool {
		accounts := map[string]ledger.Account{}
		for i, name := range b.history.Accounts {
			accounts[name] = b.read(b.members[i%len(b.members)], name)
		}
		err = b.history.Check(accounts)
		return err == nil
	})
	b.T.Log("the calls were:", b.history.Outcomes())
}
