package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const automaticPorts = messages.LastAutomaticPort - messages.FirstAutomaticPort + 1

// Publish returns the change that brings a service's published ports closer to its spec, or nil, and
// why it cannot have them all, if it cannot.
//
// New ports are granted together or not at all. Meanwhile the service keeps those that it still asks
// for and gives up the rest, so that two services can swap theirs.
func Publish(snapshot *registry.Snapshot, service *plumbing.Service) (change *plumbing.Publish, obstacle string) {
	spec := snapshot.Spec(service)
	if service == nil || service.Removed || len(service.Published) == 0 && !spec.GetTemplate().Publishes() {
		return nil, ""
	}
	var ports []*messages.PublishedPort
	for _, port := range spec.Template.Ports {
		for _, p := range port.Publications {
			ports = append(ports, &messages.PublishedPort{Name: port.Name, Number: p.Number, Protocol: p.Protocol, Public: p.Public, Automatic: p.Number == 0})
		}
	}
	keepAutomatic(ports, service.Published)
	for _, port := range ports {
		if holder := snapshot.Publisher(port.Number, port.Protocol); holder != nil && holder.Id != service.Id {
			obstacle = fmt.Sprintf("port %s is published by %s", port.Text(), nameFrom(service, holder))
			break
		}
	}
	for _, port := range ports {
		if obstacle == "" && port.Number == 0 {
			obstacle = chooseNumber(snapshot, service, port, ports)
		}
	}
	if obstacle != "" {
		ports = slices.DeleteFunc(ports, func(p *messages.PublishedPort) bool { return !hasSocket(service.Published, p.Number, p.Protocol) })
	}
	if !slices.EqualFunc(ports, service.Published, func(a, b *messages.PublishedPort) bool { return proto.Equal(a, b) }) {
		change = &plumbing.Publish{Service: service.Id, Generation: service.Generation, Ports: ports}
	}
	return change, obstacle
}

// keepAutomatic gives each port that asks for any number the one that it was given before.
func keepAutomatic(ports, held []*messages.PublishedPort) {
	for _, had := range held {
		at := slices.IndexFunc(ports, func(p *messages.PublishedPort) bool {
			return p.Number == 0 && p.Name == had.Name && p.Protocol == had.Protocol
		})
		if at >= 0 && had.Automatic && !hasSocket(ports, had.Number, had.Protocol) {
			ports[at].Number = had.Number
		}
	}
}

// chooseNumber searches from a number of the service's own, so that a port that was just given up,
// and that clients may still be calling, is unlikely to be the next one granted.
func chooseNumber(snapshot *registry.Snapshot, service *plumbing.Service, port *messages.PublishedPort, ports []*messages.PublishedPort) (obstacle string) {
	const stride = 1237
	for i := range uint64(automaticPorts) {
		number := uint32(messages.FirstAutomaticPort + (service.Id%automaticPorts*stride+i)%automaticPorts)
		if snapshot.Publisher(number, port.Protocol) == nil && !hasSocket(ports, number, port.Protocol) {
			port.Number = number
			return ""
		}
	}
	return fmt.Sprintf("too few of the %d %s ports from %d to %d are free: give publish a number",
		automaticPorts, port.Protocol.Word(), messages.FirstAutomaticPort, messages.LastAutomaticPort)
}

func hasSocket(ports []*messages.PublishedPort, number uint32, protocol messages.Protocol) bool {
	return slices.ContainsFunc(ports, func(p *messages.PublishedPort) bool { return p.Number == number && p.Protocol == protocol })
}

// AwaitsPorts returns the reason for a service's tasks to wait, if there is one. FirstOnly says that it
// does not hold for replacements: a service that waits for a new published port keeps up its tasks.
func AwaitsPorts(snapshot *registry.Snapshot, service *plumbing.Service) (reason string, firstOnly bool) {
	if len(snapshot.Spec(service).GetTemplate().GetPorts()) == 0 {
		return "", false
	}
	if taken := staticPortTaken(snapshot, service); taken != "" {
		return taken, false
	}
	change, obstacle := Publish(snapshot, service)
	if change != nil {
		obstacle = cmp.Or(obstacle, "its published ports are being stored")
	}
	return obstacle, true
}

func staticPortTaken(snapshot *registry.Snapshot, service *plumbing.Service) string {
	for _, port := range snapshot.Spec(service).GetTemplate().GetPorts() {
		for _, protocol := range []messages.Protocol{messages.Protocol_PROTOCOL_TCP, messages.Protocol_PROTOCOL_UDP} {
			if holder := snapshot.Publisher(port.Number, protocol); holder != nil && holder.Id != service.Id {
				return fmt.Sprintf("its static port %d is published on every node by %s", port.Number, nameFrom(service, holder))
			}
		}
	}
	return ""
}

// nameFrom is a service's name, with its namespace if that is not the reader's.
func nameFrom(reader, service *plumbing.Service) string {
	if service.Namespace == reader.Namespace {
		return service.Name
	}
	return service.Namespace + "/" + service.Name
}
