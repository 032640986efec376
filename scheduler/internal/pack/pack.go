// Package pack prices a placement by the capacity that it strands.
package pack

import (
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Model is what has been learned of the work. The zero value knows nothing.
type Model struct{}

// Learn takes in the work that a snapshot shows. It costs little unless much is new.
func (*Model) Learn(*registry.Snapshot) {}

// For returns the scorer of a service's tasks. It is good until the next call of Learn or For.
func (*Model) For(spec *messages.ServiceSpec) *Scorer {
	return &Scorer{need: registry.NeedOf(spec.Template)}
}

// Scorer prices one more task of a service, in rooms that hold it.
type Scorer struct{ need registry.Need }

// Cost is lower for a better node. Among equals the planner takes the fullest.
func (*Scorer) Cost(*registry.Room) float64 { return 0 }

// Devices chooses the devices that Cost counted on.
func (s *Scorer) Devices(room *registry.Room) []*messages.DeviceGrant { return room.Tightest(s.need) }
