package sim

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/actors/link"
	byname "github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// bareActorsLink is an actors link whose agent's end is the test.
type bareActorsLink struct {
	*cluster
	conn  link.Conn
	calls uint64
}

// openActorsLink connects to the first server with a node's certificate.
func (n *node) openActorsLink() *bareActorsLink {
	c := n.cluster
	conn, err := c.connect("s1", n.peer)
	if err != nil {
		c.t.Fatal(err)
	}
	l := &bareActorsLink{cluster: c, conn: conn}
	process := c.members[0].server.Snapshot().Provider(n.peer.Node).GetNode().GetProcess()
	l.sendFrame(&plumbing.ActorsHello{Process: process, Protocol: 2})
	c.world.Settle()
	return l
}

func (l *bareActorsLink) sendFrame(message proto.Message) {
	frame := &plumbing.AgentFrame{}
	plumbing.SetKind(frame, message)
	data, _ := proto.Marshal(frame) // The tests send valid text.
	l.conn.Send(data)
}

// received returns the answers, routes and refusals that have come since the last look.
func (l *bareActorsLink) received() (all []proto.Message) {
	frames, _ := l.conn.Receive()
	for _, data := range frames {
		frame := &plumbing.ServerFrame{}
		if err := proto.Unmarshal(data, frame); err != nil {
			l.t.Fatal(err)
		}
		if frame.GetActors() != nil {
			all = append(all, plumbing.KindOf(frame.GetActors()))
		} else if frame.GetRefused() != nil {
			all = append(all, frame.GetRefused())
		}
	}
	return all
}

func (l *bareActorsLink) ask(request proto.Message) proto.Message {
	l.t.Helper()
	l.calls++
	frame := &plumbing.ActorsFrame{Call: l.calls}
	if !plumbing.SetKind(frame, request) {
		other, _ := anypb.New(request)
		plumbing.SetKind(frame, other)
	}
	l.sendFrame(frame)
	l.world.Advance(100 * time.Millisecond)
	answers := l.received()
	if len(answers) != 1 {
		l.t.Fatalf("the answers to %v are %v", request, answers)
	}
	return answers[0]
}

func (l *bareActorsLink) expectFailure(request proto.Message, want string) {
	l.t.Helper()
	answer := l.ask(request)
	failure, _ := answer.(*messages.Failure)
	if routes, ok := answer.(*plumbing.ActorRoutes); ok {
		failure = routes.Failure
	}
	expectText(l.t, failure.GetMessage(), want)
}

// routeChanges lets some time pass, and describes the routes that have come.
func (l *bareActorsLink) routeChanges(wait time.Duration) string {
	for range wait / time.Second {
		l.sendFrame(&plumbing.Heartbeat{})
		l.world.Advance(time.Second)
	}
	var changes []string
	for _, message := range l.received() {
		routes := message.(*plumbing.ActorRoutes)
		if routes.Complete {
			changes = append(changes, "complete:"+routes.Failure.GetMessage())
		}
		for _, route := range routes.Routes {
			changes = append(changes, "+"+route.Item)
		}
		for _, slot := range routes.Gone {
			changes = append(changes, fmt.Sprint("-", slot))
		}
	}
	return strings.Join(changes, " ")
}

func TestRoutesComeWholeOnceAndThenAsDifferences(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 1, hostOf("1"))
	c.addNodes(1, 1)
	var items []string
	for i := range 500 {
		items = append(items, fmt.Sprint("item-", i))
	}
	c.apply(service("tenants", "", each(items...), runsActor(&messages.ActorSpec{Kind: "plain"})), service("web", ""))
	c.wait("tenants")

	watcher := c.nodes[1].openActorsLink()
	watcher.expectFailure(&plumbing.WatchActors{Service: "absent"}, `there is no service or job "absent"`)
	watcher.expectFailure(&plumbing.WatchActors{Service: "web"}, "the tasks of web are not actors")
	watcher.expectFailure(&plumbing.WatchActors{Service: "a/b"}, "the name of a service of actors")
	all := watcher.ask(&plumbing.WatchActors{Service: "tenants"}).(*plumbing.ActorRoutes)
	expect(t, "the first routes", fmt.Sprint(all.Complete, len(all.Routes), all.Shards), "true 500 0")

	change := func(verb messages.Verb, item string) {
		call[*messages.ActResponse](c, &messages.ActRequest{
			RequestId: c.requestID(), Actions: []*messages.Action{{Name: "tenants", Verb: verb, Items: []string{item}}},
		})
	}
	change(messages.Verb_VERB_ADD_ITEMS, "new")
	expect(t, "after an item is added", watcher.routeChanges(2*time.Second), "+new")
	change(messages.Verb_VERB_REMOVE_ITEMS, "item-7")
	expect(t, "after one is removed", watcher.routeChanges(2*time.Second), "-7")
	c.apply(service("web", "", count(2)))
	expect(t, "after another service changes", watcher.routeChanges(2*time.Second), "")

	// The tasks are lost only once their leases have ended, but their node is known to be gone before that.
	c.nodes[0].isolate()
	expect(t, "routes that went with their node", strings.Count(watcher.routeChanges(17*time.Second), "-"), 500)
	c.act(messages.Verb_VERB_REMOVE, "tenants")
	expectText(t, watcher.routeChanges(time.Second), `complete:there is no service or job "tenants"`)
}

func TestANodeReachesOnlyTheStateOfItsOwnTasks(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(2, 1, hostOf("1"))
	c.apply(accounts("1", count(2)))
	c.wait("accounts")
	tasks := c.tasks("accounts")
	at := slices.IndexFunc(tasks, func(task *messages.TaskInfo) bool { return task.Node == "n1" })
	own, other := tasks[at], tasks[1-at]
	expect(t, "the other's node", other.Node, "n2")
	keyOf := func(task *messages.TaskInfo) *plumbing.ShardKey {
		return &plumbing.ShardKey{Namespace: "default", Service: "accounts", Shard: byname.ShardName(true, "", task.Slot)}
	}
	write := func(key *plumbing.ShardKey, task uint64) *plumbing.ShardCommit {
		return &plumbing.ShardCommit{
			Key: key, Fence: &plumbing.Fence{Task: task, Sequence: 100},
			Writes: []*plumbing.StateWrite{{Identity: "alice", Record: []byte("by n1")}},
		}
	}
	load := func(task *messages.TaskInfo) *plumbing.LoadState {
		return &plumbing.LoadState{Shards: []*plumbing.ShardLoad{{Key: keyOf(task), Identities: []string{"alice"}}}}
	}
	refusals := func(l *bareActorsLink, shards ...*plumbing.ShardCommit) string {
		return fmt.Sprintf("%q", l.ask(&plumbing.CommitState{Shards: shards}).(*plumbing.StateCommitted).Refusals)
	}
	refusal := func(task uint64) string { return fmt.Sprintf(`"task %d is not assigned to this node"`, task) }

	first := c.nodes[0].openActorsLink()
	expect(t, "a commit of both shards", refusals(first, write(keyOf(other), other.Id), write(keyOf(own), own.Id)),
		"["+refusal(other.Id)+` ""]`)
	expect(t, "its own task's fence on the other shard", refusals(first, write(keyOf(other), own.Id)), "["+refusal(own.Id)+"]")
	expect(t, "a fence above every task", refusals(first, write(keyOf(own), own.Id+1000)), "["+refusal(own.Id+1000)+"]")
	expect(t, "a commit without a key or a fence", refusals(first, &plumbing.ShardCommit{}), "["+refusal(0)+"]")
	first.expectFailure(load(other), "is not assigned to this node")
	first.expectFailure(&plumbing.ListWakes{Key: keyOf(other), Limit: 1}, "is not assigned to this node")
	first.expectFailure(&plumbing.CommitState{Shards: []*plumbing.ShardCommit{
		write(keyOf(own), own.Id), write(keyOf(own), own.Id),
	}}, "twice")

	record := func(l *bareActorsLink, task *messages.TaskInfo) string {
		return string(l.ask(load(task)).(*plumbing.StateLoaded).Records[0])
	}
	expect(t, "the record in its own shard", record(first, own), "by n1")
	expect(t, "the record in the other", record(c.nodes[1].openActorsLink(), other), "")

	c.changeNode(&messages.ChangeNodeRequest{Name: "n1", Verb: messages.NodeVerb_NODE_VERB_REMOVE})
	first.expectFailure(load(own), "this node was removed")
}

// hostsCounters gives a node a kind that counts its messages in its state.
func hostsCounters(n *node) {
	n.kinds = troupe.Kinds(troupe.Kind[*wrapperspb.Int64Value]{
		Name: "account", Version: "1", New: func(state *troupe.State[*wrapperspb.Int64Value]) actor.Actor {
			return actor.ReceiveFunc(func(c actor.Context) {
				if _, counted := c.Message().(*wrapperspb.BoolValue); counted {
					state.Value.Value++
					c.Respond(wrapperspb.Int64(state.Value.Value))
				}
			})
		},
	})
}

// countWith has alice count one more, and returns her count or the failure.
func (c *cluster) countWith(courier byname.Courier) string {
	c.t.Helper()
	message, _ := byname.Pack(wrapperspb.Bool(true))
	target := byname.Target{Namespace: "default", Service: "accounts", Name: "alice"}
	outcome := ""
	courier.Submit(byname.Call{Target: target, Message: message, WantsReply: true}, func(result byname.Result) {
		outcome = result.Failure.GetMessage()
		if reply, _ := byname.Unpack(result.Reply, "the test"); reply != nil {
			outcome = fmt.Sprint(reply.(*wrapperspb.Int64Value).Value)
		}
	})
	c.until("the call ends", func() bool { return outcome != "" })
	return outcome
}

func TestCallsGoOnFromEveryMemberAsTheLeaderChanges(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 1, hostsCounters)
	c.addNodes(1, 1)
	c.apply(accounts("1", count(2)))
	sum := 0
	countFromAll := func(what string, limit time.Duration) {
		t.Helper()
		couriers := []byname.Courier{c.nodes[0].agent.Courier(), c.nodes[1].agent.Courier()}
		for _, m := range c.members {
			if !m.dead && !m.frozen {
				couriers = append(couriers, m.server.Courier())
			}
		}
		began := c.world.Elapsed()
		for _, courier := range couriers {
			sum++
			expect(t, "the count "+what, c.countWith(courier), fmt.Sprint(sum))
		}
		if took := c.world.Elapsed() - began; took > limit {
			t.Errorf("the calls %s took %v", what, took)
		}
	}
	countFromAll("at first", time.Second)

	c.lead(c.members[1])
	countFromAll("after a handover", time.Second)
	c.members[1].kill()
	c.lead(c.members[2])
	countFromAll("after the leader is killed", time.Second)
	c.members[2].frozen = true
	c.server = c.members[0].server
	c.world.Advance(time.Second)
	c.lead(c.members[0])
	countFromAll("after the leader freezes", time.Second)

	// Both callers have to learn of shards that began after the changes.
	c.addNodes(1, 1, hostsCounters)
	c.changeNode(&messages.ChangeNodeRequest{Name: "n1", Verb: messages.NodeVerb_NODE_VERB_DRAIN})
	c.world.Advance(5 * time.Second)
	countFromAll("after a drain", time.Second)
}

func TestRoutesStayCurrentAfterAPanicInAnyActorThatCarriesThem(t *testing.T) {
	for _, role := range []string{"actors", "actors/uplink", "server/actor-routes", "server/link", "server"} {
		t.Run(role, func(t *testing.T) {
			c := newCluster(t, 1)
			c.addNodes(1, 1, hostsCounters)
			caller := c.addNode(1)
			c.apply(accounts("1", count(2)))
			expect(t, "the first count", c.countWith(caller.agent.Courier()), "1")
			expect(t, "the second", c.countWith(c.server.Courier()), "2")

			// Each actor of the role panics once, at the first thing that it handles.
			panicked := map[string]bool{}
			c.world.OnDelivery = func(path, _ string, _ proto.Message) {
				if roleOf(path) == role && !panicked[path] && len(panicked) < 4 {
					panicked[path] = true
					panic(injected)
				}
			}
			c.addNodes(1, 1, hostsCounters)
			c.changeNode(&messages.ChangeNodeRequest{Name: "n1", Verb: messages.NodeVerb_NODE_VERB_DRAIN})
			c.world.Advance(30 * time.Second)
			expectText(t, c.log.String(), injected)
			expectText(t, c.nodeStates(), "n1:DRAIN")
			expect(t, "the agent's count after the move", c.countWith(caller.agent.Courier()), "3")
			expect(t, "the server's", c.countWith(c.server.Courier()), "4")
		})
	}
}

func TestALeaderThatIsOnlySlowKeepsItsAgents(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 1, hostsCounters)
	c.apply(accounts("1", count(2)))
	courier := c.nodes[0].agent.Courier()
	expect(t, "the first count", c.countWith(courier), "1")
	before, links := c.tasks("accounts"), len(c.nodes[0].dialled)
	welcomes := 0
	c.world.OnDelivery = func(path, _ string, message proto.Message) {
		if _, found := message.(*plumbing.LeaderFound); found && path == "actors/uplink" {
			welcomes++
		}
	}
	c.members[0].frozen = true
	c.world.Advance(2 * time.Second)
	c.members[0].thaw()
	c.world.Advance(10 * time.Second)
	expect(t, "it has asked other servers", len(c.nodes[0].dialled) > links, true)
	expect(t, "new admissions", welcomes, 0)
	expect(t, "the count", c.countWith(courier), "2")
	expect(t, "the first shard's task", c.tasks("accounts")[0].Id, before[0].Id)
}

// releasedLeader hides that the leader takes an actors link.
type releasedLeader struct{ link.Conn }

func (l releasedLeader) Receive() ([][]byte, error) {
	frames, closed := l.Conn.Receive()
	for i, data := range frames {
		frame := &plumbing.ServerFrame{}
		if proto.Unmarshal(data, frame) == nil && frame.GetWelcome() != nil {
			frame.GetWelcome().ActorsLink = false
			frames[i], _ = proto.Marshal(frame) // It was read a moment ago.
		}
	}
	return frames, closed
}

func TestOnlyANodeThatNeedsAnActorsLinkDialsOneAndAnOlderLeaderIsNamed(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(1, 1, hostsCounters)
	idle := c.addNode(1)
	old := c.addNode(1, func(n *node) { n.tap = func(conn link.Conn) link.Conn { return releasedLeader{conn} } })
	c.apply(accounts("1", count(1)), service("web", "", global))
	c.world.Advance(time.Minute)
	expectText(t, c.countWith(old.agent.Courier()), "the leader is of an older version")
	expect(t, "the links of a node that makes no call", len(idle.dialled), 1)
	expect(t, "the links to an older leader", len(old.dialled), 1)
	expect(t, "the count", c.countWith(idle.agent.Courier()), "1")
	expect(t, "the links of a node that has made a call", len(idle.dialled), 2)
}

// muteActorsLink loses the hello of an actors link while its node is set to.
type muteActorsLink struct {
	link.Conn
	mute *bool
}

func (l muteActorsLink) Send(data []byte) {
	frame := &plumbing.AgentFrame{}
	if *l.mute && proto.Unmarshal(data, frame) == nil && frame.GetActorsHello() != nil {
		l.Close()
		return
	}
	l.Conn.Send(data)
}

func TestANodeWhoseActorsLinkStaysBrokenLosesItsShardsUntilItWorks(t *testing.T) {
	c := newCluster(t, 1)
	mute := true
	c.addNodes(1, 1, hostsCounters, func(n *node) {
		n.tap = func(conn link.Conn) link.Conn { return muteActorsLink{conn, &mute} }
	})
	c.apply(accounts("1", count(2)))
	c.wait("accounts")
	c.addNodes(1, 1, hostsCounters)
	c.world.Advance(time.Minute)
	served := func() (nodes []string) {
		for _, task := range c.tasks("accounts") {
			if task.State == messages.TaskState_TASK_STATE_RUNNING {
				nodes = append(nodes, task.Node)
			}
		}
		slices.Sort(nodes)
		return nodes
	}
	expect(t, "the shards' nodes", fmt.Sprint(served()), "[n2 n2]")
	expectText(t, c.history("node.silent"), "n1: it cannot open its actors link to the leader")
	expect(t, "the times that it lost them", strings.Count(c.history("node.silent"), "n1:"), 1)
	expect(t, "the count", c.countWith(c.server.Courier()), "1")

	mute = false
	c.world.Advance(3 * time.Minute)
	expect(t, "the shards' nodes once it works", fmt.Sprint(served()), "[n1 n2]")
	expect(t, "the next count", c.countWith(c.server.Courier()), "2")
}

func TestNoStateIsStoredWhileAServerWouldLeaveItOutOfABackup(t *testing.T) {
	c := newCluster(t, 1)
	register := func(level uint32) {
		server := &plumbing.Server{Key: "old", Name: "old", Address: "old", Level: level}
		call[*plumbing.RegisterServerResponse](c, &plumbing.RegisterServerRequest{Server: server})
	}
	register(0)
	c.addNodes(1, 1, hostsCounters)
	c.apply(service("accounts", "", each("alice"), runsActor(&messages.ActorSpec{Kind: "account", Version: "1"})))
	c.world.Advance(10 * time.Second)
	expectText(t, c.countWith(c.server.Courier()), "the server old is too old for that")
	register(plumbing.CurrentLevel)
	// The first call was left in doubt, and has now been stored.
	expect(t, "the count after its upgrade", c.countWith(c.server.Courier()), "2")
}
