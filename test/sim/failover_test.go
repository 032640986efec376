package sim

import (
	"bytes"
	"context"
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/memory"
)

func (c *cluster) head() storage.Head {
	head, err := c.store.Head(context.Background())
	if err != nil {
		c.t.Fatal(err)
	}
	return head
}

func TestEachSlotRunsOnceThroughFailoversAndPanics(t *testing.T) {
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			c, panics := newThreeServers(t, seed), 4
			c.addNodes(2, 2)
			c.world.OnDelivery = func(string, string, proto.Message) {
				if panics > 0 && c.world.Random()%1000 == 0 {
					panics--
					panic(injected)
				}
			}
			c.apply(service("web", "", count(3)), job("batch", "takes=300ms", count(100), concurrency(8)))
			leader := c.members[0]
			for round := range 5 {
				c.steps(1 + c.world.Random()%1500)
				next := c.members[(round+1)%3]
				if c.world.Random()%2 == 0 {
					leader.kill()
					c.world.Advance(700 * time.Millisecond)
					leader.start()
				}
				c.lead(next)
				leader = next
				c.apply(service(fmt.Sprint("note-", round), "", count(0)))
			}
			expect(t, "the job", summary(c.wait("batch")), "succeeded: 0 running, 0 waiting, 100 succeeded, 0 failed")
			expect(t, "its runs", fmt.Sprint(c.runLog.of("batch")), onceEach(100))
			expect(t, "the service's runs", c.runLog.text("web"), "0/1:running 1/1:running 2/1:running")
			expect(t, "services",
				len(call[*messages.ListServicesResponse](c, &messages.ListServicesRequest{}).Services), 7)
		})
	}
}

func TestAJobRunsOnceAfterTheLeadHasGoneRound(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 1)
	for _, next := range []int{1, 2, 0} {
		c.lead(c.members[next])
		c.world.Advance(5 * time.Second)
		servers := call[*messages.ListServersResponse](c, &messages.ListServersRequest{}).Servers
		expect(t, "the listing names the leader", servers[next].Leader, true)
	}
	c.apply(job("once", "takes=1s"))
	c.wait("once")
	c.world.Advance(time.Hour)
	expect(t, "its runs", c.runLog.text("once"), "0/1:ok")
}

func TestAFinishedJobStaysFinished(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 1)
	c.apply(job("once", "takes=1s"), job("everywhere", "takes=1s", global))
	c.wait("once")
	c.wait("everywhere")
	// Enough writes for a checkpoint to free the records of those two.
	for i := range 12 {
		c.apply(service("ballast", fmt.Sprint(i, string(bytes.Repeat([]byte("x"), 400<<10))), count(0)))
	}
	c.addNodes(1, 1)
	c.members[0].kill()
	c.members[1].kill()
	c.members[1].start()
	c.lead(c.members[1])
	c.world.Advance(time.Hour)
	expect(t, "runs", len(c.runLog.runs), 2)
	expect(t, "the job", c.status("once").State, messages.ServiceState_SERVICE_STATE_SUCCEEDED)
}

func TestAnAgentLeavesAFrozenLeaderInTime(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(2, 1)
	web := service("web", "", count(2))
	c.apply(web)
	c.wait("web")
	old := c.members[0]
	old.frozen = true
	c.world.Advance(time.Second)
	c.lead(c.members[1])
	c.apply(service("web", "", count(3)))
	c.world.Advance(time.Minute)
	expect(t, "the nodes are there", c.wait("web").Running, 3)

	// The old leader wakes without having heard of the election. In its stale view, applying the first spec changes
	// nothing.
	c.server = old.server
	head := c.head()
	old.thaw()
	if failure, _ := c.try(requestOf("stale", web)).(*messages.Failure); failure == nil || !failure.Retryable() {
		t.Fatalf("the deposed leader answered %v", failure)
	}
	old.elect(false)
	c.world.Advance(time.Minute)
	expect(t, "the log's head", c.head(), head)
	expect(t, "the service's runs", c.runLog.text("web"), "0/1:running 1/1:running 2/1:running")
}

func TestWithoutAQuorumServersSaySoAndThenResume(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(2, 1)
	c.apply(service("web", "", count(2)), job("batch", "takes=10s", count(6)))
	c.world.Advance(time.Second)
	for _, m := range c.members {
		m.isolated = true
	}
	c.lead(nil)
	c.world.Advance(5 * time.Minute)
	for _, m := range c.members {
		c.server = m.server
		for _, request := range []proto.Message{&messages.ListNodesRequest{}, requestOf("refused", job("more", ""))} {
			failure, _ := c.try(request).(*messages.Failure)
			expectText(t, failure.GetMessage(), "no quorum")
		}
		stale := call[*messages.ListServersResponse](c, &messages.ListServersRequest{Stale: true})
		expect(t, "a leader is listed", stale.Servers[0].Leader, false)
	}
	expectText(t, c.log.String(), "can reach no leader")

	for _, m := range c.members {
		m.thaw()
	}
	c.lead(c.members[1])
	c.wait("batch")
	expect(t, "the job's runs", fmt.Sprint(c.runLog.of("batch")), onceEach(6))
	expect(t, "the service's runs", c.runLog.text("web"), "0/1:running 1/1:running")
}

// backup takes one as a server would, from the store.
func (c *cluster) backup() *registry.Snapshot {
	handle := &registry.Handle{}
	tree := kit.StartTree(c.system, c.world, nil, "reader", func() kit.Actor {
		return registrar.NewReplica(c.store.(storage.Shared), handle)
	})
	c.world.Settle()
	tree.Stop()
	var file bytes.Buffer
	if err := registrar.WriteBackup(&file, handle.Snapshot(), nil, c.world.Now()); err != nil {
		c.t.Fatal(err)
	}
	_, backup, err := registrar.ReadBackup(&file)
	if err != nil {
		c.t.Fatal(err)
	}
	return backup
}

// restore ends every server, and starts one on the backup.
func (c *cluster) restore(backup *registry.Snapshot) {
	for _, m := range c.members {
		m.kill()
	}
	c.store = memory.New()
	if err := registrar.Restore(context.Background(), c.store, backup, c.world.Now()); err != nil {
		c.t.Fatal(err)
	}
	c.startMembers(1)
}

func TestARestoreWaitsOutALeaseThatItsBackupDoesNotKnow(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 1)
	c.apply(service("only", "lingers=8s", leased))
	c.wait("only")
	backup := c.backup()
	c.addNodes(1, 1)
	c.changeNode(&messages.ChangeNodeRequest{Name: "n1", Verb: messages.NodeVerb_NODE_VERB_DRAIN})
	c.world.Advance(time.Minute)
	c.nodes[1].stop()
	c.restore(backup)
	c.world.Advance(5 * time.Second)
	expectText(t, c.status("only").Reason, "once the leases from before the restore have run out")
	c.until("it runs again", func() bool { return len(c.runLog.runs) == 3 })
	expect(t, "copies at most", c.runLog.most["only"], 1)
}

func TestAfterARestoreAgentsRejoinAndNoTaskIsTakenForAnother(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(2, 1)
	c.apply(service("web", "", count(2)), job("batch", "takes=10s", count(8)))
	c.world.Advance(20 * time.Second)
	backup := c.backup()
	c.apply(service("later", ""))
	c.addNodes(1, 1)
	c.wait("batch")

	c.restore(backup)
	c.apply(service("newer", ""))
	// The run log fails the test if any task ID is started twice.
	expect(t, "the job", summary(c.wait("batch")), "succeeded: 0 running, 0 waiting, 8 succeeded, 0 failed")
	expect(t, "what was running at the backup", c.runLog.text("web"), "0/1:running 1/1:running")
	expect(t, "what the backup does not have", c.runLog.running["later"], 0)
	expect(t, "what came after it", c.runLog.text("newer"), "0/1:running")
	expect(t, "nodes", len(call[*messages.ListNodesResponse](c, &messages.ListNodesRequest{}).Nodes), 3)
}

func TestTheLogIsCompactedThoughNoLeaderWritesMuch(t *testing.T) {
	t.Parallel()
	c := newThreeServers(t, 1)
	for term := 1; c.head().Version < 4500; term++ {
		c.lead(c.members[term%3])
		c.server = c.members[term%3].server
		for i := range 300 {
			c.apply(pool("counter", countOf(uint32(i))))
		}
	}
	checkpointed := false
	_, err := c.store.Load(context.Background(), func(part storage.Part) error {
		checkpointed = checkpointed || part.Checkpoint
		return nil
	})
	if err != nil || !checkpointed {
		t.Fatalf("there is no checkpoint: %v", err)
	}
}

func TestARequestThatMeetsAChangeOfLeaderIsAnsweredSoon(t *testing.T) {
	for seed := range uint64(5 * seeds) {
		c := newThreeServers(t, seed)
		c.world.Advance(time.Second)
		asked := c.members[seed%2]
		c.server = asked.server
		c.lead(c.members[1])
		c.steps(1 + seed/2)
		began := c.world.Now()
		reply := c.try(requestOf("one", pool("p", countOf(1))))
		if reply == nil || c.world.Now().Sub(began) > 2*time.Second {
			t.Fatalf("seed %d: %s answered %v after %v", seed, asked.name, reply, c.world.Now().Sub(began))
		}
	}
}
