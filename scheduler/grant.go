package scheduler

import (
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// Granter hands out the values of pools. It keeps only the provisional grants: once stored with a
// placement, they are read from the snapshot.
type Granter struct {
	byTask map[uint64][]*messages.Grant
	pools  map[string]*lending
}

type lending struct {
	values map[string]bool
	// next goes round the pool, so that a value just freed is the last to be used again.
	next uint64
}

// NewGranter returns a granter that has made no grants.
func NewGranter() *Granter {
	return &Granter{byTask: make(map[uint64][]*messages.Grant), pools: make(map[string]*lending)}
}

// Grant sets aside a value of each claimed pool for a task. If a pool has none it sets aside nothing
// at all, so that two tasks cannot deadlock on two pools, and returns that pool's name.
func (g *Granter) Grant(snapshot *registry.Snapshot, task uint64, claims []string) (grants []*messages.Grant, exhausted string) {
	grants = g.byTask[task]
	if slices.EqualFunc(grants, claims, func(grant *messages.Grant, claim string) bool {
		return grant.Pool == claim && snapshot.Pool(claim).GetPool().Has(grant.Value) && snapshot.Holder(claim, grant.Value) == 0
	}) {
		return grants, ""
	}
	g.Release(task)
	for _, claim := range claims {
		if !g.HasFree(snapshot, claim) {
			return nil, claim
		}
	}
	grants = make([]*messages.Grant, len(claims))
	for i, claim := range claims {
		grants[i] = &messages.Grant{Pool: claim, Value: g.take(snapshot, claim)}
	}
	g.byTask[task] = grants
	return grants, ""
}

// take finds a free value, of which there must be one.
func (g *Granter) take(snapshot *registry.Snapshot, name string) string {
	if g.pools[name] == nil {
		g.pools[name] = &lending{values: make(map[string]bool)}
	}
	lent, pool := g.pools[name], snapshot.Pool(name).GetPool()
	for size := pool.Size(); ; {
		value := pool.Value(lent.next % size)
		lent.next++
		if !lent.values[value] && snapshot.Holder(name, value) == 0 {
			lent.values[value] = true
			return value
		}
	}
}

// Release forgets a task's provisional grants, because they are stored now or no longer wanted.
func (g *Granter) Release(task uint64) {
	for _, grant := range g.byTask[task] {
		delete(g.pools[grant.Pool].values, grant.Value)
	}
	delete(g.byTask, task)
}

// Holders returns the number of tasks with provisional grants.
func (g *Granter) Holders() int { return len(g.byTask) }

// HasFree reports whether a pool has a value that is neither held nor set aside.
func (g *Granter) HasFree(snapshot *registry.Snapshot, pool string) bool {
	return g.Free(snapshot, pool) > 0
}

// Free counts the values of a pool that are neither held nor set aside.
func (g *Granter) Free(snapshot *registry.Snapshot, pool string) uint64 {
	taken, size := snapshot.HeldCount(pool), snapshot.Pool(pool).GetPool().Size()
	if lent := g.pools[pool]; lent != nil {
		taken += uint64(len(lent.values))
	}
	return size - min(taken, size)
}

// Shortage returns a claimed pool that has too few values for a service's next task, or for all of a gang,
// and how many that takes.
func (g *Granter) Shortage(snapshot *registry.Snapshot, service *registry.ServiceView) (pool string, need uint64) {
	need = 1
	if service.Spec.Gang {
		need = service.Slots
	}
	for _, claim := range service.Spec.Template.Claims {
		if g.Free(snapshot, claim) < need {
			return claim, need
		}
	}
	return "", need
}

// WhyExhausted is the reason to wait for so many values of a pool.
func WhyExhausted(snapshot *registry.Snapshot, pool string, need uint64) string {
	values, gone := snapshot.Pool(pool).GetPool(), 0
	for value := range snapshot.HeldValues(pool) {
		if !values.Has(value) {
			gone++
		}
	}
	reason := fmt.Sprintf("pool %s is exhausted: 0 of %d free, and each task needs 1", pool, values.Size())
	if need > 1 {
		reason = fmt.Sprintf("pool %s has too few of its %d values free: its gang needs %d at once", pool, values.Size(), need)
	}
	if need > max(values.Size(), 1) {
		return fmt.Sprintf("pool %s has only %s, and its gang needs %d at once", pool, units.Count(values.Size(), "value"), need)
	}
	if gone > 0 {
		reason += fmt.Sprintf("; it no longer has %s that tasks hold, and those count until the tasks end or are restarted", units.Count(gone, "value"))
	}
	return reason
}
