// Package nodes is the leader's side of its agents.
//
// One actor admits them (admit.go), times their heartbeats (heartbeats.go), sends each its assignments (assign.go) and
// its routes (routes.go), stores what each reports, and passes them clients' requests (requests.go), on a
// second link for those that carry output (bulk.go). It also tells them which output has expired (expiry.go), and takes
// the shards from one that misses a few heartbeats (silence.go).
//
// A node has one link at a time, and an agent speaks only for the node that its link was admitted as. Heartbeats are
// kept in memory alone. Whatever cannot be stored costs the link, since an agent says it all again on its next one.
package nodes

import (
	"slices"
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
		registry: registry, timeout: timeout, key: key, pacer: newPacer(),
		byNode: map[uint64]*session{}, lastHeard: map[uint64]time.Time{}, admitting: map[uint64]int{},
		leaseEnds: map[uint64]time.Time{}, requests: map[any]*request{}, byBulkLink: map[string]*session{},
		expiredBelow: map[uint64]uint64{},
	}
}

type nodes struct {
	registry registrar.Client
	timeout  time.Duration
	key      *seal.Key
	feed     *registrar.Feed
	started  time.Time

	byLink btree.Map[string, *session]
	byNode map[uint64]*session
	// byBulkLink has the sessions whose bulk links are open.
	byBulkLink map[string]*session
	// lastHeard has the nodes that are being timed.
	lastHeard map[uint64]time.Time
	// admitting counts, by node, the hellos that wait for the store.
	admitting map[uint64]int
	// leaseEnds has the end of the last lease that this actor has granted to each node.
	leaseEnds map[uint64]time.Time
	// requests holds those that agents have yet to answer. Each kind of request has its own type of key.
	requests map[any]*request
	// expiredBelow has the last bound on each job's output that nodes were told of.
	expiredBelow map[uint64]uint64

	leaderCheck  leaderCheck
	silence      silence
	pacer        pacer
	routes       routes
	restoreCheck *kit.Pending
}

// session is one link to an agent.
type session struct {
	link *actor.PID
	// These are zero until it is admitted.
	node     uint64
	admitted time.Time
	// process identifies this run of the agent. claims is set once another has claimed its node.
	process uint64
	claims  *claims
	// version is that of the last assignments sent, and unsent has what has changed since.
	version uint64
	unsent  *plumbing.Assignments
	// hasOutput has the jobs and services of which the node may have output.
	hasOutput map[uint64]bool
	// grantingLease is set while a request for a lease waits for the registrar.
	grantingLease bool
	// hasUnwanted is set while the agent is stopping tasks that no server wants.
	hasUnwanted bool
	// protocol is the newest version of the link protocol that the agent speaks.
	protocol uint32
	// hasBulk is set if the agent can open a bulk link, and bulk from when it is asked to until that closes.
	hasBulk bool
	bulk    *bulkLink
}

func (n *nodes) Start(c *kit.Context) {
	n.started = c.Now()
	n.feed = n.registry.Subscribe(c, n)
	n.checkLeadership(c)
}

func (n *nodes) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Changes:
		n.storeAnswered(c)
		n.feed.Deliver(c, message)
	case *plumbing.AgentFrame:
		n.receiveFrame(c, message)
	case *plumbing.ReadLogsRequest:
		n.readLogs(c, message)
	case *messages.ReadOutputRequest:
		n.readOutput(c, message)
	case *plumbing.ExecCall:
		n.stepExec(c, message)
	case *messages.GetTreeRequest:
		n.getTree(c, message.Node)
	case *plumbing.LastHeard:
		c.Respond(n.whenHeard(c, message.Node))
	case *actor.Terminated:
		if s, ok := n.byLink.Get(message.Who.Id); ok {
			n.forget(c, s)
		} else if s := n.byBulkLink[message.Who.Id]; s != nil {
			n.closeBulk(c, s, "lost its connection")
		}
	}
}

// Stop sends the agents to dial again now, rather than at their next heartbeat.
func (n *nodes) Stop(c *kit.Context) { n.dropAll(c, "the leader is starting again") }

func (n *nodes) receiveFrame(c *kit.Context, frame *plumbing.AgentFrame) {
	s, known := n.byLink.Get(c.Sender().GetId())
	switch {
	case frame.GetHello() != nil && !known:
		n.admit(c, frame.GetHello())
		return
	case frame.GetBulkHello() != nil && !known:
		n.admitBulk(c, frame.GetBulkHello())
		return
	case frame.Kind == nil:
		return
	case n.byBulkLink[c.Sender().GetId()] != nil:
		n.receiveAnswer(c, n.byBulkLink[c.Sender().Id], frame)
		return
	case !known || s.node == 0:
		c.Respond(&plumbing.Disconnect{Reason: "the link is not admitted"})
		return
	}

	n.heard(c, s.node)
	n.silence.Heard(c.Now())
	switch kind := frame.Kind.(type) {
	case *plumbing.AgentFrame_Heartbeat:
		if s.claims != nil {
			s.claims.countHeartbeat(c.Now(), n.heartbeatInterval())
		}
		n.updateSilence(c, s.node, kind.Heartbeat)
		c.Respond(&plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Heartbeat{Heartbeat: kind.Heartbeat}})
	case *plumbing.AgentFrame_Statuses:
		n.storeStatuses(c, s, kind.Statuses.GetStatuses())
	case *plumbing.AgentFrame_Drivers:
		n.storeDrivers(c, s, kind.Drivers)
	case *plumbing.AgentFrame_Volumes:
		adopt := &plumbing.AdoptVolumes{Node: s.node, Volumes: kind.Volumes.GetVolumes(), Last: kind.Volumes.GetLast()}
		n.storeOrDrop(c, s, &plumbing.Operation{Kind: &plumbing.Operation_AdoptVolumes{AdoptVolumes: adopt}})
	case *plumbing.AgentFrame_UnwantedTasks:
		s.hasUnwanted = kind.UnwantedTasks.GetStopping()
	case *plumbing.AgentFrame_StoredOutput:
		n.answerStoredOutput(c, s, kind.StoredOutput)
	case *plumbing.AgentFrame_Lease:
		n.grantLease(c, s, kind.Lease.GetRequest())
	case *plumbing.AgentFrame_Forwarding:
		n.storeForwarding(c, s, kind.Forwarding)
	case *plumbing.AgentFrame_RoutesAck:
		n.routes.acknowledge(c, s, kind.RoutesAck.GetBatch())
	case *plumbing.AgentFrame_Deregistration:
		n.routes.deregister(c, n.registry.Snapshot(), s, kind.Deregistration)
	case *plumbing.AgentFrame_Tree:
		name := n.registry.Snapshot().Provider(s.node).GetName()
		n.answer(c, treeKey{s}, &messages.GetTreeResponse{Name: name, Tree: kind.Tree}, nil)
	default:
		n.receiveAnswer(c, s, frame)
	}
}

func (n *nodes) storeStatuses(c *kit.Context, s *session, statuses []*messages.TaskStatus) {
	report := &plumbing.Operation_Report{Report: &plumbing.Report{Node: s.node, Statuses: statuses}}
	n.pacer.reports++
	n.registry.Submit(c, &plumbing.Operation{Kind: report}, func(outcome *plumbing.Outcome) {
		n.pacer.reports--
		if outcome.Failure != nil {
			n.drop(c, s, outcome.Failure.Message)
		} else if refusals := outcome.Refusals; len(refusals) > 0 {
			c.Log().Warn("refused a report on another node's tasks", "node", s.node, "error", refusals[0].Failure)
		}
	})
}

func (n *nodes) storeDrivers(c *kit.Context, s *session, drivers *plumbing.Drivers) {
	if err := validate.Drivers(drivers); err != nil {
		n.drop(c, s, err.Error())
		return
	}
	set := &plumbing.SetDrivers{Node: s.node, Drivers: drivers.GetDrivers()}
	n.storeOrDrop(c, s, &plumbing.Operation{Kind: &plumbing.Operation_SetDrivers{SetDrivers: set}})
}

// storeForwarding keeps the link if the report is invalid, since the next link would only repeat it.
func (n *nodes) storeForwarding(c *kit.Context, s *session, forwarding *plumbing.Forwarding) {
	set := &plumbing.SetForwarding{Node: s.node, Forwarding: forwarding}
	operation := &plumbing.Operation{Kind: &plumbing.Operation_SetForwarding{SetForwarding: set}}
	n.storeOrDrop(c, s, operation, messages.FailureCode_FAILURE_CODE_INVALID)
}

// storeOrDrop submits what an agent has said, and drops its link on any failure but those to ignore.
func (n *nodes) storeOrDrop(c *kit.Context, s *session, op *plumbing.Operation, ignore ...messages.FailureCode) {
	n.registry.Submit(c, op, func(outcome *plumbing.Outcome) {
		if outcome.Failure != nil && !slices.Contains(ignore, outcome.Failure.Code) {
			n.drop(c, s, outcome.Failure.Message)
		}
	})
}

func (n *nodes) dropAll(c *kit.Context, reason string) {
	for _, s := range n.byLink.Values() {
		n.drop(c, s, reason)
	}
}

// drop ends a session, which may be nil.
func (n *nodes) drop(c *kit.Context, s *session, reason string) {
	if s != nil {
		c.Send(s.link, &plumbing.Disconnect{Reason: reason})
		n.forget(c, s)
	}
}

func (n *nodes) forget(c *kit.Context, s *session) {
	n.closeBulk(c, s, "lost its connection")
	n.byLink.Delete(s.link.Id)
	n.routes.stopAwaiting(s)
	if n.byNode[s.node] == s {
		delete(n.byNode, s.node)
	}
}

// admitted returns the sessions that have been admitted, in a fixed order.
func (n *nodes) admitted() []*session {
	return slices.DeleteFunc(n.byLink.Values(), func(s *session) bool { return s.node == 0 })
}

// Rebuild cannot know when any node was last heard, so it times them all from now.
func (n *nodes) Rebuild(c *kit.Context, snapshot *registry.Snapshot) {
	n.routes.markAll(snapshot)
	n.publishRoutes(c)
	for node := range snapshot.AllNodeResources() {
		if expectsHeartbeats(node) {
			n.heard(c, node.Provider.Id)
		}
		n.watchForSilence(c, node.ID, node)
	}
	n.restartTimeouts(c)
	n.awaitRestore(c, snapshot)
	for _, s := range n.admitted() {
		n.review(c, snapshot, s.node)
		if n.byNode[s.node] == s {
			n.sendAll(c, s, snapshot)
		}
	}
}

func (n *nodes) Update(c *kit.Context, changes *plumbing.Changes) {
	snapshot, effects := n.registry.Snapshot(), changes.Effects
	for _, provider := range effects.Put.Providers {
		n.review(c, snapshot, provider.Id)
	}
	for _, provider := range effects.Deleted.Providers {
		n.review(c, snapshot, provider.Id)
		delete(n.leaseEnds, provider.Id)
	}
	if len(effects.Put.Servers) > 0 {
		directory := &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Directory{Directory: snapshot.Directory()}}
		for _, s := range n.admitted() {
			c.Send(s.link, directory)
		}
	}
	n.routes.markChanged(snapshot, effects)
	n.publishRoutes(c)
	n.sendChanges(c, snapshot, changes)
}

// review makes sure that a node that should answer is being timed, and that one that is not reachable has no link.
func (n *nodes) review(c *kit.Context, snapshot *registry.Snapshot, id uint64) {
	node := snapshot.NodeResources(id)
	if _, timed := n.lastHeard[id]; !timed && expectsHeartbeats(node) {
		n.heard(c, id)
	}
	n.watchForSilence(c, id, node)
	if !node.Reachable {
		n.drop(c, n.byNode[id], "the node is unreachable or removed")
	}
}
