package nodes

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const treeTimeout = 3 * time.Second

// inquiry is one question to an agent, shared by all who ask before it is answered. The gateway bounds them.
type inquiry struct {
	node     string
	askers   []*actor.PID
	deadline *kit.Pending
}

func (n *nodes) askForTree(c *kit.Context, name string) {
	// No other server could do better, so neither failure is one to retry.
	const conflict = messages.FailureCode_FAILURE_CODE_CONFLICT
	node := n.registry.Snapshot().NodeNamed(name)
	s := n.byNode[node.GetId()]
	switch {
	case node == nil:
		c.Respond(messages.Failf(messages.FailureCode_FAILURE_CODE_NOT_FOUND, "there is no node %q", name))
		return
	case s == nil:
		c.Respond(messages.Failf(conflict, "node %s is not connected", name))
		return
	case s.inquiry == nil:
		s.inquiry = &inquiry{node: name, deadline: c.After(treeTimeout, func() {
			s.endInquiry(c, messages.Failf(conflict, "node %s did not answer in %v: it is stalled, or runs an older version", name, treeTimeout))
		})}
		c.Send(s.link, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Tree{Tree: &plumbing.TreeRequest{}}})
	}
	s.inquiry.askers = append(s.inquiry.askers, c.Sender())
}

func (s *session) treeCame(c *kit.Context, tree *messages.SupervisionTree) {
	if s.inquiry != nil {
		s.endInquiry(c, &messages.GetTreeResponse{Name: s.inquiry.node, Tree: tree})
	}
}

func (s *session) endInquiry(c *kit.Context, answer proto.Message) {
	s.inquiry.deadline.Cancel()
	for _, asker := range s.inquiry.askers {
		c.Send(asker, answer)
	}
	s.inquiry = nil
}
