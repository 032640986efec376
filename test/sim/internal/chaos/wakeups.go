package chaos

import (
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/audit"
)

// These scenarios look for lost wake-ups. During the fault phase the next change would hide one, so they run in an
// empty cluster, where no other change comes.

func (c *cluster) declare(what string, spec *messages.ServiceSpec) {
	c.await(what, &messages.ApplyRequest{
		RequestId: c.requestID(), Services: []*messages.ServiceDeclaration{{Spec: spec}},
	})
}

// checkPortHandover has two jobs ask for one port under a slow leader. The second asks at about the time that the first
// gives the port up.
func (c *cluster) checkPortHandover() {
	defer raise(&c.election.leader.slow)()
	for _, name := range []string{"first", "second"} {
		spec := newSpec(name, messages.Mode_MODE_JOB)
		spec.Template.Shell, spec.Template.Ports = "takes=50ms", []*messages.Port{{Name: "http", Number: 80}}
		spec.Placement.Node = nodeName(0)
		c.declare("contend for a port", spec)
		c.pass(c.upTo(200 * time.Millisecond))
	}
	c.settle(0)
}

// checkReturn has a job wait for a node that comes back with tasks that have been replaced, and are slow to stop.
func (c *cluster) checkReturn() {
	spec := newSpec("straggler", messages.Mode_MODE_REPLICATED)
	spec.Count, spec.Template.Shell = proto.Uint32(maxNodes), "lingers=6s"
	c.declare("run on every node", spec)
	c.settle(0)
	m := anyNode(c)
	c.note("%s is cut off", m.name)
	mend := both(m.partition(true, true), c.audit.Troubled(m.name))
	c.pass(2 * nodeTimeout)
	job := newSpec("newcomer", messages.Mode_MODE_JOB)
	job.Template.Shell, job.Placement.Node = "takes=10ms", m.name
	c.declare("wait for a node to return", job)
	mend()
	c.settle(0)
}

// checkLeaseExpiry cuts a node off until its leased tasks, which are slow to stop, have been replaced. Few fault phases
// last that long.
func (c *cluster) checkLeaseExpiry() {
	spec := newSpec("tenant", messages.Mode_MODE_REPLICATED)
	spec.Count, spec.Template.Shell, spec.Template.Leased = proto.Uint32(maxNodes), "lingers=6s", true
	c.declare("hold leases", spec)
	c.settle(0)
	m := anyNode(c)
	c.note("%s is cut off", m.name)
	mend := both(m.partition(true, true), c.audit.Troubled(m.name))
	c.pass(nodeTimeout + c.upTo(nodeTimeout))
	mend()
	c.settle(0)
}

// checkWakeUp has a job wait for one thing, and then supplies that thing while nothing else happens.
func (c *cluster) checkWakeUp() {
	spec := newSpec("patient", messages.Mode_MODE_JOB)
	spec.Template.Shell = "takes=10ms"
	relieve := oneOf(c, c.lackNode, c.lackLabel, c.lackOpenNode, c.lackSecret)(spec)
	c.declare("wait in an idle cluster", spec)
	c.pass(c.upTo(oneOf(c, 10*time.Millisecond, 500*time.Millisecond)))
	relieve()
	c.settle(0)
}

func (c *cluster) lackNode(spec *messages.ServiceSpec) (relieve func()) {
	spec.Placement.Node = nodeName(c.workload.nodesAsked)
	return func() {
		c.addNode()
		if !c.until(2*replyTime, func() bool { return c.inHand == 0 }) {
			c.audit.Fail(audit.Convergence, "a healthy cluster did not admit a node")
		}
	}
}

func (c *cluster) changeFirstNode(request *messages.ChangeNodeRequest) {
	request.RequestId, request.Name = c.requestID(), nodeName(0)
	c.await("change a node in an idle cluster", request)
}

func (c *cluster) lackLabel(spec *messages.ServiceSpec) (relieve func()) {
	spec.Placement.Constraints = []*messages.Constraint{{Key: "labels.zone", Values: []string{"north"}}}
	return func() {
		c.changeFirstNode(&messages.ChangeNodeRequest{
			Verb: messages.NodeVerb_NODE_VERB_LABEL, SetLabels: map[string]string{"zone": "north"},
		})
	}
}

func (c *cluster) lackOpenNode(spec *messages.ServiceSpec) (relieve func()) {
	spec.Placement.Node = nodeName(0)
	c.changeFirstNode(&messages.ChangeNodeRequest{
		Verb: messages.NodeVerb_NODE_VERB_DRAIN, Deadline: durationpb.New(time.Minute),
	})
	return func() { c.changeFirstNode(&messages.ChangeNodeRequest{Verb: messages.NodeVerb_NODE_VERB_RESUME}) }
}

func (c *cluster) lackSecret(spec *messages.ServiceSpec) (relieve func()) {
	const name = "late"
	spec.Template.SecretEnv = map[string]string{audit.SecretVariable: name}
	return func() {
		c.await("set a secret in an idle cluster", &messages.SetSecretRequest{
			RequestId: c.requestID(), Name: name, Value: audit.SecretValue(name, "1"),
		})
	}
}
