package chaos

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/test/sim/internal/audit"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

// cancelled returns a context for a call that must not block, since only this goroutine can run the actors that would
// answer.
func cancelled() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

// rebootInOrder interrupts the agent, as its daemon does at a shutdown. The power goes some time later, perhaps
// before every task has stopped, and at the latest when the fault ends.
func (m *machine) rebootInOrder() func() {
	if m.process == nil {
		return m.rebootWithoutAgent()
	}
	m.audit.ShuttingDown(m.name)
	_ = m.node.agent.Interrupt(cancelled(), "its machine is rebooting")

	var powerOn func()
	powerOff := func() {
		if powerOn == nil {
			powerOn = m.rebootWithoutAgent()
		}
	}
	m.world.AfterFunc(m.upTo(oneOf(m.cluster, 100*time.Millisecond, time.Second, 10*time.Second)), powerOff)
	return func() {
		powerOff()
		powerOn()
	}
}

// rebootWithoutAgent signals the tasks after the agent has gone. The drivers may or may not keep their records of how
// the tasks ended.
func (m *machine) rebootWithoutAgent() func() {
	m.crash(true)
	m.node.eachDriver((*fakedriver.Driver).Signal)
	if m.oneIn(2) {
		return m.kill()
	}
	return m.reboot()
}

// loseAllNodes keeps every agent away until tasks have been declared lost. With nowhere to replace
// those, many are reinstated, after whatever the clients have done to their services meanwhile.
func (c *cluster) loseAllNodes() {
	c.note("fault: every agent is down or cut off")
	// The first node to return gets the replacements, unless the others come with it.
	length, lag := nodeTimeout+c.upTo(nodeTimeout/2), oneOf(c, 0, 0, nodeTimeout/2)
	for _, m := range c.nodes {
		away := oneOf(c, m.kill, func() func() { return m.partition(true, true) })
		back := sync.OnceFunc(both(away(), c.audit.Troubled(m.name)))
		c.injector.cures = append(c.injector.cures, back)
		c.world.AfterFunc(length+c.upTo(lag), back)
	}
	c.pass(2 * nodeTimeout)
}

// occupyPorts has another program hold half of the ports that can be chosen.
func (m *machine) occupyPorts() func() {
	if m.node.foreignPorts != nil {
		return nil
	}
	parity := uint32(m.random.IntN(2))
	m.node.foreignPorts = func(port uint32) bool { return port%2 == parity }
	return func() { m.node.foreignPorts = nil }
}

// PortsInUse implements agent.PortProber. A port that it finds in use stays so until it is probed again.
func (p *process) PortsInUse(_ context.Context, ports []uint32) (inUse []uint32) {
	n := p.node
	if n.portsFound == nil {
		n.portsFound = map[uint32]bool{}
	}
	for _, port := range ports {
		n.portsFound[port] = n.foreignPorts != nil && n.foreignPorts(port)
		if n.portsFound[port] {
			inUse = append(inUse, port)
		}
	}
	if slices.ContainsFunc(inUse, isChosen) {
		p.audit.Seen["chosen ports in use"]++
	}
	return inUse
}

func isChosen(port uint32) bool { return port >= 20000 }

// witnessPorts checks that a task starts only on dynamic ports that a probe has found free.
func (m *machine) witnessPorts(launch driver.Launch) {
	for _, port := range launch.Ports {
		if inUse, probed := m.node.portsFound[port.Number]; isChosen(port.Number) && (inUse || !probed) {
			m.audit.Fail(audit.Capacity, "task %d starts on %s, whose port %d was not found free",
				launch.Task.Id, m.name, port.Number)
		}
	}
}
