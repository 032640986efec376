package gateway

import (
	"fmt"
	"slices"
	"strings"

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
	for id, presence := range snapshot.CountsByNode(service.Id) {
		node := snapshot.Provider(id)
		caveat := caveatOf(node.GetNode(), template.Driver())
		if !concerns(caveat, template.Limits()) || presence.Live == 0 && !service.Spec.IsJob() {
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

// concerns reports whether a caveat is about any of these limits. One that begins with "some limits" is about
// those that it goes on to name. Any other, and one that names none, is about all.
func concerns(caveat string, limits messages.Limits) bool {
	detail, partial := strings.CutPrefix(strings.ToLower(caveat), "some limits")
	if !partial {
		return caveat != ""
	}
	cpu := strings.Contains(detail, "cpu")
	memory := strings.Contains(detail, "memory") || strings.Contains(detail, "swap")
	processes := strings.Contains(detail, "pids") || strings.Contains(detail, "processes")
	if !cpu && !memory && !processes {
		return true
	}
	return cpu && limits.CPUMillis > 0 || memory && limits.MemoryBytes > 0 || processes && limits.Processes > 0
}

func caveatOf(node *plumbing.Node, driver string) string {
	for _, state := range node.GetDrivers() {
		if state.Name == driver {
			return state.Caveat
		}
	}
	return ""
}
