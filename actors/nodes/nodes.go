// Package nodes is the leader's side of its agents.
//
// It admits them, keeps track of their heartbeats in memory, sends each its assignments and stores
// what each reports. An agent speaks only for the node that its link was admitted as.
package nodes

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/tidwall/btree"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/seal"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
)

// New returns the nodes actor. A node that is silent for the timeout is unreachable. The key opens secrets.
func New(registry registrar.Client, timeout time.Duration, key *seal.Key) kit.Actor {
	return &nodes{
		registry: registry, timeout: timeout, key: key,
		byNode: make(map[uint64]*session), pulses: make(map[uint64]*pulse), reads: make(map[uint64]*read),
		admitting: make(map[uint64]int), leaseEnds: make(map[uint64]time.Time),
	}
}

type nodes struct {
	registry registrar.Client
	timeout  time.Duration
	key      *seal.Key
	feed     *registrar.Feed

	byLink btree.Map[string, *session]
	byNode map[uint64]*session
	pulses map[uint64]*pulse
	// admitting counts, by node, the hellos that wait for the store.
	admitting map[uint64]int
	footing   footing
	// began is when this actor did, and leaseEnds has the end of the last lease that it has granted to each node.
	began     time.Time
	leaseEnds map[uint64]time.Time
	// reads holds the log requests that agents have yet to answer, by stream, and steps those of execs, by call.
	steps   map[uint64]*read
	reads   map[uint64]*read
	outbox  outbox
	encoded encodedRevisions
	routes  routes
	// restore is the next look at whether a restore is over.
	restore *kit.Pending
}

// session is one link. Its node is zero until it is admitted.
type session struct {
	link *actor.PID
	node uint64
	// process is the agent's, and contest is set once another has claimed its node.
	process uint64
	contest *contest
	// version is that of the last assignments sent, and unsent has what has changed since.
	version uint64
	unsent  *plumbing.Assignments
	// confirming is set while a request for a lease waits for the registrar.
	confirming bool
	// inquiry is set while the agent has been asked for its tree.
	inquiry *inquiry
	// admitted is when its node was, and leftovers is set while that stops tasks that no server wants.
	admitted  time.Time
	leftovers bool
}

func (n *nodes) Start(c *kit.Context) {
	n.began = c.Now()
	n.feed = n.registry.Subscribe(c, n)
	n.watchFooting(c)
}

func (n *nodes) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Changes:
		n.confirmed(c)
		n.feed.Deliver(c, message)
	case *plumbing.AgentFrame:
		n.handle(c, message)
	case *plumbing.ReadLogsRequest:
		n.readLogs(c, message)
	case *plumbing.ExecCall:
		n.stepExec(c, message)
	case *messages.GetTreeRequest:
		n.askForTree(c, message.Node)
	case *plumbing.LastHeard:
		c.Respond(n.silenceOf(c, message.Node))
	case *actor.Terminated:
		if s, ok := n.byLink.Get(message.Who.Id); ok {
			n.forget(s)
		}
	}
}

// Stop sends the agents to dial again now, rather than at their next heartbeat.
func (n *nodes) Stop(c *kit.Context) { n.dropAll(c, "the leader is starting again") }

func (n *nodes) dropAll(c *kit.Context, reason string) {
	for _, s := range n.byLink.Values() {
		n.drop(c, s, reason)
	}
}

func (n *nodes) handle(c *kit.Context, frame *plumbing.AgentFrame) {
	s, known := n.byLink.Get(c.Sender().GetId())
	if hello := frame.GetHello(); hello != nil && !known {
		n.admit(c, hello)
		return
	}
	if frame.Kind == nil {
		return
	}
	if !known || s.node == 0 {
		c.Respond(&plumbing.Disconnect{Reason: "the link is not admitted"})
		return
	}

	n.heard(c, s.node)
	switch kind := frame.Kind.(type) {
	case *plumbing.AgentFrame_Heartbeat:
		n.noteHeartbeat(c, s)
		c.Respond(&plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Heartbeat{Heartbeat: kind.Heartbeat}})
	case *plumbing.AgentFrame_Statuses:
		report := &plumbing.Report{Node: s.node, Statuses: kind.Statuses.GetStatuses()}
		n.outbox.reports++
		n.registry.Submit(c, &plumbing.Operation{Kind: &plumbing.Operation_Report{Report: report}}, func(outcome *plumbing.Outcome) {
			n.outbox.reports--
			if outcome.Failure != nil {
				// The agent keeps its results, and sends them again on its next link.
				n.drop(c, s, outcome.Failure.Message)
			} else if len(outcome.Refusals) > 0 {
				c.Log().Warn("refused a report on another node's tasks", "node", s.node, "error", outcome.Refusals[0].Failure)
			}
		})
	case *plumbing.AgentFrame_Drivers:
		n.setDrivers(c, s, kind.Drivers)
	case *plumbing.AgentFrame_Volumes:
		n.adoptVolumes(c, s, kind.Volumes)
	case *plumbing.AgentFrame_UnwantedTasks:
		s.leftovers = kind.UnwantedTasks.GetStopping()
	case *plumbing.AgentFrame_Lease:
		n.grantLease(c, s, kind.Lease.GetRequest())
	case *plumbing.AgentFrame_Forwarding:
		n.storeForwarding(c, s, kind.Forwarding)
	case *plumbing.AgentFrame_RoutesAck:
		n.confirm(c, s, kind.RoutesAck.GetBatch())
	case *plumbing.AgentFrame_Deregistration:
		n.depart(c, s, kind.Deregistration)
	case *plumbing.AgentFrame_Exec:
		n.execStepped(c, s, kind.Exec)
	case *plumbing.AgentFrame_Tree:
		s.treeCame(c, kind.Tree)
	case *plumbing.AgentFrame_LogReply:
		n.logsRead(c, s, kind.LogReply)
	}
}

func (n *nodes) admit(c *kit.Context, hello *plumbing.Hello) {
	s := &session{link: c.Sender(), process: hello.Process}
	n.byLink.Set(s.link.Id, s)
	c.Watch(s.link)
	cluster := n.registry.Snapshot().Meta().GetCluster()
	if failure := vet(hello, cluster); failure != nil {
		n.refuse(c, s, failure)
		return
	}

	if n.refuseTwin(c, s, hello.Identity.Node) {
		return
	}

	// A report that is still on its way on the last link must not be stored after the assignments are read.
	if old := n.byNode[hello.Identity.Node]; old != nil {
		n.drop(c, old, "the node has another link")
	}

	node := &plumbing.Provider{Id: hello.Identity.Node, Name: hello.Name, Kind: &plumbing.Provider_Node{
		Node: &plumbing.Node{Key: hello.Identity.Key, Resources: hello.Resources, Labels: hello.Labels, Drivers: hello.Drivers, Address: hello.Address, Lease: int64(n.timeout)},
	}}
	n.admitting[node.Id]++
	node.GetNode().VolumesUnlisted = hello.HasVolumes
	node.GetNode().Forwarding = n.registry.Snapshot().Provider(node.Id).GetNode().GetForwarding()
	before := n.registry.Snapshot().Provider(node.Id).GetNode()
	connect := &plumbing.ConnectNode{Node: node, Tasks: hello.Tasks, Unlisted: hello.NewJournal}
	operation := &plumbing.Operation{Kind: &plumbing.Operation_ConnectNode{ConnectNode: connect}}
	n.registry.Submit(c, operation, func(outcome *plumbing.Outcome) {
		n.admitting[node.Id]--
		if n.admitting[node.Id] == 0 {
			delete(n.admitting, node.Id)
		}
		if outcome.Failure != nil {
			n.refuse(c, s, outcome.Failure)
			return
		}
		snapshot := n.registry.Snapshot()
		if current, _ := n.byLink.Get(s.link.Id); current != s || !snapshot.NodeResources(outcome.Provider).Reachable {
			if n.byNode[outcome.Provider] == nil {
				// It did speak, and gave up only because the answer was slow.
				n.heard(c, outcome.Provider)
			}
			n.drop(c, s, "the node has gone again")
			return
		}
		if n.refuseTwin(c, s, outcome.Provider) {
			return
		}
		if old := n.byNode[outcome.Provider]; old != nil {
			n.drop(c, old, "the node has another link")
		}
		s.node, n.byNode[outcome.Provider] = outcome.Provider, s
		s.admitted = c.Now()
		n.heard(c, s.node)
		routes := n.routes.allRoutes(s.node)
		c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Welcome{Welcome: &plumbing.Welcome{
			Protocol: hello.Protocol, Cluster: cluster, Node: s.node, HeartbeatNanos: int64(n.beat()),
			Routes: routes != nil, Forwarding: snapshot.Provider(s.node).GetNode().GetForwarding(),
			ListVolumes: snapshot.Provider(s.node).GetNode().GetVolumesUnlisted(),
			Restoring:   snapshot.Meta().GetRestoring(), TimeoutNanos: int64(n.timeout),
			EarlierLeaseNanos: n.earlierLease(c, s.node, before),
		}}})
		if routes != nil {
			c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Routes{Routes: routes}})
		}
		s.direct(c, snapshot.Directory())
		n.sendAll(c, s, snapshot)
	})
}

func vet(hello *plumbing.Hello, cluster string) *messages.Failure {
	const invalid = messages.FailureCode_FAILURE_CODE_INVALID
	if err := validate.Hello(hello); err != nil {
		return messages.Failf(invalid, "%v", err)
	}
	switch joined := hello.Identity.GetCluster(); {
	case hello.Protocol == 0 || hello.Identity.GetKey() == "":
		return messages.Failf(invalid, "the agent gave no protocol version or no identity")
	case joined != "" && joined != cluster:
		return messages.Failf(invalid, "the agent's journal belongs to another cluster: give it an empty one")
	}
	return nil
}

func (n *nodes) refuse(c *kit.Context, s *session, failure *messages.Failure) {
	if !failure.Retryable() {
		c.Log().Warn("refused an agent", "error", failure)
	}
	c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Refused{Refused: failure}})
	n.drop(c, s, failure.Message)
}

func (n *nodes) drop(c *kit.Context, s *session, reason string) {
	c.Send(s.link, &plumbing.Disconnect{Reason: reason})
	n.forget(s)
}

func (n *nodes) forget(s *session) {
	n.byLink.Delete(s.link.Id)
	n.routes.excuse(s)
	if n.byNode[s.node] == s {
		delete(n.byNode, s.node)
	}
}

// Rebuild cannot know when any node was last heard.
func (n *nodes) Rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	n.rebuildRoutes(c, snapshot)
	for room := range snapshot.AllNodeResources() {
		if expected(room) {
			n.heard(c, room.Provider.Id)
		}
	}
	n.reprieve(c)
	n.awaitRestore(c, snapshot)
	for _, s := range n.byLink.Values() {
		if s.node != 0 && n.review(c, snapshot, s.node) {
			n.sendAll(c, s, snapshot)
		}
	}
}

func (n *nodes) Update(c *kit.Context, changes *plumbing.Changes) {
	snapshot := n.registry.Snapshot()
	for _, providers := range [][]*plumbing.Provider{changes.Effects.Put.Providers, changes.Effects.Deleted.Providers} {
		for _, provider := range providers {
			n.review(c, snapshot, provider.Id)
		}
	}
	for _, provider := range changes.Effects.Deleted.Providers {
		delete(n.leaseEnds, provider.Id)
	}
	if len(changes.Effects.Put.Servers) > 0 {
		directory := snapshot.Directory()
		for _, s := range n.byLink.Values() {
			if s.node != 0 {
				s.direct(c, directory)
			}
		}
	}
	n.updateRoutes(c, snapshot, changes.Effects)
	n.sendChanges(c, snapshot, changes)
}

// review makes sure that a node that should answer is being timed, and that any other has no link.
func (n *nodes) review(c *kit.Context, snapshot *registry.Snapshot, node uint64) (present bool) {
	room := snapshot.NodeResources(node)
	if expected(room) && n.pulses[node] == nil {
		n.heard(c, node)
	}
	if s := n.byNode[node]; s != nil && !room.Reachable {
		n.drop(c, s, "the node is unreachable or removed")
	}
	return room.Reachable
}

func expected(room registry.NodeResources) bool {
	return room.Reachable || room.Provider.GetNode().GetState() == messages.NodeState_NODE_STATE_JOINING
}
