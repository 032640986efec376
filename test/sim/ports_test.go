package sim

import (
	"context"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

// busyPorts is a machine on which another program holds some ports.
type busyPorts struct {
	kit.Runtime
	inUse  func(port uint32) bool
	probes int
}

func (m *busyPorts) PortsInUse(_ context.Context, ports []uint32) []uint32 {
	m.probes += len(ports)
	return slices.DeleteFunc(slices.Clone(ports), func(port uint32) bool { return !m.inUse(port) })
}

func (c *cluster) addNodeWithBusyPorts(inUse func(port uint32) bool) *busyPorts {
	machine := &busyPorts{Runtime: c.world, inUse: inUse}
	c.addNode(4, func(n *node) { n.runtime = machine })
	return machine
}

func TestAChosenPortThatIsInUseCostsNoAttempt(t *testing.T) {
	c := newCluster(t, 1)
	inUse := func(port uint32) bool { return port < 29000 }
	c.addNodeWithBusyPorts(inUse)
	c.runLog.check = func(r *run) {
		if number, _ := strconv.ParseUint(r.env["TROUPE_PORT_HTTP"], 10, 32); inUse(uint32(number)) {
			t.Errorf("a task starts with port %d, which is in use", number)
		}
	}
	c.apply(job("batch", "takes=1s", count(60), attempts(1), port("http", 0)))
	expect(t, "the job", summary(c.wait("batch")), "succeeded: 0 running, 0 waiting, 60 succeeded, 0 failed")
	expect(t, "its runs", "["+c.runLog.text("batch")+"]", onceEach(60))
	expect(t, "the ports that the node keeps in mind", len(c.backup().NodeNamed("n1").GetNode().ForeignPorts), 256)
}

func TestANodeWithNoFreePortIsTriedSlowlyUntilItHasOne(t *testing.T) {
	c := newCluster(t, 1)
	machine := c.addNodeWithBusyPorts(func(uint32) bool { return true })
	c.apply(job("batch", "takes=1s", port("http", 0)))
	c.settle()
	expect(t, "it was tried fewer than 50 times in a minute", machine.probes < 50, true)
	expectText(t, c.tasks("batch")[0].Reason, "is in use by another program, so the next task gets another")
	machine.inUse = func(uint32) bool { return false }
	c.world.Advance(10 * time.Second)
	expect(t, "its runs", c.runLog.text("batch"), "0/1:ok")
}

func TestATaskThatFailsBesideAStaticPortInUseSaysSo(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodeWithBusyPorts(func(uint32) bool { return true })
	c.apply(job("web", "takes=1ms fails=1", port("http", 80)), job("dns", "takes=1s", port("dns", 53)))
	c.wait("web")
	expect(t, "the reason", c.tasks("web")[0].Reason, "port 80 is in use by another program: exit code 1")
	expect(t, "one that binds another address", c.wait("dns").State, messages.ServiceState_SERVICE_STATE_SUCCEEDED)
}
