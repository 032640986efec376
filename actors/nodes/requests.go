package nodes

import (
	"cmp"
	"strconv"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// These outlast the time for which an agent waits for new output before it answers.
	logTimeout, outputTimeout, execTimeout = 20 * time.Second, 20 * time.Second, 10 * time.Second

	treeTimeout = 3 * time.Second

	unavailable = messages.FailureCode_FAILURE_CODE_UNAVAILABLE
	conflict    = messages.FailureCode_FAILURE_CODE_CONFLICT
)

// request is a question that has been passed to an agent, and those who wait for its answer.
type request struct {
	askers   []*actor.PID
	deadline *kit.Pending
	// via is the bulk link that it went on, if any, and number is its place among that link's requests.
	via    *bulkLink
	number uint64
}

// The key of a request says whom it went to, so that no other agent can answer it.
type (
	logKey    struct{ node, stream uint64 }
	execKey   struct{ node, call uint64 }
	outputKey struct{ node, call uint64 }
	treeKey   struct{ *session }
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
	if r.via != nil {
		r.via.requests.Delete(r.number)
	}
	if failure != nil {
		response = failure
	}
	for _, asker := range r.askers {
		c.Send(asker, response)
	}
}

// sessionOf returns a node's session. If there is none, it answers the message in hand with the reason, which has
// the given code if the node has been declared unreachable.
func (n *nodes) sessionOf(c *kit.Context, id uint64, unreachable messages.FailureCode) *session {
	if s := n.byNode[id]; s != nil {
		return s
	}
	c.Respond(whyAbsent(n.registry.Snapshot(), id, unreachable))
	return nil
}

func whyAbsent(snapshot *registry.Snapshot, id uint64, unreachable messages.FailureCode) *messages.Failure {
	node := snapshot.NodeResources(id)
	name := cmp.Or(node.Provider.GetName(), strconv.FormatUint(id, 10))
	switch {
	case id == 0:
		return messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "the request names no node")
	case node.Provider.GetNode() == nil || node.Provider.GetNode().Removed:
		return messages.Failf(messages.FailureCode_FAILURE_CODE_REMOVED, "node %s was removed", name)
	case !expectsHeartbeats(node):
		return messages.Failf(unreachable, "node %s is unreachable", name)
	}
	return messages.Failf(unavailable, "node %s is not connected", name)
}

func (n *nodes) readOutput(c *kit.Context, read *messages.ReadOutputRequest) {
	s := n.sessionOf(c, read.Node, messages.FailureCode_FAILURE_CODE_NODE_UNREACHABLE)
	if s == nil {
		return
	}
	if !s.hasBulk {
		c.Respond(messages.Failf(conflict, "node %s runs an older version, which keeps no exact output: upgrade it",
			n.nameOf(s)))
		return
	}
	call := &plumbing.OutputCall{Call: c.Random(), Request: read}
	frame := &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Output{Output: call}}
	n.ask(c, s, outputKey{s.node, call.Call}, outputTimeout, frame)
}

func (n *nodes) readLogs(c *kit.Context, read *plumbing.ReadLogsRequest) {
	// Whoever follows logs, of any release, goes on trying a node that is unavailable.
	s, key := n.sessionOf(c, read.Node, unavailable), logKey{read.Node, read.Request.GetStream()}
	frame := &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_LogRequest{LogRequest: read.Request}}
	switch {
	case s == nil:
	case read.Request.GetControl() != plumbing.LogControl_LOG_CONTROL_UNSPECIFIED:
		c.Respond(&plumbing.LogReply{Stream: key.stream})
		n.sendBulk(c, s, frame)
	case n.requests[key] != nil:
		c.Respond(messages.Failf(conflict, "the stream is being read already"))
	default:
		n.ask(c, s, key, logTimeout, frame)
	}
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
	frame := &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Exec{Exec: call}}
	n.ask(c, s, execKey{s.node, call.Call}, execTimeout, frame)
}

// receiveAnswer takes a frame that may come on either of an agent's links. It ignores all but answers.
func (n *nodes) receiveAnswer(c *kit.Context, s *session, frame *plumbing.AgentFrame) {
	switch kind := frame.Kind.(type) {
	case *plumbing.AgentFrame_LogReply:
		n.answer(c, logKey{s.node, kind.LogReply.GetStream()}, kind.LogReply, kind.LogReply.GetFailure())
	case *plumbing.AgentFrame_Exec:
		if answer := kind.Exec; answer.GetResponse() != nil || answer.GetFailure() != nil {
			n.answer(c, execKey{s.node, answer.Call}, answer.Response, answer.Failure)
		}
	case *plumbing.AgentFrame_Output:
		answer := kind.Output
		if failure := answer.GetFailure(); failure != nil {
			named := messages.Failf(failure.Code, "node %s: %s", n.nameOf(s), failure.Message)
			n.answer(c, outputKey{s.node, answer.Call}, nil, named)
		} else if answer.GetResponse() != nil {
			n.answer(c, outputKey{s.node, answer.Call}, answer.Response, nil)
		}
	}
}

func (n *nodes) nameOf(s *session) string { return n.registry.Snapshot().Provider(s.node).GetName() }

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
