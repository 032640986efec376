package scheduler

import (
	"math"

	"github.com/troupe/troupe/registrar/registry"
)

// plain reports whether the draft finds every room as the snapshot has it.
func (d *draft) plain() bool { return len(d.sites)+len(d.promises.onNode) == 0 && d.holder == nil }

// shortlist returns a few rooms among which is the best for packing one task, in a plain draft with no
// party and nothing to spread over. Pricing a room costs far less than checking its rules, so it
// checks only those that could beat the best so far.
func (r *ranking) shortlist() (rooms []registry.NodeResources) {
	d, all := r.draft, &domain{}
	need, best := d.Need.Amount, choice{domain: all, cost: math.MaxFloat64}
	for room := range d.snapshot.AllNodeResources() {
		if !room.Schedulable || !room.Total.Minus(room.Used).Covers(need) {
			continue
		}
		cost := r.scorer.Cost(&room)
		if cost > best.cost {
			continue
		}
		full, tie := -fullness(&room, need), mix(room.ID^r.salt)
		if cost == best.cost && (full > best.fullness || full == best.fullness && -room.Tasks == best.tasks && tie > best.tie) {
			continue
		}
		node := choice{site: d.site(room), domain: all, tie: tie, strikes: d.guidance.GetStartFailures()[room.ID]}
		if !d.Fits(&node.site) {
			continue
		}
		// A node with anything against it may lose to a costlier one, so it rules out no other.
		r.measure(&node)
		if node.before(&best) {
			best = node
		}
		rooms = append(rooms, room)
	}
	return rooms
}
