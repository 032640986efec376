package gateway

import (
	"cmp"
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/explain"
)

const (
	// A page ends with the service that takes it beyond endpointsPerPage.
	endpointsPerPage = 5000
	maxPortProblems  = 5
)

func (g *gateway) listEndpoints(c call, request *messages.ListEndpointsRequest) {
	if failure := checkPosition(request.PageToken, request.Namespace, request.AllNamespaces); failure != nil {
		c.answer(failure)
		return
	}
	g.readAfter(c, request.Watch, request.Stale, func(snapshot *registry.Snapshot) {
		services, failure := namedOrAll(snapshot, request.Namespace, request.Name, request.AllNamespaces,
			request.PageToken)
		if failure != nil {
			c.answer(failure)
			return
		}
		problems := portProblems(snapshot, &messages.PublishedPort{})
		response := &messages.ListEndpointsResponse{Version: snapshot.Version(), Problems: problems}
		listed := 0
		for service := range services {
			if listed >= endpointsPerPage {
				response.NextPageToken = positionOf(service)
				break
			}
			if route := snapshot.Route(service.Id); route != nil {
				response.Services = append(response.Services, endpointsOf(snapshot, service, route))
				listed += 1 + len(route.Endpoints)
			}
		}
		c.answer(response)
	})
}

func endpointsOf(
	snapshot *registry.Snapshot, service *plumbing.Service, route *plumbing.Route,
) *messages.ServiceEndpoints {
	all := &messages.ServiceEndpoints{Namespace: route.Namespace, Name: route.Name, Published: route.Published}
	reason := explain.PortRefused(snapshot, service)
	if reason != "" {
		all.Problems = append(all.Problems, reason)
	}
	all.Problems = append(all.Problems, portProblems(snapshot, route.Published...)...)
	for _, e := range route.Endpoints {
		all.Endpoints = append(all.Endpoints, &messages.EndpointInfo{
			Task: e.Task, Slot: e.Slot, Node: snapshot.Provider(e.Node).Name, Host: e.Host, Ports: e.Ports,
		})
	}
	slices.SortStableFunc(all.Endpoints, func(a, b *messages.EndpointInfo) int { return cmp.Compare(a.Slot, b.Slot) })
	return all
}

func portProblems(snapshot *registry.Snapshot, ports ...*messages.PublishedPort) (problems []string) {
	for _, port := range ports {
		for node, reason := range snapshot.PortProblems(port.Number, port.Protocol) {
			if len(problems) == maxPortProblems {
				return append(problems, "and more: see the events")
			}
			problems = append(problems, "node "+node.Name+" "+reason)
		}
	}
	return problems
}

// addPorts reports a service's published ports. A node that cannot open one does not affect the service's
// readiness, since the other nodes serve it.
func addPorts(status *messages.ServiceStatus, snapshot *registry.Snapshot, service *registry.ServiceView) {
	if service.Removed || len(service.Published) == 0 && !service.Spec.Template.Publishes() {
		return
	}
	status.Published, status.PortProblems = service.Published, portProblems(snapshot, service.Published...)
	if len(status.PortProblems) > 0 {
		status.Reason = cmp.Or(status.Reason, status.PortProblems[0])
	}
}
