//go:build system

package system

import (
	"context"
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/internal/lab"
)

// bulky declares a pool that takes 200 KB to store, with values that no other has and that cannot be packed.
func bulky(n int) *messages.ApplyRequest {
	values, random, noise := &messages.ValueList{}, rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}), make([]byte, 738)
	for i := range 200 {
		_, _ = random.Read(noise) // It never fails.
		values.Values = append(values.Values,
			fmt.Sprintf("bulk-%04d-%04d-%s", n, i, base64.RawURLEncoding.EncodeToString(noise)))
	}
	return &messages.ApplyRequest{Pools: []*messages.PoolDeclaration{
		{Name: fmt.Sprint("bulk", n), Pool: &messages.Pool{Kind: &messages.Pool_Values{Values: values}}},
	}}
}

// writeUntilExit returns how many bulky writes were acknowledged before a server ran out of room.
func writeUntilExit(l *lab.Lab, client *api.Client, server *lab.Machine) (acknowledged int) {
	ctx, cancel := context.WithCancel(l.T.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		for ; acknowledged < 500; acknowledged++ {
			if _, err := client.Apply(ctx, bulky(acknowledged)); err != nil {
				return
			}
		}
	}()
	server.Daemon.Exits(1).Says("no space left on device")
	cancel()
	<-done
	return acknowledged
}

func expectBulk(l *lab.Lab, server *lab.Machine, count int) {
	response, err := l.Client(server).ListPools(l.T.Context(), &messages.ListPoolsRequest{})
	l.Must(err)
	for n := range count {
		want := bulky(n).Pools[0]
		if !slices.ContainsFunc(response.Pools, func(got *messages.PoolInfo) bool {
			return got.Name == want.Name && slices.Equal(got.Pool.GetValues().GetValues(), want.Pool.GetValues().Values)
		}) {
			l.T.Fatalf("%s has lost %s, of the %d pools that were acknowledged", server.Name, want.Name, count)
		}
	}
}

// expectStartRefused checks that a start on a disk that is still full blames the disk, and not the data.
func expectStartRefused(l *lab.Lab, m *lab.Machine) {
	p := m.Restart().Wait().Says("no space left on device")
	text := p.Stderr.String()
	if p.Cmd.ProcessState.Success() || strings.Contains(text, "backup") || strings.Contains(text, "damaged") {
		l.T.Errorf("want a failure that says nothing of damage:\n%s", p)
	}
}

func TestOnlyServerComesBackWholeFromAFullDisk(t *testing.T) {
	l := lab.New(t)
	disk := l.Machine("s1").SmallDisk(200)
	server := l.Servers("s1")[0]
	l.Agent("a1")
	checkCanaries, work, clients := startCanaries(l), startLoggedJob(l), startClients(l, []*lab.Machine{server})
	clients.awaitWrites()

	disk.Fill()
	acknowledged := writeUntilExit(l, l.Client(server), server)
	disk.Fill()
	expectStartRefused(l, server)
	disk.Free()
	server.Restart()

	expectBulk(l, server, acknowledged)
	clients.awaitWrites()
	clients.check([]*lab.Machine{server})
	work.checkEachRanOnce()
	checkCanaries()
}

func TestClusterOutlastsAFullDiskUnderItsLeader(t *testing.T) {
	l := lab.New(t)
	disks := map[string]lab.Disk{}
	for _, name := range []string{"s1", "s2", "s3"} {
		disks[name] = l.Machine(name).SmallDisk(200)
	}
	servers := l.Servers("s1", "s2", "s3")
	clients, leader := startClients(l, servers), l.Leader()
	clients.awaitWrites()

	disks[leader.Name].Fill()
	acknowledged := writeUntilExit(l, l.Client(servers...), leader)
	clients.awaitWrites()
	disks[leader.Name].Free()
	leader.Restart().Says("ready")

	// With another gone, nothing is stored without its vote.
	other := servers[(slices.Index(servers, leader)+1)%len(servers)]
	other.Kill()
	clients.awaitWrites()
	expectBulk(l, leader, acknowledged)
	other.Restart()
	clients.check(servers)
}

func TestAgentWorksOnWhenItsDiskFills(t *testing.T) {
	l := lab.New(t)
	l.Servers("s1")
	disk := l.Machine("a1").SmallDisk(32)
	agent := l.Agent("a1")
	// A task with output would wait for room.
	l.Write("quiet", "")
	checkCanaries, work := startCanaries(l), startLoggedJob(l)
	work.awaitRun(agent)

	disk.Fill()
	for range 2 * concurrency {
		work.awaitRun(agent)
	}
	agent.Kill()
	agent.Restart().Says("ready")
	work.checkEachRanOnce()
	checkCanaries()

	disk.Free()
	l.Run(0, "run", "--", "echo", "heard again").Prints("heard again")
}

func TestAgentThatCannotWriteItsJournalLeavesAndReturns(t *testing.T) {
	l := lab.New(t)
	l.ServerFlags = []string{"--node-timeout", "4s"}
	l.Servers("s1")
	// This is too small for the journal's reserve.
	disk := l.Machine("a1").SmallDisk(4)
	agent := l.Agent("a1")
	l.Write("quiet", "")
	work := startLoggedJob(l)
	work.awaitRun(agent)

	disk.Fill()
	agent.Daemon.Says("no space left on device")
	l.AwaitNodes("unreachable", "a1")
	disk.Free()
	work.awaitRun(agent)
	work.checkOnlyLostRanAgain()
}
