package scheduler

import (
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/explain"
	"github.com/troupe/troupe/scheduler/place"
	"github.com/troupe/troupe/scheduler/reconcile"
)

// Forwarders.
type (
	History    = reconcile.History
	Dependents = reconcile.AfterIndex
	Granter    struct{ *place.Granter }
)

var (
	WhyExhausted = explain.PoolExhausted
	AwaitsPorts  = explain.Ports
	Yields       = place.Yields
)

func NewGranter() *Granter { return &Granter{place.NewGranter()} }

func (g *Granter) Shortage(_ *registry.Snapshot, v *registry.ServiceView) (string, uint64) {
	return g.Granter.Shortage(v)
}

func Publish(s *registry.Snapshot, service *plumbing.Service) (*plumbing.Publish, string) {
	change, _ := place.PublishPorts(s, service)
	return change, explain.PortRefused(s, service)
}
