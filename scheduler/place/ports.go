package place

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// AutomaticPorts is how many numbers there are for published ports that ask for any.
const AutomaticPorts = messages.LastAutomaticPort - messages.FirstAutomaticPort + 1

// PublishPorts returns the change that brings a service's published ports closer to its spec, or nil. If it cannot
// have them all, it also returns the first that is refused: another service has that number, or the port asks for
// any number and none is left.
//
// New ports are granted together or not at all. Meanwhile the service keeps those that it still asks
// for and gives up the rest, so that two services can swap theirs.
func PublishPorts(s *registry.Snapshot, service *plumbing.Service) (*plumbing.Publish, *messages.PublishedPort) {
	spec := s.Spec(service)
	if service == nil || service.Removed || len(service.Published) == 0 && !spec.GetTemplate().Publishes() {
		return nil, nil
	}
	var ports []*messages.PublishedPort
	for _, port := range spec.Template.Ports {
		for _, p := range port.Publications {
			ports = append(ports, &messages.PublishedPort{
				Name: port.Name, Number: p.Number, Protocol: p.Protocol, Public: p.Public, Automatic: p.Number == 0,
			})
		}
	}
	keepAutomatic(ports, service.Published)
	refused := assignNumbers(s, service.Id, ports)
	if refused != nil {
		ports = slices.DeleteFunc(ports, func(p *messages.PublishedPort) bool {
			return !hasPort(service.Published, p.Number, p.Protocol)
		})
	}
	equal := func(a, b *messages.PublishedPort) bool { return proto.Equal(a, b) }
	if slices.EqualFunc(ports, service.Published, equal) {
		return nil, refused
	}
	return &plumbing.Publish{Service: service.Id, Generation: service.Generation, Ports: ports}, refused
}

// keepAutomatic gives each port that asks for any number the one that it was given before.
func keepAutomatic(ports, held []*messages.PublishedPort) {
	for _, had := range held {
		at := slices.IndexFunc(ports, func(p *messages.PublishedPort) bool {
			return p.Number == 0 && p.Name == had.Name && p.Protocol == had.Protocol
		})
		if at >= 0 && had.Automatic && !hasPort(ports, had.Number, had.Protocol) {
			ports[at].Number = had.Number
		}
	}
}

// assignNumbers gives a number to each port that has none, and returns the first port that cannot be published.
// The search starts from a number of the service's own, so that a port that was just given up, and that clients
// may still be calling, is unlikely to be the next one granted.
func assignNumbers(s *registry.Snapshot, service uint64, ports []*messages.PublishedPort) *messages.PublishedPort {
	const stride = 1237
	for _, port := range ports {
		if holder := s.Publisher(port.Number, port.Protocol); holder != nil && holder.Id != service {
			return port
		}
	}
	for _, port := range ports {
		for i := uint64(0); port.Number == 0; i++ {
			if i == AutomaticPorts {
				return port
			}
			number := uint32(messages.FirstAutomaticPort + (service%AutomaticPorts*stride+i)%AutomaticPorts)
			if s.Publisher(number, port.Protocol) == nil && !hasPort(ports, number, port.Protocol) {
				port.Number = number
			}
		}
	}
	return nil
}

func hasPort(ports []*messages.PublishedPort, number uint32, protocol messages.Protocol) bool {
	return slices.ContainsFunc(ports, func(p *messages.PublishedPort) bool {
		return p.Number == number && p.Protocol == protocol
	})
}
