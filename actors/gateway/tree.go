package gateway

import (
	"context"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

func (g *gateway) getTree(c call, request *messages.GetTreeRequest) {
	switch {
	case request.Node != "" && request.Local:
		c.answer(messages.Failf(invalid, "ask for a node's tree or for this server's, not both"))
	case request.Node != "":
		g.relay(c, g.leaders(g.Nodes), request)
	case !request.Local && !g.leading:
		g.relay(c, g.Uplink, request)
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
	kit.Go(c.Context, "describe the tree", askTimeout, func(context.Context) (proto.Message, error) {
		tree := c.DescribeTree()
		nameServices(tree, snapshot)
		return &messages.GetTreeResponse{Name: g.Name, Tree: tree}, nil
	}, func(reply proto.Message, err error) {
		if err != nil {
			reply = messages.AsFailure(err)
		}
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
