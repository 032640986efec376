package audit

import (
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// The workloads publish at most one port of a service, and only for TCP.

func (s *service) publication() *messages.Publication {
	if ports := s.spec.Template.Ports; len(ports) > 0 && len(ports[0].Publications) > 0 {
		return ports[0].Publications[0]
	}
	return nil
}

func (s *service) holds(number uint32) bool {
	return !s.record.Removed && slices.ContainsFunc(s.record.Published, func(port *messages.PublishedPort) bool {
		return port.Number == number
	})
}

func (a *Audit) checkPublished(put *plumbing.Objects) {
	for _, record := range put.GetServices() {
		for _, port := range record.Published {
			a.Seen["published ports"]++
			other := find(a.services, func(s *service) bool {
				return !record.Removed && s.record != record && s.holds(port.Number)
			})
			if other != nil {
				a.Fail(Capacity, "%s and %s both publish port %d", record.Name, other, port.Number)
			}
		}
	}
}

// unpublished reports whether a service has not been granted the port that it publishes, and whether another service
// holds that port.
func (a *Audit) unpublished(s *service) (lacks, taken bool) {
	wanted := s.publication()
	if wanted == nil || len(s.record.Published) > 0 {
		return false, false
	}
	return true, slices.ContainsFunc(a.services, func(other *service) bool { return other.holds(wanted.Number) })
}
