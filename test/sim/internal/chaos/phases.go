package chaos

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/audit"
)

const (
	// settleTime is longer than the longest intended wait, which is that of a job that has failed on its nodes.
	settleTime = 12 * time.Minute
	// quietTime is how long a cluster that has settled must then store nothing.
	quietTime = 3 * time.Second
	// tidyTime lets agents hear of the last change.
	tidyTime = 200 * time.Millisecond
)

// bootstrap starts the servers and the first nodes.
func (c *cluster) bootstrap() {
	c.checkpointBytes = oneOf(c, 4<<10, 32<<10, 4<<20)
	for i := range serverCount {
		m := c.newMachine(fmt.Sprint("s", i+1))
		m.server = &server{}
		c.servers = append(c.servers, m)
		m.start()
	}
	c.election.hold(c)
	c.registerServers()
	c.workload.containers = c.oneIn(4) || c.restores && c.oneIn(2)
	// With two drivers, a read waits on goroutines of its own, which no seed could order.
	c.workload.output = c.result.Seed%3 == 1 && !c.workload.containers
	for range 2 + c.random.IntN(3) {
		c.addNode()
	}
	c.drawWorkload()
}

func (c *cluster) registerServers() {
	for _, m := range c.servers {
		server := &plumbing.Server{Key: m.name, Name: m.name, Address: m.name, Level: plumbing.CurrentLevel}
		c.awaitAt(c.election.leader, m.name+" registers", &plumbing.RegisterServerRequest{Server: server})
	}
}

// injectFaults is the fault phase, in which clients change the workload while faults are injected.
func (c *cluster) injectFaults() {
	c.startClients()
	c.startFaults()
	// Only the longer phases outlast the node timeout, but the short ones leave more work under way when they end.
	c.pass(oneOf(c, 5*time.Second, 20*time.Second, 30*time.Second, 45*time.Second))
	if c.oneIn(6) {
		c.loseAllNodes()
	}
}

func (c *cluster) heal() {
	c.note("the faults stop")
	c.endFaults()
	if c.oneIn(4) {
		c.result.Faults[crashAll]++
		c.note("every server is restarted")
		for _, m := range c.servers {
			m.crash(true)
			m.start()
		}
	}
	if !c.until(settleTime, func() bool { return c.inHand == 0 }) {
		c.audit.Fail(audit.Convergence, "%d requests have had no final answer", c.inHand)
	}
}

func (c *cluster) converge() {
	c.settle(quietTime)
	c.audit.CheckHistory(history)
	c.audit.CheckRefusals()
	list, ok := c.await("read the settled state", &messages.ListServicesRequest{}).(*messages.ListServicesResponse)
	if ok && list.Version == c.audit.Version() {
		c.audit.CheckExplained(list)
	}
}

// settle checks that the cluster finishes all its work, and then stores nothing for the quiet time.
func (c *cluster) settle(quiet time.Duration) {
	var problem string
	for deadline, pause := c.world.Elapsed()+
		settleTime, 200*time.Millisecond; c.audit.Violation == nil; pause += pause / 8 {
		if c.world.Elapsed() > deadline {
			c.audit.Fail(audit.Convergence, "%v after the faults stopped, %s", settleTime, problem)
			return
		}
		for _, m := range c.nodes {
			m.leaveIfRemoved()
		}
		problem = c.audit.Unsettled()
		if problem != "" {
			c.pass(pause)
			continue
		}
		version := c.audit.Version()
		c.pass(quiet)
		if c.audit.Version() == version && c.audit.Unsettled() == "" {
			return
		}
		problem = "the registry keeps changing"
	}
}

// checkRelease removes every service, and checks that everything they held is free for others.
func (c *cluster) checkRelease() {
	c.removeAll()
	c.checkPortHandover()
	c.checkWakeUp()
	if c.oneIn(8) {
		c.checkLeaseExpiry()
	} else if c.oneIn(20) {
		c.checkReturn()
	}
	probe := &messages.ApplyRequest{RequestId: c.requestID()}
	for _, pool := range poolNames {
		spec := newSpec("all-of-"+pool, messages.Mode_MODE_JOB)
		spec.Count, spec.Concurrency, spec.Gang = proto.Uint32(uint32(c.audit.PoolSize(pool))), maxPoolSize, true
		spec.Template.Shell, spec.Template.Claims = "takes=10ms", []string{pool}
		probe.Services = append(probe.Services, &messages.ServiceDeclaration{Spec: spec})
	}
	c.await("claim the whole of each pool", probe)
	c.settle(tidyTime)
	c.removeAll()
	c.checkRevocation()
	c.checkLeftovers()
}

// checkLeftovers checks that a cluster with no services keeps no trace of their tasks.
func (c *cluster) checkLeftovers() {
	// A call to a driver that failed is made again after a few seconds.
	c.until(time.Minute, func() bool { return c.nodeWithLeftovers() == nil })

	for _, m := range slices.Concat(c.servers, c.nodes) {
		// A process keeps a few for each of its links.
		if m.process != nil && m.process.timers > 5*(len(c.servers)+len(c.nodes)) {
			c.audit.Fail(audit.Bounds, "the cluster is empty, and %s has %d timers set", m.name, m.process.timers)
		}
	}
	if m := c.nodeWithLeftovers(); m != nil {
		c.audit.Fail(audit.Bounds, "the cluster is empty, and %s holds %d tasks and the output of %d", m.name,
			m.node.held(), m.node.outputs())
	}
}

// nodeWithLeftovers returns a node that has any trace of a task, or nil.
func (c *cluster) nodeWithLeftovers() *machine {
	for _, m := range c.nodes {
		m.leaveIfRemoved()
		if !m.node.left && m.node.held()+m.node.outputs() > 0 {
			return m
		}
	}
	return nil
}

func (c *cluster) removeAll() {
	request := &messages.ActRequest{RequestId: c.requestID()}
	for _, name := range c.audit.Services() {
		request.Actions = append(request.Actions, &messages.Action{Name: name, Verb: messages.Verb_VERB_REMOVE})
	}
	if len(request.Actions) > 0 {
		c.await("remove everything", request)
	}
	c.settle(tidyTime)
}

// checkRevocation checks that every server accepts a token, and that none does once it is revoked.
func (c *cluster) checkRevocation() {
	const id, secret = "0123456789abcdef", "a secret of a good length"
	accepted := func(want bool) {
		for _, m := range c.servers {
			reply := c.awaitAt(m, "authenticate", &plumbing.AuthenticateRequest{Id: id, Secret: []byte(secret)})
			if _, got := reply.(*plumbing.AuthenticateResponse); got != want {
				c.audit.Fail(audit.Access, "%s answers %v to a token that is good: %t", m.name, reply, want)
			}
		}
	}
	c.await("store a token", &plumbing.PutCredentialRequest{
		Id: id, Secret: []byte(secret), Role: messages.Role_ROLE_ADMIN,
	})
	accepted(true)
	c.await("authenticate with a wrong secret", &plumbing.AuthenticateRequest{Id: id, Secret: []byte(audit.Forged)})
	c.await("revoke the token", &messages.RevokeTokenRequest{Id: id})
	accepted(false)
}
