package sim

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

// nodeFaults each take a node away, and return what brings it back.
var nodeFaults = []struct {
	name  string
	begin func(*node) (end func())
}{
	{"killed", func(n *node) func() {
		n.kill()
		return n.restart
	}},
	{"frozen", func(n *node) func() {
		n.process().frozen = true
		return n.process().thaw
	}},
	{"cut off", func(n *node) func() {
		n.isolate()
		return func() { n.cut = false }
	}},
}

func TestShardsLeaveASilentNodeAtOnceAndOtherTasksDoNot(t *testing.T) {
	t.Parallel()
	for _, fault := range nodeFaults {
		t.Run(fault.name, func(t *testing.T) {
			c := newShardedCluster(t, 1)
			c.apply(service("plain", "", count(3), runsActor(&messages.ActorSpec{Kind: "plain"})))
			c.pass(5 * time.Second)
			before, plain, share := c.served("accounts"), c.served("plain"), c.held("accounts")[1]

			end := fault.begin(c.nodes[1])
			c.within(takeoverLimit, "the takeover", func() bool { return c.spread("accounts") == "32 0 32" })
			expect(t, "the shards that moved", c.replacedSince("accounts", before), share)
			expectText(t, c.history("node.silent"), fmt.Sprintf("n2: it has missed its heartbeats: it loses %d shards", share))
			expectText(t, c.why("accounts").Nodes[1].Reasons[0], "takes no shards until it answers")
			c.pass(5 * time.Second)
			expect(t, "the other actors that moved", c.replacedSince("plain", plain), 0)

			before = c.served("accounts")
			end()
			c.within(4*time.Second, "the return", func() bool { return c.even() })
			c.pass(time.Minute)
			expect(t, "the shards that moved back", c.replacedSince("accounts", before), 21)
			c.expectOnlyServingActors()
		})
	}
}

func TestShardsWithNowhereToGoComeBackWithTheirNode(t *testing.T) {
	t.Parallel()
	for _, fault := range nodeFaults {
		for _, away := range []time.Duration{6 * time.Second, time.Minute} {
			c := newShardedCluster(t, 2)
			c.apply(accounts("1", on("n1")))
			c.pass(10 * time.Second)
			end := fault.begin(c.nodes[0])
			c.pass(away)
			expect(t, "the shards", c.spread("accounts"), "0 0 0")
			expectText(t, fmt.Sprint(c.why("accounts").Remedies), "bring n1 back")
			end()
			c.within(2*time.Second, "the return", func() bool { return c.spread("accounts") == "64 0 0" })
			c.pass(time.Second)
			c.expectOnlyServingActors()
			expect(t, "reinstatements", c.history("node.reinstated"), "")
		}
	}
}

func TestTheOnlyNodeKeepsItsShardsUntilItIsUnreachable(t *testing.T) {
	t.Parallel()
	c := newShardedCluster(t, 1)
	only := c.nodes[0]
	c.nodes[1].kill()
	c.nodes[2].kill()
	c.pass(time.Minute)
	for _, absence := range []struct {
		span     time.Duration
		replaced int
	}{{8 * time.Second, 0}, {17 * time.Second, messages.DefaultShards}} {
		before := c.served("accounts")
		only.isolate()
		c.pass(absence.span)
		only.cut = false
		c.pass(2 * time.Second)
		expect(t, "the shards", c.spread("accounts"), "64 0 0")
		expect(t, fmt.Sprint("those replaced after ", absence.span), c.replacedSince("accounts", before), absence.replaced)
		c.pass(time.Minute)
	}
	expect(t, "reinstatements", c.history("node.reinstated"), "")
}

// serverFaults are none of a node's doing. Each lasts for so long, and is over when it returns.
var serverFaults = []func(c *shardChecker, leader, next *member, span time.Duration){
	func(c *shardChecker, leader, next *member, span time.Duration) {
		leader.kill()
		c.pass(span)
		c.lead(next)
		leader.start()
	},
	func(c *shardChecker, leader, _ *member, span time.Duration) {
		leader.frozen = true
		c.pass(span)
		leader.thaw()
	},
	func(c *shardChecker, leader, next *member, span time.Duration) {
		leader.frozen = true
		c.pass(span / 2)
		c.lead(next)
		c.pass(span / 2)
		leader.thaw()
		c.lead(next)
	},
	func(c *shardChecker, leader, _ *member, span time.Duration) {
		leader.isolated = true
		c.pass(span)
		leader.thaw()
	},
}

func (c *shardChecker) troubleServers(fault int, span time.Duration) {
	for i, m := range c.members {
		if m.leading {
			serverFaults[fault](c, m, c.members[(i+1)%len(c.members)], span)
			return
		}
	}
}

func TestFaultsOfTheServersMoveNoShard(t *testing.T) {
	t.Parallel()
	for fault := range serverFaults {
		c := newShardedCluster(t, uint64(fault))
		before := c.served("accounts")
		for span := 900 * time.Millisecond; span < 9*time.Second; span += 1300 * time.Millisecond {
			c.troubleServers(fault, span)
			c.pass(10 * time.Second)
			expect(t, fmt.Sprint("the shards that fault ", fault, " moved in ", span), c.replacedSince("accounts", before), 0)
		}
	}
}

func TestANewLeaderTakesOverTheShardsOfANodeThatDiedWithTheLast(t *testing.T) {
	t.Parallel()
	c := newShardedCluster(t, 1)
	c.nodes[0].kill()
	c.members[0].kill()
	c.pass(2 * time.Second)
	c.lead(c.members[1])
	c.within(takeoverLimit, "the takeover", func() bool { return c.spread("accounts") == "0 32 32" })
}

func TestShardsEvenOutSoonAfterAJoinWithTheFewestMoves(t *testing.T) {
	t.Parallel()
	c := newShardedCluster(t, 1)
	expect(t, "the status says that they are shards", c.status("accounts").OnDemand, true)
	before := c.served("accounts")
	c.addNode(1, hostOf("1"))
	c.within(2*time.Second, "an even spread", func() bool { return c.spread("accounts") == "16 16 16 16" })
	c.pass(time.Minute)
	expect(t, "the shards that moved", c.replacedSince("accounts", before), 16)
}

func TestANodeThatKeepsComingAndGoingIsSoonGivenNoShards(t *testing.T) {
	t.Parallel()
	c := newShardedCluster(t, 1)
	var before map[uint64]string
	for round := range 12 {
		c.nodes[2].kill()
		c.pass(takeoverLimit)
		if round == 4 {
			before = c.served("accounts")
		}
		c.nodes[2].restart()
		c.pass(5 * time.Second)
	}
	expect(t, "the shards that the later rounds moved", c.replacedSince("accounts", before), 0)
	c.within(time.Minute, "an even spread once it stays", func() bool { return c.even() })
}

// restartOneByOne drains, replaces and resumes each node in turn.
func (c *shardChecker) restartOneByOne(nodes []*node, version string) {
	c.t.Helper()
	for _, n := range nodes {
		c.changeNode(&messages.ChangeNodeRequest{Name: n.name, Verb: messages.NodeVerb_NODE_VERB_DRAIN})
		c.within(15*time.Second, "the drain", func() bool {
			return c.checked.NodeResources(n.peer.Node).Tasks == 0
		})
		n.kill()
		hostOf(version)(n)
		n.restart()
		c.pass(time.Second)
		c.changeNode(&messages.ChangeNodeRequest{Name: n.name, Verb: messages.NodeVerb_NODE_VERB_RESUME})
		c.pass(100 * time.Millisecond)
	}
}

func TestActorsLieEvenlyAfterARollingRestartUnlessAskedNotTo(t *testing.T) {
	t.Parallel()
	c := newShardedCluster(t, 1)
	c.apply(service("auto", "", count(12), runsActor(&messages.ActorSpec{Kind: "plain"})),
		service("manual", "", count(12), runsActor(&messages.ActorSpec{Kind: "plain", ManualRebalance: true})))
	c.pass(5 * time.Second)
	c.restartOneByOne(c.nodes, "1")
	c.pass(2 * time.Second)
	expect(t, "the shards are even", c.even(), true)
	expect(t, "other actors", c.spread("auto"), "4 4 4")
	expect(t, "those that wait to be asked", c.spread("manual"), "6 6 0")
}

func TestActorsDoNotMoveBecauseOthersHaveGone(t *testing.T) {
	t.Parallel()
	c := newShardedCluster(t, 1)
	plain := runsActor(&messages.ActorSpec{Kind: "plain"})
	c.apply(service("tenants", "", each("a", "b", "c", "d", "e", "f"), plain))
	c.pass(5 * time.Second)
	var kept []string
	for _, task := range c.tasks("tenants") {
		if task.Node != "n3" {
			kept = append(kept, task.Item)
		}
	}
	c.apply(service("tenants", "", each(kept...), plain))
	c.pass(time.Minute)
	expect(t, "the actors", c.spread("tenants"), "2 2 0")
}

func TestANewVersionRollsAcrossNodesWithTheShardsServed(t *testing.T) {
	t.Parallel()
	c := newShardedCluster(t, 1)
	c.fewestServed = messages.DefaultShards
	c.restartOneByOne(c.nodes[:1], "2")
	c.apply(accounts("2"))
	c.restartOneByOne(c.nodes[1:], "2")
	c.within(15*time.Second, "an even spread", func() bool { return c.even() })
	expect(t, "the service", summary(c.wait("accounts")), "running: 64 running, 0 waiting, 0 succeeded, 0 failed")
	// A quarter are between two tasks at a time, and so may the update's first be.
	if c.fewestServed < 47 {
		t.Errorf("only %d shards were served at once", c.fewestServed)
	}
}

func TestShardsSayWhichKindTheyWaitFor(t *testing.T) {
	t.Parallel()
	c := newShardedCluster(t, 1)
	c.restartOneByOne(c.nodes[:2], "2")
	c.drain("n3")
	c.pass(time.Second)
	expect(t, "the shards", c.spread("accounts"), "0 0 64")
	expectText(t, c.why("accounts").Summary, "2 lack the actor kind account version 1 (only version 2)")

	c.apply(service("other", "", runsActor(&messages.ActorSpec{Kind: "plain", OnDemand: true})))
	c.pass(time.Second)
	expectText(t, c.status("other").Reason, "2 lack the actor kind plain on demand")
}

func TestAnUpdateOfActorsTakesNoLongerForMoreOfThem(t *testing.T) {
	t.Parallel()
	c := newShardedCluster(t, 1)
	plain := runsActor(&messages.ActorSpec{Kind: "plain"})
	oneByOne := updated(&messages.UpdatePolicy{Parallelism: proto.Uint32(1)})
	c.apply(service("many", "", count(100), plain), service("slow", "", count(20), plain, oneByOne))
	c.pass(5 * time.Second)
	shards, many, slow := c.served("accounts"), c.served("many"), c.served("slow")
	for _, name := range []string{"accounts", "many", "slow"} {
		c.act(messages.Verb_VERB_RESTART, name)
	}
	c.pass(9 * time.Second)
	expect(t, "shards while the first is tried", c.replacedSince("accounts", shards), 1)
	c.pass(1500 * time.Millisecond)
	expect(t, "shards just after", c.replacedSince("accounts", shards), 64)
	c.pass(4 * time.Second)
	expect(t, "other actors", c.replacedSince("many", many), 100)
	expect(t, "those that go one by one", c.replacedSince("slow", slow), 6)
}

func TestShardsKeepTheirRulesUnderRandomFaults(t *testing.T) {
	t.Parallel()
	for seed := range uint64(seeds) {
		c, random := newShardedCluster(t, seed), rand.New(rand.NewPCG(seed, 0))
		upTo := func(limit time.Duration) time.Duration { return time.Duration(random.Int64N(int64(limit))) }
		ends := make([]func(), len(c.nodes))
		for range 16 {
			at := random.IntN(len(c.nodes))
			switch n, roll := c.nodes[at], random.IntN(8); {
			case ends[at] != nil:
				ends[at]()
				ends[at] = nil
			case roll < 4:
				ends[at] = nodeFaults[random.IntN(len(nodeFaults))].begin(n)
			case roll == 4:
				c.changeNode(&messages.ChangeNodeRequest{Name: n.name, Verb: messages.NodeVerb_NODE_VERB_DRAIN})
				ends[at] = func() {
					c.changeNode(&messages.ChangeNodeRequest{Name: n.name, Verb: messages.NodeVerb_NODE_VERB_RESUME})
				}
			case roll == 5:
				c.act(messages.Verb_VERB_RESTART, "accounts")
			default:
				c.troubleServers(random.IntN(len(serverFaults)), upTo(8*time.Second))
			}
			c.pass(upTo([]time.Duration{10 * time.Millisecond, 2 * time.Second, 10 * time.Second}[random.IntN(3)]))
		}
		for _, end := range ends {
			if end != nil {
				end()
			}
		}
		c.pass(2 * time.Minute)
		expect(t, "an even spread at "+c.spread("accounts"), c.even(), true)
		c.expectOnlyServingActors()
		settled := c.served("accounts")
		c.pass(time.Minute)
		expect(t, "the shards that move at rest", c.replacedSince("accounts", settled), 0)
	}
}

func TestAPlanPlacesShardsAndRefusesAnotherNumber(t *testing.T) {
	t.Parallel()
	c := newShardedCluster(t, 1)
	preview := func(parts ...part) proto.Message {
		return c.send(&messages.PreviewRequest{Apply: requestOf("", parts...)})
	}
	forecast := preview(accounts("1", release("2"))).(*messages.PreviewResponse).Forecasts[0]
	placed := uint64(0)
	for _, landing := range forecast.Landings {
		placed += landing.Tasks
	}
	expect(t, "stopped, placed and waiting", fmt.Sprint(forecast.Stopped, placed, len(forecast.Waits)), "64 64 0")
	expectText(t, fmt.Sprint(preview(accounts("1", count(8)))), "its 64 shards cannot change in number")
}
