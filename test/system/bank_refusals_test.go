//go:build system

package system

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/cmd/troupe/member"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/test/internal/lab"
	"github.com/troupe/troupe/test/internal/ledger"
	"github.com/troupe/troupe/test/internal/program"
	"github.com/troupe/troupe/test/internal/stranger"
)

func TestBadCallersAndAStoreThatIsDownGetClearErrorsAndHarmNothing(t *testing.T) {
	b := openBank(lab.New(t), 20)
	b.awaitService(b.members[0])
	for _, m := range b.members {
		b.callWithoutACertificate(m)
	}
	b.sendBadMessages()
	b.loseTheStore()

	b.awaitService(b.members...)
	b.audit()
	for _, m := range b.members {
		if !m.Daemon.Running() {
			t.Errorf("%s has exited", m.Name)
		}
	}
}

// callAddress is where a member takes calls to its actors: the port that it has chosen itself.
func (b *bank) callAddress(m *lab.Machine) string {
	for field := range strings.FieldsSeq(m.Command("ss", "-Hltn").Start().Exits(0).Stdout.String()) {
		host, port, _ := net.SplitHostPort(field)
		if host == m.Address && !slices.Contains([]string{lab.Port, "4849"}, port) {
			return field
		}
	}
	b.T.Fatalf("%s takes no calls", m.Name)
	return ""
}

func (b *bank) callWithoutACertificate(m *lab.Machine) {
	config := &tls.Config{InsecureSkipVerify: true, NextProtos: []string{"troupe-calls/1"}}
	conn, err := tls.Dial("tcp", b.callAddress(m), config)
	b.Must(err)
	defer conn.Close()
	b.Must(conn.SetDeadline(time.Now().Add(program.Deadline)))
	// Under TLS 1.3, a client hears of its refusal when it first reads.
	if read, err := io.ReadAll(conn); len(read) > 0 || !strings.Contains(fmt.Sprint(err), "certificate required") {
		b.T.Errorf("a caller without a certificate got %q and %v from %s", read, err, m.Name)
	}
}

// sendBadMessages has the test's own process join the cluster, since the bank's customers cannot send these.
func (b *bank) sendBadMessages() {
	ctx, cancel := context.WithTimeout(b.T.Context(), program.Deadline)
	defer cancel()
	token := strings.TrimSpace(b.Run(0, "token", "create", "--role", "agent").Stdout.String())
	node, err := member.Start(ctx, logbridge.NewActorSystem(hclog.NewNullLogger()), member.Config{
		Name: "visitor", DataDir: b.Path("visitor"), AgentOnly: true, Join: token, Advertise: b.Address(),
	})
	b.Must(err)
	defer func() { b.Must(node.Stop()) }()

	for want, message := range map[string]proto.Message{
		`does not know the message type "` + stranger.Type + `"`: stranger.Message(),
		"too large: the limit of a message is 1 MiB":             wrapperspb.Bytes(make([]byte, 1<<20)),
	} {
		for _, account := range b.history.Accounts {
			err := troupe.Send(ctx, troupe.On(node).Actors("accounts"), account, message)
			if troupe.MayHaveTakenEffect(err) || !strings.Contains(err.Error(), want) {
				b.T.Errorf("%s answered %v, want a refusal with %q", account, err, want)
			}
		}
	}
}

// loseTheStore freezes two members, which leaves the store without its quorum, and deposits on the third's account.
func (b *bank) loseTheStore() {
	signal := func(members []*lab.Machine, signal syscall.Signal) {
		for _, m := range members {
			m.Daemon.Signal(signal)
		}
	}
	account := b.history.Accounts[0]
	// On a slow machine the call can run out of time before the node knows why.
	b.Await("an error that names the store", func() bool {
		survivor := b.Machine(b.awaitShards(b.members...)[shardOf(account)].Node)
		signal(b.without(survivor), syscall.SIGSTOP)
		defer signal(b.without(survivor), syscall.SIGCONT)
		err := b.call(survivor, ledger.Request{Verb: ledger.Deposit, Account: account, Cents: 7}, program.Deadline)
		b.T.Log("without a quorum, a deposit got:", err)
		return strings.Contains(fmt.Sprint(err), "the store of actors' state is not available")
	})
}
