package nodes

import (
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// admit answers the Hello that opens a link. It stores the node as connected, and then welcomes the agent.
func (n *nodes) admit(c *kit.Context, hello *plumbing.Hello) {
	s := &session{link: c.Sender(), process: hello.Process, protocol: hello.Protocol, hasBulk: hello.Bulk}
	n.byLink.Set(s.link.Id, s)
	c.Watch(s.link)
	snapshot, id := n.registry.Snapshot(), hello.Identity.GetNode()
	failure := checkHello(hello, snapshot.Meta().GetCluster())
	if failure == nil {
		// The last link goes first, or a report still on its way there could be stored after the assignments are read.
		failure = n.displace(c, s, id)
	}
	if failure != nil {
		n.refuse(c, s, failure)
		return
	}

	before := snapshot.Provider(id).GetNode()
	node := &plumbing.Provider{Id: id, Name: hello.Name, Kind: &plumbing.Provider_Node{Node: &plumbing.Node{
		Key: hello.Identity.Key, Resources: hello.Resources, Labels: hello.Labels, Drivers: hello.Drivers,
		Address: hello.Address, Lease: int64(n.timeout), VolumesUnlisted: hello.HasVolumes,
		Forwarding: before.GetForwarding(), Process: hello.Process,
	}}}
	connect := &plumbing.ConnectNode{
		Node: node, Tasks: hello.Tasks, EndedTasks: hello.EndedTasks, Unlisted: hello.NewJournal,
	}
	operation := &plumbing.Operation{Kind: &plumbing.Operation_ConnectNode{ConnectNode: connect}}
	n.admitting[id]++
	n.registry.Submit(c, operation, func(outcome *plumbing.Outcome) {
		n.admitting[id]--
		if n.admitting[id] == 0 {
			delete(n.admitting, id)
		}
		if outcome.Failure != nil {
			n.refuse(c, s, outcome.Failure)
		} else {
			n.welcome(c, s, outcome.Provider, hello.Protocol, before)
		}
	})
}

func checkHello(hello *plumbing.Hello, cluster string) *messages.Failure {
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

// welcome makes a session its node's, and sends it all that its agent needs. Before is the node as it was stored
// before it connected.
func (n *nodes) welcome(c *kit.Context, s *session, id uint64, protocol uint32, before *plumbing.Node) {
	snapshot := n.registry.Snapshot()
	if current, _ := n.byLink.Get(s.link.Id); current != s || !snapshot.NodeResources(id).Reachable {
		if n.byNode[id] == nil {
			// It did speak, and gave up only because the answer was slow.
			n.heard(c, id)
		}
		n.drop(c, s, "the node has gone again")
		return
	}
	if failure := n.displace(c, s, id); failure != nil {
		n.refuse(c, s, failure)
		return
	}
	s.node = id
	s.admitted = c.Now()
	n.byNode[id] = s
	n.heard(c, id)
	n.silence.Heard(c.Now())

	node, routes := snapshot.Provider(id).GetNode(), n.routes.allFor(id)
	c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Welcome{Welcome: &plumbing.Welcome{
		Protocol: protocol, Cluster: snapshot.Meta().GetCluster(), Node: id,
		HeartbeatNanos: int64(n.heartbeatInterval()), TimeoutNanos: int64(n.timeout),
		EarlierLeaseNanos: n.earlierLease(c, id, before), Routes: routes != nil, Forwarding: node.GetForwarding(),
		ListVolumes: node.GetVolumesUnlisted(), Restoring: snapshot.Meta().GetRestoring(),
		ProcessChanges: node.GetProcessChanges(),
	}}})
	if routes != nil {
		c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Routes{Routes: routes}})
	}
	c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Directory{Directory: snapshot.Directory()}})
	n.sendAll(c, s, snapshot)
}

func (n *nodes) refuse(c *kit.Context, s *session, failure *messages.Failure) {
	if !failure.Retryable() {
		c.Log().Warn("refused an agent", "error", failure)
	}
	c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Refused{Refused: failure}})
	n.drop(c, s, failure.Message)
}

// Two agents have one identity if a data directory was copied. If they took turns at the node, each would run every
// task. At first such a duplicate looks the same as an agent that has restarted before it was missed.
const (
	// silentHeartbeats is how long an agent may be silent before another with its identity is let in.
	silentHeartbeats = 2
	// provingHeartbeats is how many show that an agent lives beside the one that claims its node.
	provingHeartbeats = 3
	maxClaimants      = 16
)

// displace drops a node's present link in favour of a new one. If another agent is still heard from on the present
// one, it returns a refusal instead. The newcomer may try again until that agent has proved to be alive, and is then
// refused for good.
func (n *nodes) displace(c *kit.Context, s *session, node uint64) *messages.Failure {
	holder, silence := n.byNode[node], c.Now().Sub(n.lastHeard[node])
	if holder == nil || holder.process == s.process || silence > silentHeartbeats*n.heartbeatInterval() {
		n.drop(c, holder, "the node has another link")
		return nil
	}
	name := n.registry.Snapshot().Provider(node).GetName()
	failure := messages.Failf(unavailable,
		"another live agent has this identity: if its data directory was copied, empty the copy and join again")
	if holder.claims == nil {
		c.Log().Warn("refused an agent", "node", name, "error", failure)
		holder.claims = &claims{firstSeen: make(map[uint64]int)}
	}
	since := holder.claims.add(s.process)
	if holder.claims.heartbeats-since < provingHeartbeats {
		return failure
	}
	return messages.Failf(messages.FailureCode_FAILURE_CODE_FORBIDDEN,
		"another live agent is node %s, so this data directory is a copy and is refused for good: "+
			"empty it, and join again under another name", name)
}

// claims is kept for an agent whose node others have claimed.
type claims struct {
	// heartbeats counts the agent's since the first claim.
	heartbeats    int
	lastHeartbeat time.Time
	// firstSeen has, for each other process, that count when it first came.
	firstSeen map[uint64]int
}

// countHeartbeat counts several that arrive together as one, since the kernel may deliver those of an agent that has
// died.
func (k *claims) countHeartbeat(now time.Time, interval time.Duration) {
	if now.Sub(k.lastHeartbeat) >= interval/2 {
		k.heartbeats++
		k.lastHeartbeat = now
	}
}

// add notes a process that claims the node, and returns the count of heartbeats when it first did.
func (k *claims) add(process uint64) int {
	if _, known := k.firstSeen[process]; !known {
		if len(k.firstSeen) == maxClaimants {
			clear(k.firstSeen)
		}
		k.firstSeen[process] = k.heartbeats
	}
	return k.firstSeen[process]
}

const (
	// reconnectTime is the most that an agent which is running needs to find a restored server.
	reconnectTime = 15 * time.Second
	// reportingHeartbeats is the time that a node which has just been admitted gets to report its unwanted tasks.
	reportingHeartbeats = 2
)

// awaitRestore ends a restore, if there is one. It waits a while even if all the nodes of the backup have returned,
// since others may have joined after it.
func (n *nodes) awaitRestore(c *kit.Context, snapshot *registry.Snapshot) {
	n.restoreCheck.Cancel()
	if snapshot.Meta().GetRestoring() {
		n.restoreCheck = c.After(min(n.timeout, reconnectTime), func() { n.endRestore(c) })
	}
}

// endRestore does so once every reachable node has listed its volumes, and runs no task that the backup does not know.
func (n *nodes) endRestore(c *kit.Context) {
	snapshot, interval := n.registry.Snapshot(), n.heartbeatInterval()
	if !snapshot.Meta().GetRestoring() {
		return
	}
	n.restoreCheck = c.After(interval, func() { n.endRestore(c) })
	for node := range snapshot.AllNodeResources() {
		s := n.byNode[node.ID]
		reported := s != nil && !s.hasUnwanted && c.Now().Sub(s.admitted) >= reportingHeartbeats*interval
		if node.Reachable && (!reported || node.Provider.GetNode().VolumesUnlisted) {
			return
		}
	}
	operation := &plumbing.Operation{Kind: &plumbing.Operation_EndRestore{EndRestore: true}}
	n.registry.Submit(c, operation, func(*plumbing.Outcome) {})
}
