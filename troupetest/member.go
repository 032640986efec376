package troupetest

import (
	"context"
	"fmt"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/memory"
)

const drain = messages.NodeVerb_NODE_VERB_DRAIN

// Member is a machine of a cluster, which outlives the processes that run on it. It is a troupe.Node. While it is
// down, the calls through it fail.
type Member struct {
	cluster *Cluster
	name    string
	kinds   []hosted.Kind
	// node is zero until it has been admitted.
	node    uint64
	journal *memory.Store
	// process is nil while it is down.
	process *process
	frozen  bool
}

// Name returns the name of its node, such as member-0.
func (m *Member) Name() string { return m.name }

// Crash ends its process at once, as kill -9 does. Its disk survives.
func (m *Member) Crash() { m.crash(true) }

// crash lets the peers see their connections close only if the kernel survives.
func (m *Member) crash(kernelSurvives bool) {
	if m.process == nil {
		return
	}
	m.cluster.Logf("%s crashes", m.name)
	m.process.Dead = true
	m.process.sockets.Sever(kernelSurvives)
	m.process, m.frozen = nil, false
	m.cluster.changed()
}

// Restart starts a new process. If one runs, that crashes first.
func (m *Member) Restart() { m.RestartWith(m.kinds) }

// RestartWith is Restart with other kinds from now on, as for a new release of the program.
func (m *Member) RestartWith(kinds []hosted.Kind) {
	m.Crash()
	m.cluster.Logf("%s starts", m.name)
	m.kinds = kinds
	m.startProcess()
	m.process.startAgent()
	m.cluster.changed()
}

// Freeze stops its process until Thaw, as SIGSTOP does.
func (m *Member) Freeze() {
	if m.running() {
		m.cluster.Logf("%s freezes", m.name)
		m.frozen = true
		m.cluster.changed()
	}
}

// Thaw lets a frozen process go on.
func (m *Member) Thaw() {
	if m.frozen {
		m.cluster.Logf("%s thaws", m.name)
		m.frozen = false
		m.process.Thaw()
		m.cluster.changed()
	}
}

// Drain moves its tasks to other members, jobs too, and returns once it has none. It takes none until Resume.
func (m *Member) Drain(ctx context.Context) error {
	if err := m.change(ctx, drain); err != nil {
		return err
	}
	c := m.cluster
	deadline, _ := c.deadlineOf(ctx)
	c.Until(deadline.Sub(c.Now()), func() bool { return m.isEmpty() || ctx.Err() != nil })
	if !m.isEmpty() {
		return fmt.Errorf("%s still has tasks: %w", m.name, whyEnded(ctx))
	}
	return nil
}

// Resume lets a drained member take tasks again.
func (m *Member) Resume(ctx context.Context) error {
	return m.change(ctx, messages.NodeVerb_NODE_VERB_RESUME)
}

// change is an operator's request, which goes to any server.
func (m *Member) change(ctx context.Context, verb messages.NodeVerb) error {
	c := m.cluster
	c.Logf("%s: %v", m.name, verb)
	c.requests++
	request := &messages.ChangeNodeRequest{RequestId: fmt.Sprint("troupetest-", c.requests), Name: m.name, Verb: verb}
	if verb == drain {
		request.Deadline = durationpb.New(0)
	}
	_, err := c.call(ctx, nil, request)
	return err
}

func (m *Member) running() bool { return m.process != nil && !m.frozen }

func (m *Member) isEmpty() bool {
	snapshot := m.cluster.snapshot()
	return snapshot != nil && snapshot.NodeResources(m.node).Tasks == 0
}

func (m *Member) hasJoined() bool { return m.process.agent.NodeID() != 0 }
