package place

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Granter hands out the values of pools. It keeps only the provisional grants: once stored with a
// placement, they are read from the snapshot.
type Granter struct {
	byTask map[uint64][]*messages.Grant
	pools  map[string]*provisionalGrants
}

type provisionalGrants struct {
	values map[string]bool
	// next goes round the pool, so that a value just freed is the last to be used again.
	next uint64
}

// NewGranter returns a granter that has made no grants.
func NewGranter() *Granter {
	return &Granter{byTask: make(map[uint64][]*messages.Grant), pools: make(map[string]*provisionalGrants)}
}

// Grant sets aside a value of each claimed pool for a task. If a pool has none it sets aside nothing
// at all, so that two tasks cannot deadlock on two pools, and returns that pool's name.
func (g *Granter) Grant(s *registry.Snapshot, task uint64, claims []string) (_ []*messages.Grant, exhausted string) {
	stillGood := func(grant *messages.Grant, claim string) bool {
		return grant.Pool == claim && s.Pool(claim).GetPool().Has(grant.Value) && s.Holder(claim, grant.Value) == 0
	}
	if slices.EqualFunc(g.byTask[task], claims, stillGood) {
		return g.byTask[task], ""
	}
	g.Release(task)
	if pool := g.FirstShort(s, claims, 1); pool != "" {
		return nil, pool
	}
	grants := make([]*messages.Grant, len(claims))
	for i, claim := range claims {
		grants[i] = &messages.Grant{Pool: claim, Value: g.take(s, claim)}
	}
	g.byTask[task] = grants
	return grants, ""
}

// take finds a free value, of which there must be one.
func (g *Granter) take(snapshot *registry.Snapshot, name string) string {
	if g.pools[name] == nil {
		g.pools[name] = &provisionalGrants{values: make(map[string]bool)}
	}
	granted := g.pools[name]
	pool := snapshot.Pool(name).GetPool()
	for size := pool.Size(); ; {
		value := pool.Value(granted.next % size)
		granted.next++
		if !granted.values[value] && snapshot.Holder(name, value) == 0 {
			granted.values[value] = true
			return value
		}
	}
}

// Release forgets a task's provisional grants, because they have been stored or are no longer wanted.
func (g *Granter) Release(task uint64) {
	for _, grant := range g.byTask[task] {
		delete(g.pools[grant.Pool].values, grant.Value)
	}
	delete(g.byTask, task)
}

// Holders returns the number of tasks with provisional grants.
func (g *Granter) Holders() int { return len(g.byTask) }

// Free counts the values of a pool that are neither held nor set aside.
func (g *Granter) Free(snapshot *registry.Snapshot, pool string) uint64 {
	taken := snapshot.HeldCount(pool)
	if granted := g.pools[pool]; granted != nil {
		taken += uint64(len(granted.values))
	}
	size := snapshot.Pool(pool).GetPool().Size()
	return size - min(taken, size)
}

// FirstShort returns the first of the pools that has fewer free values than are needed, or nothing.
func (g *Granter) FirstShort(snapshot *registry.Snapshot, pools []string, need uint64) string {
	for _, pool := range pools {
		if g.Free(snapshot, pool) < need {
			return pool
		}
	}
	return ""
}

// Shortage returns a claimed pool that has too few values for a service's next task, or for all of a gang,
// and how many that takes.
func (g *Granter) Shortage(service *registry.ServiceView) (pool string, need uint64) {
	need = uint64(TasksAtOnce(service))
	return g.FirstShort(service.Snapshot(), service.Spec.Template.Claims, need), need
}

// TasksAtOnce returns how many of a service's tasks must be placed together: all of a gang, and otherwise one.
func TasksAtOnce(service *registry.ServiceView) int {
	if service.Spec.Gang {
		return int(service.Slots)
	}
	return 1
}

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
