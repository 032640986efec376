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
	return s.Service(s.published.get(key{a: socketKey(number, protocol)}))
}

// PortProblems visits the nodes that cannot open a published port, with the reasons. Number and protocol
// are zero for the sockets that serve every service.
func (s *Snapshot) PortProblems(number uint32, protocol messages.Protocol) iter.Seq2[*plumbing.Provider, string] {
	return func(yield func(*plumbing.Provider, string) bool) {
		socket := socketKey(number, protocol)
		for at, problem := range s.unbound.from(key{a: socket}) {
			if room := s.NodeResources(at.b); at.a != socket || room.Reachable && !yield(room.Provider, problem.Reason) {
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
	room := s.NodeResources(task.Node)
	return room.Reachable && !slices.Contains(room.Provider.GetNode().GetForwarding().GetLeaving(), task.Id)
}

// Route returns how a service is found, or nil if it has no ports or no name.
func (s *Snapshot) Route(id uint64) *plumbing.Route {
	service := s.Service(id)
	if service == nil || service.Removed || !s.Spec(service).Routed() {
		return nil
	}
	route := &plumbing.Route{Service: id, Namespace: service.Namespace, Name: service.Name, Published: service.Published}
	for task := range s.Tasks(id, 0) {
		if s.IsEndpoint(task) {
			node := s.Provider(task.Node).GetNode()
			route.Endpoints = append(route.Endpoints, &plumbing.Endpoint{
				Task: task.Id, Slot: task.Slot, Node: task.Node, Ports: bare(task.Ports),
				Host: cmp.Or(node.Forwarding.GetHost(), node.Address), RelayPort: node.Forwarding.GetRelayPort(),
			})
		}
	}
	slices.SortFunc(route.Endpoints, func(a, b *plumbing.Endpoint) int { return cmp.Compare(a.Task, b.Task) })
	return route
}

// bare leaves out what a static port has kept of its template.
func bare(ports []*messages.Port) []*messages.Port {
	if !slices.ContainsFunc(ports, func(p *messages.Port) bool { return p.Target != 0 || len(p.Publications) > 0 }) {
		return ports
	}
	stripped := make([]*messages.Port, len(ports))
	for i, port := range ports {
		stripped[i] = &messages.Port{Name: port.Name, Number: port.Number}
	}
	return stripped
}

// RemovedNodes returns the IDs that have been issued and are no node's.
func (s *Snapshot) RemovedNodes() *plumbing.RemovedNodes {
	strangers, next := &plumbing.RemovedNodes{}, uint64(1)
	for provider := range s.providers.values() {
		if node := provider.GetNode(); node != nil && !node.Removed {
			if provider.Id > next {
				strangers.Bounds = append(strangers.Bounds, next, provider.Id-1)
			}
			next = provider.Id + 1
		}
	}
	if last := s.Meta().GetLastProvider(); last >= next {
		strangers.Bounds = append(strangers.Bounds, next, last)
	}
	return strangers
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
			w.event("port.published", service.Namespace, service.Name, "%s leads to its port %s, with %s scope", port.Text(), port.Name, port.Scope())
		case holder.Id != service.Id:
			return messages.Failf(conflict, "port %s is published by %s", port.Text(), holder.Name)
		}
	}
	next := proto.CloneOf(service)
	next.Published = grant.Ports
	if !proto.Equal(service, next) {
		w.services.put(next)
	}
	return nil
}

func (w *Writer) setForwarding(news *plumbing.SetForwarding) *messages.Failure {
	old, forwarding := w.live.Provider(news.GetNode()), proto.CloneOf(news.GetForwarding())
	switch size := proto.Size(forwarding); {
	case old.GetNode() == nil:
		return nil
	case size == 0:
		forwarding = nil
	default:
		forwarding.Problems = forwarding.Problems[:min(len(forwarding.Problems), maxPortProblems)]
		if proto.Size(forwarding) > maxForwardingSize {
			return messages.Failf(invalid, "the report on the node's forwarder is too large")
		}
	}
	next := proto.CloneOf(old)
	next.GetNode().Forwarding = forwarding
	if proto.Equal(old, next) {
		return nil
	}
	w.providers.put(next)
	for _, problem := range forwarding.GetProblems() {
		if slices.ContainsFunc(old.GetNode().Forwarding.GetProblems(), func(p *plumbing.PortProblem) bool { return proto.Equal(p, problem) }) {
			continue
		}
		namespace, name := "", old.Name
		if service := w.live.Publisher(problem.Number, problem.Protocol); service != nil {
			namespace, name = service.Namespace, service.Name
		}
		w.event("port.unbound", namespace, name, "node %s %s", old.Name, problem.Reason)
	}
	return nil
}

// derivePublished frees a service's ports as soon as it is removed, with its name.
func (s *Snapshot) derivePublished(old, next *plumbing.Service) {
	for _, port := range old.GetPublished() {
		s.published.unset(key{a: socketKey(port.Number, port.Protocol)}, old.Id)
	}
	if !next.GetRemoved() {
		for _, port := range next.GetPublished() {
			s.published.set(key{a: socketKey(port.Number, port.Protocol)}, next.Id)
		}
	}
}

func (s *Snapshot) deriveUnbound(old, next *plumbing.Provider) {
	for i, problem := range old.GetNode().GetForwarding().GetProblems() {
		s.unbound.set(key{socketKey(problem.Number, problem.Protocol), old.Id, uint64(i)}, nil)
	}
	for i, problem := range next.GetNode().GetForwarding().GetProblems() {
		s.unbound.set(key{socketKey(problem.Number, problem.Protocol), next.Id, uint64(i)}, problem)
	}
}
