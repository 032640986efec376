package gateway

import (
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

func (g *gateway) getTree(c call, request *messages.GetTreeRequest) {
	switch {
	case request.Node != "" && request.Local:
		c.answer(messages.Failf(invalid, "ask for a node's tree or for this server's, not both"))
	case request.Node != "":
		g.ask(c, g.leaderActor(g.Nodes), request, c.answer)
	case !request.Local && !g.leading:
		g.ask(c, g.Uplink, request, c.answer)
	default:
		g.describeTree(c)
	}
}

// describeTree walks the supervision tree outside the actor. Calls that arrive meanwhile share the result.
func (g *gateway) describeTree(c call) {
	g.treeCalls = append(g.treeCalls, c)
	if len(g.treeCalls) > 1 {
		return
	}
	snapshot := g.Registry.Snapshot()
	compute(c, "describe the tree", func() proto.Message {
		tree := c.DescribeTree()
		nameServices(tree, snapshot)
		return &messages.GetTreeResponse{Name: g.Name, Tree: tree}
	}, func(reply proto.Message) {
		for _, waiting := range g.treeCalls {
			waiting.answer(reply)
		}
		g.treeCalls = nil
	})
}

func nameServices(tree *messages.SupervisionTree, snapshot *registry.Snapshot) {
	for _, info := range tree.Actors {
		if number, ok := strings.CutPrefix(info.Name, "reconciler-"); ok {
			id, _ := strconv.ParseUint(number, 10, 64) // No service has the ID zero.
			if service := snapshot.Service(id); service != nil {
				info.Service = service.Namespace + "/" + service.Name
			}
		}
	}
}
