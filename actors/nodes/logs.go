package nodes

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// readTimeout outlasts the time for which an agent waits for new lines.
const readTimeout = 20 * time.Second

type read struct {
	node     uint64
	reader   *actor.PID
	deadline *kit.Pending
}

func (n *nodes) readLogs(c *kit.Context, request *plumbing.ReadLogsRequest) {
	const unavailable = messages.FailureCode_FAILURE_CODE_UNAVAILABLE
	s, stream := n.byNode[request.Node], request.Request.GetStream()
	reading := request.Request.GetControl() == plumbing.LogControl_LOG_CONTROL_UNSPECIFIED
	switch {
	case s == nil:
		c.Respond(messages.Failf(unavailable, "the node is not connected"))
		return
	case !reading:
		c.Respond(&plumbing.LogReply{Stream: stream})
	case n.reads[stream] != nil:
		c.Respond(messages.Failf(messages.FailureCode_FAILURE_CODE_CONFLICT, "the stream is being read already"))
		return
	default:
		r := &read{node: s.node, reader: c.Sender()}
		r.deadline = c.After(readTimeout, func() {
			delete(n.reads, stream)
			c.Send(r.reader, messages.Failf(unavailable, "the node did not answer"))
		})
		n.reads[stream] = r
	}
	c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_LogRequest{LogRequest: request.Request}})
}

func (n *nodes) logsRead(c *kit.Context, s *session, reply *plumbing.LogReply) {
	r := n.reads[reply.GetStream()]
	if r == nil || r.node != s.node {
		return
	}
	r.deadline.Cancel()
	delete(n.reads, reply.Stream)
	if reply.Failure != nil {
		c.Send(r.reader, reply.Failure)
	} else {
		c.Send(r.reader, reply)
	}
}
