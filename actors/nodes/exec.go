package nodes

import (
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// stepTimeout outlasts the time for which an agent holds a step of an exec.
const stepTimeout = 10 * time.Second

func (n *nodes) stepExec(c *kit.Context, request *plumbing.ExecCall) {
	const unavailable = messages.FailureCode_FAILURE_CODE_UNAVAILABLE
	s := n.byNode[request.Step.GetNode()]
	if s == nil {
		c.Respond(messages.Failf(unavailable, "the task's node is not connected"))
		return
	}
	// The number is random, so that no answer to an earlier leader can be taken for this one's.
	call, step := proto.CloneOf(request), &read{node: s.node, reader: c.Sender()}
	call.Call = c.Random()
	step.deadline = c.After(stepTimeout, func() {
		delete(n.steps, call.Call)
		c.Send(step.reader, messages.Failf(unavailable, "the task's node did not answer"))
	})
	if n.steps == nil {
		n.steps = make(map[uint64]*read)
	}
	n.steps[call.Call] = step
	c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Exec{Exec: call}})
}

func (n *nodes) execStepped(c *kit.Context, s *session, answer *plumbing.ExecAnswer) {
	step := n.steps[answer.GetCall()]
	if step == nil || step.node != s.node || answer.Failure == nil && answer.Response == nil {
		return
	}
	step.deadline.Cancel()
	delete(n.steps, answer.Call)
	if answer.Failure != nil {
		c.Send(step.reader, answer.Failure)
	} else {
		c.Send(step.reader, answer.Response)
	}
}
