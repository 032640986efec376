package gateway

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// maxLimitProblems bounds the different reasons that one status gives.
const maxLimitProblems = 3

// limitProblems says which of a service's nodes cannot enforce its limits. Nodes with the same reason share a line.
// A job's ended tasks count too, since a short one is over before anybody looks.
func limitProblems(snapshot *registry.Snapshot, service *registry.ServiceView) []string {
	template := service.Spec.GetTemplate()
	if template.Limits() == (messages.Limits{}) {
		return nil
	}
	type group struct {
		caveat, firstNode string
		others            int
	}
	var groups []group
	for id, counts := range snapshot.CountsByNode(service.Id) {
		node := snapshot.Provider(id)
		caveat := caveatOf(node.GetNode(), template.Driver())
		affected := plumbing.UnenforcedLimitsOf(caveat).Affects(template.Limits())
		if !affected || counts.Live == 0 && !service.Spec.IsJob() {
			continue
		}
		at := slices.IndexFunc(groups, func(g group) bool { return g.caveat == caveat })
		if at >= 0 {
			groups[at].others++
		} else if len(groups) < maxLimitProblems {
			groups = append(groups, group{caveat: caveat, firstNode: node.Name})
		}
	}
	var problems []string
	for _, g := range groups {
		where := g.firstNode
		if g.others > 0 {
			where += " and " + units.Count(g.others, "other node")
		}
		problems = append(problems, fmt.Sprintf("on %s, %s", where, g.caveat))
	}
	return problems
}

func caveatOf(node *plumbing.Node, driver string) string {
	for _, state := range node.GetDrivers() {
		if state.Name == driver {
			return state.Caveat
		}
	}
	return ""
}
