package messages

import (
	"cmp"
	"fmt"
	"slices"
	"time"
)

// These bound the numbers for publications that ask for any.
const (
	FirstAutomaticPort = 30000
	LastAutomaticPort  = 32767
)

const defaultDrain = 5 * time.Second

// Text returns "tcp" or "udp".
func (p Protocol) Text() string {
	if p == Protocol_PROTOCOL_UDP {
		return "udp"
	}
	return "tcp"
}

// Text is the port as in "8080/tcp".
func (p *PublishedPort) Text() string { return fmt.Sprintf("%d/%s", p.Number, p.Protocol.Text()) }

// Scope returns "public" or "cluster".
func (p *PublishedPort) Scope() string {
	if p.Public {
		return "public"
	}
	return "cluster"
}

// hasClusterScope reports whether the port has a publication that must not be reached from outside.
func (p *Port) hasClusterScope() bool {
	return slices.ContainsFunc(p.GetPublications(), func(p *Publication) bool { return !p.Public })
}

// Publishes reports whether any port has a publication.
func (t *TaskTemplate) Publishes() bool {
	return slices.ContainsFunc(t.GetPorts(), func(p *Port) bool { return len(p.Publications) > 0 })
}

// Routed reports whether nodes are told of its tasks: those of a service that has ports, and of a job
// that publishes one.
func (s *ServiceSpec) Routed() bool {
	return len(s.GetTemplate().GetPorts()) > 0 && (!s.IsJob() || s.Template.Publishes())
}

// SamePorts reports whether a task that was started with one template's ports has the other's.
// Publications belong to the service, except that they decide where a container's port is bound.
func (t *TaskTemplate) SamePorts(other *TaskTemplate) bool {
	return slices.EqualFunc(t.GetPorts(), other.GetPorts(), func(a, b *Port) bool {
		return a.Name == b.Name && a.Number == b.Number && a.Target == b.Target &&
			(t.Container == nil || a.hasClusterScope() == b.hasClusterScope())
	})
}

// DrainTime is how long forwarded connections get to finish before a task is signalled.
func (p *StopPolicy) DrainTime() time.Duration {
	switch {
	case p.GetDrain() != nil:
		return p.Drain.AsDuration()
	case p.GetGrace() != nil:
		return min(defaultDrain, p.Grace.AsDuration())
	}
	return defaultDrain
}

func (p *Port) fillDefaults() {
	for _, publication := range p.Publications {
		publication.Protocol = cmp.Or(publication.Protocol, Protocol_PROTOCOL_TCP)
	}
	slices.SortStableFunc(p.Publications, func(a, b *Publication) int {
		return cmp.Or(cmp.Compare(a.Number, b.Number), cmp.Compare(a.Protocol, b.Protocol))
	})
}

// PortNamed returns the number of the port with that name, or zero.
func PortNamed(ports []*Port, name string) uint32 {
	for _, port := range ports {
		if port.Name == name {
			return port.Number
		}
	}
	return 0
}

// SharedPort returns a static port that both templates ask for, or zero.
func (t *TaskTemplate) SharedPort(other *TaskTemplate) uint32 {
	for _, port := range t.GetPorts() {
		sameNumber := func(p *Port) bool { return p.GetNumber() == port.GetNumber() }
		if port.GetNumber() != 0 && slices.ContainsFunc(other.GetPorts(), sameNumber) {
			return port.Number
		}
	}
	return 0
}
