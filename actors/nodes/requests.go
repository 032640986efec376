package nodes

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// These two outlast the time for which an agent waits for new output before it answers.
	logTimeout, execTimeout = 20 * time.Second, 10 * time.Second
	treeTimeout             = 3 * time.Second

	unavailable = messages.FailureCode_FAILURE_CODE_UNAVAILABLE
	conflict    = messages.FailureCode_FAILURE_CODE_CONFLICT
)

// request is a question that has been passed to an agent, and those who wait for its answer.
type request struct {
	askers   []*actor.PID
	deadline *kit.Pending
}

// The key of a request says whom it went to, so that no other agent can answer it.
type (
	logKey  struct{ node, stream uint64 }
	execKey struct{ node, call uint64 }
	treeKey struct{ *session }
)

// await has the sender of the message in hand wait for an answer. It gets the failure if none comes in time.
func (n *nodes) await(c *kit.Context, key any, timeout time.Duration, failure *messages.Failure) {
	if n.requests[key] == nil {
		n.requests[key] = &request{deadline: c.After(timeout, func() { n.answer(c, key, nil, failure) })}
	}
	n.requests[key].askers = append(n.requests[key].askers, c.Sender())
}

// answer ends a request with the failure, or if there is none, with the response.
func (n *nodes) answer(c *kit.Context, key any, response proto.Message, failure *messages.Failure) {
	r := n.requests[key]
	if r == nil {
		return
	}
	delete(n.requests, key)
	r.deadline.Cancel()
	if failure != nil {
		response = failure
	}
	for _, asker := range r.askers {
		c.Send(asker, response)
	}
}

func (n *nodes) readLogs(c *kit.Context, read *plumbing.ReadLogsRequest) {
	s, key := n.byNode[read.Node], logKey{read.Node, read.Request.GetStream()}
	switch {
	case s == nil:
		c.Respond(messages.Failf(unavailable, "the node is not connected"))
		return
	case read.Request.GetControl() != plumbing.LogControl_LOG_CONTROL_UNSPECIFIED:
		c.Respond(&plumbing.LogReply{Stream: key.stream})
	case n.requests[key] != nil:
		c.Respond(messages.Failf(conflict, "the stream is being read already"))
		return
	default:
		n.await(c, key, logTimeout, messages.Failf(unavailable, "the node did not answer"))
	}
	c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_LogRequest{LogRequest: read.Request}})
}

func (n *nodes) stepExec(c *kit.Context, call *plumbing.ExecCall) {
	s := n.byNode[call.Step.GetNode()]
	if s == nil {
		c.Respond(messages.Failf(unavailable, "the task's node is not connected"))
		return
	}
	// The number is random, so that no answer to an earlier leader can be taken for this one's.
	call = proto.CloneOf(call)
	call.Call = c.Random()
	n.await(c, execKey{s.node, call.Call}, execTimeout, messages.Failf(unavailable, "the task's node did not answer"))
	c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Exec{Exec: call}})
}

func (n *nodes) answerExec(c *kit.Context, s *session, answer *plumbing.ExecAnswer) {
	if answer.GetResponse() != nil || answer.GetFailure() != nil {
		n.answer(c, execKey{s.node, answer.Call}, answer.Response, answer.Failure)
	}
}

// getTree asks an agent once for all who want its tree before it answers. The gateway bounds their number. No other
// server could do better, so no failure here is one to retry.
func (n *nodes) getTree(c *kit.Context, name string) {
	node := n.registry.Snapshot().NodeNamed(name)
	s := n.byNode[node.GetId()]
	switch {
	case node == nil:
		c.Respond(messages.Failf(messages.FailureCode_FAILURE_CODE_NOT_FOUND, "there is no node %q", name))
	case s == nil:
		c.Respond(messages.Failf(conflict, "node %s is not connected", name))
	default:
		if n.requests[treeKey{s}] == nil {
			c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Tree{Tree: &plumbing.TreeRequest{}}})
		}
		const silent = "node %s did not answer in %v: it is stalled, or runs an older version"
		n.await(c, treeKey{s}, treeTimeout, messages.Failf(conflict, silent, name, treeTimeout))
	}
}
