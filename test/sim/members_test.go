package sim

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/sim"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// member is one of several servers on the cluster's store. Its name is its key and its address too.
// It has its own election, dialer and runtime, so that a test can depose, cut off or freeze it.
type member struct {
	cluster *cluster
	name    string
	server  *supervisor.Server

	leading bool
	notify  func(bool)
	dead    bool
	frozen  bool
	thawing []func()
	// isolated keeps it from the store, as the loss of a quorum does.
	isolated bool
}

// newThreeServers returns a cluster of three servers. The first leads, and requests go to the last.
func newThreeServers(t *testing.T, seed uint64) *cluster {
	t.Helper()
	c := newWorld(t, seed)
	c.startMembers(3)
	return c
}

func (c *cluster) startMembers(count int) {
	c.t.Helper()
	c.members = nil
	for i := range count {
		m := &member{cluster: c, name: fmt.Sprint("s", i+1), leading: i == 0}
		c.members = append(c.members, m)
		m.start()
		c.server = c.members[0].server
		call[*plumbing.RegisterServerResponse](c, &plumbing.RegisterServerRequest{
			Server: &plumbing.Server{Key: m.name, Name: m.name, Address: m.name, Level: plumbing.CurrentLevel},
		})
	}
	c.server = c.members[count-1].server
}

func (m *member) start() {
	c, last := m.cluster, m.server
	server, err := supervisor.StartServer(c.system, supervisor.ServerConfig{
		Key: m.name, Storage: c.store, Election: m, Dialer: m, Logger: c.logger, Planners: 2,
		Runtime: runtime{c.world, m},
	})
	if err != nil {
		c.t.Fatal(err)
	}
	m.server, m.dead = server, false
	if c.server == last {
		c.server = server
	}
}

func (m *member) kill() {
	m.dead, m.leading = true, false
	stopAsync(m.server.Stop)
	m.cluster.world.Settle()
}

func (m *member) elect(leading bool) {
	m.leading = leading
	if m.notify != nil {
		m.notify(leading)
	}
}

// lead hands the lead to one member, and tells those that are not frozen.
func (c *cluster) lead(leader *member) {
	for _, m := range c.members {
		if !m.frozen {
			m.elect(m == leader)
		}
	}
}

func (m *member) Observe(notify func(bool)) func() {
	m.notify = notify
	notify(m.leading)
	return func() {}
}

func (m *member) Dial(_ context.Context, address string) (link.Conn, error) {
	if m.isolated {
		return nil, errors.New("cut off")
	}
	return m.cluster.connect(address, link.Peer{Role: messages.Role_ROLE_SERVER, Key: m.name})
}

func (c *cluster) connect(address string, peer link.Peer) (link.Conn, error) {
	for _, m := range c.members {
		if m.name == address && !m.dead {
			near, far := link.Pipe()
			m.server.Accept(far, peer)
			return near, nil
		}
	}
	return nil, errors.New("connection refused")
}

// runtime is what a member's actors run on. It wraps the world, so that the member can be frozen or isolated.
type runtime struct {
	*sim.World
	member *member
}

func (r runtime) Schedule(turn func()) {
	r.World.Schedule(func() {
		if r.member.frozen {
			r.member.thawing = append(r.member.thawing, turn)
			return
		}
		turn()
	})
}

func (r runtime) Go(label string, work func()) {
	r.Schedule(func() {
		if r.member.isolated && label != "dial" {
			r.member.thawing = append(r.member.thawing, work)
			return
		}
		work()
	})
}

// thaw ends a freeze or an isolation, and runs what it held up.
func (m *member) thaw() {
	m.frozen, m.isolated = false, false
	for _, turn := range m.thawing {
		m.cluster.world.Schedule(turn)
	}
	m.thawing = nil
}

func (c *cluster) changeNode(request *messages.ChangeNodeRequest) {
	c.t.Helper()
	request.RequestId = c.requestID()
	call[*messages.ChangeNodeResponse](c, request)
}

func (c *cluster) nodeStates() string {
	c.t.Helper()
	var states []string
	for _, n := range call[*messages.ListNodesResponse](c, &messages.ListNodesRequest{}).Nodes {
		states = append(states, fmt.Sprintf("%s:%s:%d", n.Name, n.State.String()[len("NODE_STATE_"):], n.Tasks))
	}
	return fmt.Sprint(states)
}

// addNodes returns once they have all connected.
func (c *cluster) addNodes(count int, cpus int64, traits ...func(*node)) {
	for range count {
		c.addNode(cpus, traits...)
	}
	c.world.Advance(2 * time.Second)
}

func (n *node) isolate() {
	n.cut = true
	for _, conn := range n.dialled {
		conn.Close()
	}
	n.dialled = nil
}

// hosting returns the node with a service's last task.
func (c *cluster) hosting(service string) *node {
	tasks := c.tasks(service)
	for _, n := range c.nodes {
		if n.name == tasks[len(tasks)-1].Node {
			return n
		}
	}
	c.t.Fatalf("%s is on no node: %v", service, tasks)
	return nil
}
