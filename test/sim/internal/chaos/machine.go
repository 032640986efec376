package chaos

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/supervisor"
	"github.com/troupe/troupe/test/sim/internal/audit"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

const gib = 1 << 30

// machine is a server or a node. It outlives the processes that run on it.
type machine struct {
	*cluster
	name    string
	server  *server
	node    *node
	process *process
	// offset is how far its wall clock is off.
	offset time.Duration
	peer   link.Peer

	// Each of these counts the faults of its kind that are in force.
	down, frozen, slow, laggy   int
	stalled, slowLoading        int
	failingBefore, failingAfter int
	failingDriver               int
	// unstalled holds the I/O that waits for a stall to end.
	unstalled []func()
}

type server struct {
	tree *supervisor.Server
	// leading is what its election last told it.
	leading bool
	notify  func(bool)
}

type node struct {
	resources *messages.Resources
	labels    map[string]string
	journal   *memory.Store
	// drivers holds the driver of processes, and then that of containers if the node has one.
	drivers []*fakedriver.Driver
	// directories are those of its tasks with inputs or outputs.
	directories *fakedriver.Directories
	agent       *supervisor.Agent
	// foreignPorts says which ports another program has, if any does.
	foreignPorts func(port uint32) bool
	// portsFound has the ports that were probed, and whether each was in use.
	portsFound map[uint32]bool
	// copied is set while a copy of its agent runs, and isCopy for that copy.
	copied, isCopy bool
	// left is set once its agent has heard that it was removed, and has exited.
	left bool
}

func (n *node) eachDriver(do func(*fakedriver.Driver)) {
	for _, d := range n.drivers {
		do(d)
	}
}

func (n *node) held() (tasks int) {
	n.eachDriver(func(d *fakedriver.Driver) { tasks += d.Held() })
	return tasks
}

func (n *node) outputs() (tasks int) {
	n.eachDriver(func(d *fakedriver.Driver) { tasks += d.Outputs() })
	return tasks
}

func (c *cluster) newMachine(name string) *machine {
	return &machine{cluster: c, name: name, offset: c.skew, peer: link.Peer{Role: messages.Role_ROLE_SERVER, Key: name}}
}

// Now is the machine's own clock.
func (m *machine) Now() time.Time { return m.world.SkewedNow(m.offset) }

// AfterFunc and Random serve the machine's drivers, which keep running whatever becomes of the agent.
func (m *machine) AfterFunc(delay time.Duration, fire func()) func() {
	return m.world.AfterFunc(delay, fire)
}

func (m *machine) Random() uint64 { return m.world.Random() }

// addNode has a machine join, and starts its agent once it is admitted.
func (c *cluster) addNode() {
	m := c.newMachine(nodeName(c.workload.nodesAsked))
	c.workload.nodesAsked++
	m.node = &node{
		resources: &messages.Resources{
			CpuMillis: oneOf[int64](c, 2000, 4000, 8000), MemoryBytes: oneOf[int64](c, 4, 8) * gib,
			DeviceMillis: map[string]int64{"gpu": oneOf[int64](c, 0, 1000, 2000, 4000)},
		},
		labels: map[string]string{"zone": oneOf(c, zones...)}, journal: memory.New(),
		directories: c.newDirectories(),
	}
	witness := m.node.directories.Watch(m.witness)
	m.node.drivers = []*fakedriver.Driver{fakedriver.New(m, witness)}
	if c.workload.containers {
		m.node.drivers = append(m.node.drivers, fakedriver.New(m, witness))
	}
	if c.workload.output {
		writing := &fakedriver.Writing{Wrote: c.audit.Wrote, Await: c.world.Await}
		m.node.eachDriver(func(d *fakedriver.Driver) { d.Writing = writing })
	}
	c.send("admit "+m.name, &plumbing.AdmitNodeRequest{Name: m.name, Key: m.name}, func(reply message) {
		if admitted, ok := reply.(*plumbing.AdmitNodeResponse); ok {
			m.peer = link.Peer{Role: messages.Role_ROLE_AGENT, Key: m.name, Node: admitted.Node}
			c.nodes = append(c.nodes, m)
			m.start()
		}
	})
}

func (m *machine) witness(launch driver.Launch) func(string, *driver.Stop) {
	claims := slices.DeleteFunc(slices.Clone(launch.Env), func(variable string) bool {
		return !strings.HasPrefix(variable, "TROUPE_CLAIM_")
	})
	secret := fakedriver.Pairs(launch.Env)[audit.SecretVariable]
	ended := m.audit.Started(audit.Start{
		Machine: m.name, Task: launch.Task.Id, Attempt: launch.Attempt, Claims: claims, Secret: secret,
	})
	released := m.witnessData(launch)
	m.witnessPorts(launch)
	return func(result string, stop *driver.Stop) {
		released()
		var verdict messages.TaskState
		if stop != nil {
			verdict = stop.State
			result = unaskedStop(launch, stop, result)
		}
		ended(result, verdict)
	}
}

// unaskedStop distinguishes the stops that no agent asked for from the others.
func unaskedStop(launch driver.Launch, stop *driver.Stop, result string) string {
	switch {
	case result != "stopped":
	case stop.Reason == fakedriver.ShutdownReason:
		return "signalled"
	case launch.OnExpiry != nil && stop.Reason == launch.OnExpiry.Reason:
		return "expired"
	}
	return result
}

// start runs a new process, unless there is one or a fault keeps the machine down.
func (m *machine) start() {
	if m.process != nil || m.down > 0 || m.node != nil && m.node.left {
		return
	}
	p := m.newProcess()
	m.process = p
	var err error
	if logger := m.logger.Named(m.name); m.server != nil {
		m.server.leading, m.server.notify = false, nil
		m.server.tree, err = supervisor.StartServer(m.system, supervisor.ServerConfig{
			Key: m.name, Storage: store{p, m.store}, Election: m.server, Dialer: p, Logger: logger, Runtime: p,
			NodeTimeout: nodeTimeout, History: history, Planners: 2, CheckpointBytes: m.checkpointBytes,
			SecretsKey: []byte(audit.SecretsKey),
		})
		m.election.review(m.cluster)
	} else {
		n := m.node
		if !n.isCopy {
			m.audit.Booted(m.name)
		}
		var others map[string]driver.Driver
		switch {
		case len(n.drivers) == 1:
		case n.isCopy:
			// A copy is switched off when it first starts a task. Waiting for an image's volumes would hide that start.
			others = map[string]driver.Driver{messages.DockerDriver: faultyDriver{n.drivers[1], m}}
		default:
			others = map[string]driver.Driver{
				messages.DockerDriver: fakedriver.WithImages(faultyDriver{n.drivers[1], m}),
			}
		}
		n.agent, err = supervisor.StartAgent(m.system, supervisor.AgentConfig{
			Name: m.name, Resources: n.resources, Labels: n.labels, Servers: []string{"s1", "s2", "s3"},
			Journal: store{p, n.journal}, Driver: faultyDriver{n.drivers[0], m}, Drivers: others, Dialer: p,
			Stager: p.newStager(), Logger: logger, Runtime: p,
		})
	}
	if err != nil {
		m.audit.Fail(audit.ProductError, "%s does not start: %v", m.name, err)
	}
}

// crash ends the process between two steps, with no chance to clean up. Its peers see their links close only if the
// kernel survives.
func (m *machine) crash(kernelSurvives bool) {
	if m.process == nil {
		return
	}
	m.process.Dead = true
	m.process.links.Sever(kernelSurvives)
	m.process = nil
	if m.server != nil {
		m.server.leading = false
		m.election.review(m.cluster)
	}
}

// leaveIfRemoved ends an agent as its daemon does.
func (m *machine) leaveIfRemoved() {
	select {
	case <-m.node.agent.Removed():
		m.node.left = true
		m.crash(true)
	default:
	}
}

// faultyDriver loses some calls, and the answers to others.
type faultyDriver struct {
	*fakedriver.Driver
	machine *machine
}

func (d faultyDriver) attempt(call func() error) error {
	if m := d.machine; m.failingDriver == 0 || m.oneIn(2) {
		return call()
	} else if m.oneIn(2) {
		_ = call()
	}
	return errInjected
}

func (d faultyDriver) Run(ctx context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	// A bad release fails only during the fault phase, so that nothing restarts for ever.
	if !d.machine.injector.over && slices.Contains(launch.Env, "RELEASE="+badRelease) {
		launch.Argv = []string{launch.Argv[0], launch.Argv[1], launch.Argv[2] + " takes=400ms fails=1 until=0"}
	}
	if !d.machine.injector.over && slices.Contains(launch.Env, "RELEASE=late") {
		launch.Argv = []string{launch.Argv[0], launch.Argv[1], launch.Argv[2] + " takes=4s fails=1 until=0"}
	}
	return d.attempt(func() error { return d.Driver.Run(ctx, launch, report) })
}

// Exec runs a health check. Like a bad release, a check fails only during the fault phase.
func (d faultyDriver) Exec(ctx context.Context, task *messages.TaskRef, exec driver.Exec) (int, error) {
	// A driver that is frozen runs no check.
	if d.machine.failingDriver > 0 {
		d.machine.audit.Seen["checks that did not run"]++
		return 0, oneOf(d.machine.cluster, driver.ErrUnavailable, kit.ErrTimeout)
	}
	if d.machine.injector.over {
		exec.Argv = exec.Argv[:1]
	}
	code, err := d.Driver.Exec(ctx, task, exec)
	d.machine.audit.Probed(task.Id, code == 0 && err == nil)
	return code, err
}

func (d faultyDriver) Stop(ctx context.Context, task *messages.TaskRef, stop driver.Stop) error {
	return d.attempt(func() error { return d.Driver.Stop(ctx, task, stop) })
}

func (d faultyDriver) Forget(ctx context.Context, tasks []*messages.TaskRef) error {
	return d.attempt(func() error { return d.Driver.Forget(ctx, tasks) })
}

func (d faultyDriver) Prune(ctx context.Context, tasks []*messages.TaskRef) error {
	return d.attempt(func() error { return d.Driver.Prune(ctx, tasks) })
}

func (d faultyDriver) Renew(ctx context.Context, until time.Time) error {
	return d.attempt(func() error { return d.Driver.Renew(ctx, until) })
}
