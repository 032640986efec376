package chaos

import (
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/audit"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

const (
	actorPanic = "actor panic"
	nodeReboot = "node reboot"
	crashAll   = "crash of all servers"
	// flap is a partition that ends just as the leader gives up on a node.
	flap = "flapping node"
)

// fault is a kind of fault. Its inflict function returns the function that ends it, or nil if it is over at once.
type fault struct {
	name    string
	target  func(*cluster) *machine
	inflict func(*machine) (cure func())
}

var faults = []fault{
	{actorPanic, anyServer, (*machine).armPanic},
	{actorPanic, anyMachine, (*machine).armPanic},
	{"server crash", anyServer, (*machine).kill},
	{crashAll, anyServer, everyServer((*machine).kill)},
	{"agent crash", anyNode, (*machine).kill},
	{nodeReboot, anyNode, (*machine).reboot},
	{"orderly reboot", anyNode, (*machine).rebootInOrder},
	{"reboot with the agent down", anyNode, (*machine).rebootWithoutAgent},
	{"copied agent", anyNode, (*machine).copyAgent},
	{"ports in use", anyNode, (*machine).occupyPorts},
	{"frozen process", anyMachine, (*machine).freeze},
	{"slow process", anyMachine, func(m *machine) func() { return raise(&m.slow) }},
	{"link cut", anyMachine, (*machine).cutLinks},
	{"partition", anyNode, func(m *machine) func() { return m.partition(true, true) }},
	{"partition", anyServer, (*machine).isolate},
	{flap, anyNode, func(m *machine) func() { return m.partition(true, true) }},
	{"one-way partition", anyMachine, func(m *machine) func() { out := m.oneIn(2); return m.partition(out, !out) }},
	{"network delay", anyMachine, func(m *machine) func() { return raise(&m.laggy) }},
	{"clock jump", anyMachine, (*machine).jumpClock},
	{"stalled storage", anyMachine, (*machine).stall},
	{"stalled storage", anyServer, everyServer((*machine).stall)},
	{"slow load", anyServer, (*machine).reloadSlowly},
	{"storage fails before writing", anyMachine, func(m *machine) func() { return raise(&m.failingBefore) }},
	{"storage fails after writing", anyMachine, func(m *machine) func() { return raise(&m.failingAfter) }},
	{"new election", anyServer, (*machine).depose},
	{"two leaders", anyServer, (*machine).leadFalsely},
	{"driver errors", anyNode, func(m *machine) func() { return raise(&m.failingDriver) }},
	{"task crash", anyNode, func(m *machine) func() { m.node.eachDriver((*fakedriver.Driver).Crash); return nil }},
	{"forged report", anyNode, (*machine).forge},
}

func raise(level *int) (lower func()) {
	*level++
	return func() { *level-- }
}

func both(first, second func()) func() {
	return func() {
		first()
		second()
	}
}

func everyServer(inflict func(*machine) func()) func(*machine) func() {
	return func(m *machine) func() {
		cure := func() {}
		for _, each := range m.servers {
			cure = both(cure, inflict(each))
		}
		return cure
	}
}

// armPanic makes an actor panic soon. It picks a role first, since otherwise the busiest actors would get nearly every
// panic.
func (m *machine) armPanic() func() {
	if p := m.process; p != nil {
		p.panicAt, p.panicIn = oneOf(m.cluster, "", "registrar", "tasks", "runner", "link"), 1+m.random.IntN(6)
		if m.server != nil {
			p.panicAt = oneOf(m.cluster, "", "leader", "registrar", "replica", "gateway", "link", "nodes", "evictor",
				"arbiter", "broker", "planner", "ballot", "voter", "services", "reconciler")
		}
	}
	return nil
}

func (m *machine) kill() func() {
	m.crash(!m.oneIn(3))
	return both(raise(&m.down), m.start)
}

// reboot may bring the node back with fewer CPUs than its tasks hold.
func (m *machine) reboot() func() {
	m.crash(false)
	m.audit.Rebooted(m.name)
	m.node.eachDriver((*fakedriver.Driver).Reboot)
	if m.oneIn(3) {
		m.node.resources.CpuMillis = oneOf[int64](m.cluster, 1000, 2000, 4000)
	}
	return m.kill()
}

func (m *machine) freeze() func() {
	thaw := raise(&m.frozen)
	lapse := func() {
		if m.process != nil {
			m.process.lapses++
			m.process.Thaw()
		}
		m.network.RetryBlocked()
		m.election.review(m.cluster)
	}
	lapse()
	return both(thaw, lapse)
}

func (m *machine) cutLinks() func() {
	if m.process != nil {
		m.process.links.Sever(m.oneIn(2))
	}
	// A link that dies in silence takes a few heartbeats to be missed.
	m.world.AfterFunc(4*time.Second, m.troubleNodes())
	return nil
}

// troubleNodes tells the audit that this node may rightly be silent. For a server, it says so of all nodes.
func (m *machine) troubleNodes() (over func()) {
	if m.node != nil {
		return m.audit.Troubled(m.name)
	}
	over = func() {}
	for i := range maxNodes {
		over = both(over, m.audit.Troubled(nodeName(i)))
	}
	return over
}

// partition cuts a machine off from all the others. A server still reaches the store, and may go on
// leading, so to it the nodes are really silent.
func (m *machine) partition(outward, inward bool) func() {
	mend := m.block(outward, inward)
	if m.server != nil {
		return both(mend, m.troubleNodes())
	}
	return mend
}

func (m *machine) block(outward, inward bool) (mend func()) {
	others := slices.Concat(m.servers, m.nodes)
	change := func(by int) {
		for _, other := range others {
			if outward {
				m.network.Block(m, other, by)
			}
			if inward {
				m.network.Block(other, m, by)
			}
		}
	}
	change(1)
	return func() { change(-1) }
}

// isolate cuts a server off from the store too, so that another takes over.
func (m *machine) isolate() func() { return both(m.block(true, true), m.stall()) }

func (m *machine) stall() func() {
	lower := raise(&m.stalled)
	m.election.review(m.cluster)
	return func() {
		lower()
		m.unstall()
		m.election.review(m.cluster)
	}
}

// jumpClock sets the wall clock to a wrong time, and never corrects it.
func (m *machine) jumpClock() func() {
	m.offset = m.skew +
		oneOf[time.Duration](m.cluster, -1, 1)*m.upTo(oneOf(m.cluster, time.Second, 20*time.Second, 2*time.Minute))
	m.mostSkew = max(m.mostSkew, m.offset)
	m.audit.ClockJumped(m.name)
	return nil
}

func (m *machine) reloadSlowly() func() {
	cure := raise(&m.slowLoading)
	m.kill()()
	return cure
}

func (m *machine) depose() func() {
	m.election.leader = m
	m.election.hold(m.cluster)
	return nil
}

func (m *machine) leadFalsely() func() {
	e := &m.election
	e.falseLeaders = append(e.falseLeaders, m)
	e.hold(m.cluster)
	return func() {
		at := slices.Index(e.falseLeaders, m)
		e.falseLeaders = slices.Delete(e.falseLeaders, at, at+1)
		e.review(m.cluster)
	}
}

// forge has an agent report the end of a task that is another node's.
func (m *machine) forge() func() {
	others := m.audit.Live(m.name)
	if m.process == nil || len(m.process.links.Ends) == 0 || len(others) == 0 {
		return nil
	}
	status := &messages.TaskStatus{
		Task: oneOf(m.cluster, others...), State: messages.TaskState_TASK_STATE_FAILED, Reason: audit.Forged,
	}
	frame, err := proto.Marshal(&plumbing.AgentFrame{
		Kind: &plumbing.AgentFrame_Statuses{Statuses: &plumbing.Statuses{Statuses: []*messages.TaskStatus{status}}},
	})
	if err != nil {
		panic(err)
	}
	for _, e := range m.process.links.Ends {
		e.Send(frame)
	}
	return nil
}
