package scheduler

import (
	"slices"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/internal/pack"
)

// Planner chooses nodes for tasks.
type Planner struct {
	// Promises holds the planner's own plans until they are answered.
	Promises
	ranking ranking
	packing pack.Model
}

// NewPlanner returns a planner that breaks ties by its salt, so that planners with different salts
// seldom want the same node.
func NewPlanner(salt uint64) *Planner { return &Planner{ranking: ranking{salt: salt}} }

// Plan places as many of a service's candidates as fit, or of a gang all or none, and adds the plan to
// the promises. It returns nil only if FitsAny would say no. The guidance may be nil.
func (p *Planner) Plan(snapshot *registry.Snapshot, service *registry.ServiceRules, candidates []*plumbing.Candidate, guidance *plumbing.PlacementHints) *plumbing.Plan {
	for rules, group := range service.ByTemplate(candidates) {
		if plan := p.planGroup(snapshot, rules, group, guidance); plan != nil {
			return plan
		}
	}
	return nil
}

// planGroup is Plan for candidates that share a template.
func (p *Planner) planGroup(snapshot *registry.Snapshot, service *registry.ServiceRules, candidates []*plumbing.Candidate, guidance *plumbing.PlacementHints) *plumbing.Plan {
	p.catchUp(snapshot)
	outlooks := []*Promises{&p.Promises}
	if len(p.plans) > 0 {
		// The promises may yet be refused, and nothing would wake tasks that were parked on their
		// account. The arbiter knows, and answers once the plans before this one are settled.
		outlooks = append(outlooks, &Promises{})
	}
	for _, way := range p.ways(service) {
		for _, promises := range outlooks {
			d := newDraft(snapshot, service, promises, guidance)
			way(d, candidates)
			if placed := len(d.plan.Placements); placed == len(candidates) || placed > 0 && !service.Spec.Gang {
				p.addPlan(snapshot, service, d.plan)
				return d.plan
			}
		}
	}
	return nil
}

// way adds berths for some of the candidates to a draft.
type way func(*draft, []*plumbing.Candidate)

// ways lists how a service may come by room, the first choice first.
func (p *Planner) ways(service *registry.ServiceRules) []way {
	ways := []way{p.place}
	if takesOver(service) {
		ways = []way{(*draft).supplant, p.place, (*draft).takeOverAny}
	}
	if service.Current.Successors > 0 {
		ways = slices.Concat([]way{(*draft).stayHome}, ways, []way{(*draft).giveWay})
	}
	if service.Spec.Preempt {
		ways = append(ways, func(d *draft, candidates []*plumbing.Candidate) {
			if d.Spec.Gang {
				p.place(d, candidates)
			}
			d.preempt(candidates[len(d.plan.Placements):])
		})
	}
	return ways
}

// place uses only room that is free.
func (p *Planner) place(d *draft, candidates []*plumbing.Candidate) {
	candidates = d.placeRooted(candidates)
	if len(candidates) == 0 {
		return
	}

	var scorer *pack.Scorer
	// Packing tasks that ask for nothing would put every one of them on the same node.
	if d.Spec.Placement.Strategy == messages.Strategy_STRATEGY_PACK && (d.Need.Amount != registry.Amount{} || len(d.Need.Devices) > 0) {
		p.packing.Learn(d.snapshot)
		scorer = p.packing.For(d.Spec)
	}
	p.ranking.survey(d, scorer, partyOf(d.snapshot, d.ServiceRules, 0), len(candidates))
	for _, candidate := range candidates {
		best := p.ranking.best()
		if best == nil {
			return
		}
		d.put(candidate, &best.site, p.ranking.devices(best), nil)
		p.ranking.taken(best)
	}
}
