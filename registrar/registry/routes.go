package registry

import (
	"cmp"
	"iter"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// These bound what an agent can have stored about its forwarder.
const (
	maxPortProblems   = 64
	maxForwardingSize = 128 << 10
)

func socketKey(number uint32, protocol messages.Protocol) uint64 {
	return uint64(protocol)<<32 | uint64(number)
}

// Publisher returns the service that holds a published port.
func (s *Snapshot) Publisher(number uint32, protocol messages.Protocol) *plumbing.Service {
	return s.Service(publishedPorts.Get(s.db, key{a: socketKey(number, protocol)}))
}

// PortProblems visits the nodes that cannot open a published port, with the reasons. Number and protocol
// are zero for the sockets that serve every service.
func (s *Snapshot) PortProblems(number uint32, protocol messages.Protocol) iter.Seq2[*plumbing.Provider, string] {
	return func(yield func(*plumbing.Provider, string) bool) {
		for at, problem := range portProblems.GroupRows(s.db, key{a: socketKey(number, protocol)}) {
			node := s.NodeResources(at.b)
			if node.Reachable && !yield(node.Provider, problem.Reason) {
				return
			}
		}
	}
}

// IsEndpoint reports whether a task is an endpoint, if its service has a route.
func (s *Snapshot) IsEndpoint(task *messages.Task) bool {
	if task == nil || len(task.Ports) == 0 || !task.Serving() {
		return false
	}
	resources := s.NodeResources(task.Node)
	return resources.Reachable && !slices.Contains(resources.Provider.GetNode().GetForwarding().GetLeaving(), task.Id)
}

// Route returns how a service is found, or nil if it has no ports or no name.
func (s *Snapshot) Route(id uint64) *plumbing.Route {
	service := s.Service(id)
	if service == nil || service.Removed || !s.Spec(service).Routed() {
		return nil
	}
	route := &plumbing.Route{
		Service: id, Namespace: service.Namespace, Name: service.Name, Published: service.Published,
	}
	for task := range s.Tasks(id, 0) {
		if s.IsEndpoint(task) {
			node := s.Provider(task.Node).GetNode()
			route.Endpoints = append(route.Endpoints, &plumbing.Endpoint{
				Task: task.Id, Slot: task.Slot, Node: task.Node, Ports: namesAndNumbers(task.Ports),
				Host: cmp.Or(node.Forwarding.GetHost(), node.Address), RelayPort: node.Forwarding.GetRelayPort(),
			})
		}
	}
	slices.SortFunc(route.Endpoints, func(a, b *plumbing.Endpoint) int { return cmp.Compare(a.Task, b.Task) })
	return route
}

// namesAndNumbers drops the other fields, which a static port has from its template.
func namesAndNumbers(ports []*messages.Port) []*messages.Port {
	if !slices.ContainsFunc(ports, func(p *messages.Port) bool { return p.Target != 0 || len(p.Publications) > 0 }) {
		return ports
	}
	stripped := make([]*messages.Port, len(ports))
	for i, port := range ports {
		stripped[i] = &messages.Port{Name: port.Name, Number: port.Number}
	}
	return stripped
}

// RemovedNodes returns the IDs that have been issued and do not belong to a node now.
func (s *Snapshot) RemovedNodes() *plumbing.RemovedNodes {
	removedIDs := &plumbing.RemovedNodes{}
	next := uint64(1)
	for provider := range providerTable.Values(s.db) {
		if node := provider.GetNode(); node != nil && !node.Removed {
			if provider.Id > next {
				removedIDs.Bounds = append(removedIDs.Bounds, next, provider.Id-1)
			}
			next = provider.Id + 1
		}
	}
	if last := s.Meta().GetLastProvider(); last >= next {
		removedIDs.Bounds = append(removedIDs.Bounds, next, last)
	}
	return removedIDs
}

func (w *Writer) publish(grant *plumbing.Publish) *messages.Failure {
	service := w.live.Service(grant.GetService())
	if service == nil || service.Removed || service.Generation != grant.Generation {
		return messages.Failf(stale, "service %d has changed since its ports were chosen", grant.GetService())
	}
	seen := make(map[uint64]bool)
	for _, port := range grant.Ports {
		socket := socketKey(port.GetNumber(), port.GetProtocol())
		if port.GetNumber() == 0 || seen[socket] {
			return messages.Failf(invalid, "a published port has no number, or is listed twice")
		}
		seen[socket] = true
		switch holder := w.live.Publisher(port.Number, port.Protocol); {
		case holder == nil:
			w.eventOf(service, "port.published", "%s leads to its port %s, with %s scope", port.Text(), port.Name,
				port.Scope())
		case holder.Id != service.Id:
			return messages.Failf(conflict, "port %s is published by %s", port.Text(), holder.Name)
		}
	}
	next := proto.CloneOf(service)
	next.Published = grant.Ports
	if !proto.Equal(service, next) {
		serviceTable.Put(w.tx, next)
	}
	return nil
}

func (w *Writer) setForwarding(request *plumbing.SetForwarding) *messages.Failure {
	old := w.live.Provider(request.GetNode())
	if old.GetNode() == nil {
		return nil
	}
	var forwarding *plumbing.Forwarding
	if proto.Size(request.Forwarding) > 0 {
		forwarding = proto.CloneOf(request.Forwarding)
		forwarding.Problems = forwarding.Problems[:min(len(forwarding.Problems), maxPortProblems)]
	}
	if proto.Size(forwarding) > maxForwardingSize {
		return messages.Failf(invalid, "the report on the node's forwarder is too large")
	}
	w.updateNode(old, func(n *plumbing.Node) { n.Forwarding = forwarding })
	known := old.GetNode().Forwarding.GetProblems()
	for _, problem := range forwarding.GetProblems() {
		if slices.ContainsFunc(known, func(p *plumbing.PortProblem) bool { return proto.Equal(p, problem) }) {
			continue
		}
		namespace, subject := "", old.Name
		if service := w.live.Publisher(problem.Number, problem.Protocol); service != nil {
			namespace, subject = service.Namespace, service.Name
		}
		w.event("port.unbound", namespace, subject, "node %s %s", old.Name, problem.Reason)
	}
	return nil
}
