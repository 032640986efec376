package scheduler

import (
	"time"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

const (
	// partnerGrace is how long a follower stays on a node for a partner that may come back to it.
	partnerGrace = 10 * time.Second
	// stuckPause gathers the changes that may have given a replaced task somewhere to go.
	stuckPause = 100 * time.Millisecond
	// nodesPerRound bounds the work of one round.
	nodesPerRound = 256
)

// Vigil keeps the rules of placement true as nodes and neighbours change. It looks only at the nodes
// that a commit could have made a rule false on. The zero value knows of nothing to look at.
type Vigil struct {
	strikes Strikes
	// partners holds the names under any `with`, and replacers who names each under `replaces`.
	partners  map[dependency]bool
	replacers map[dependency][]uint64

	dirty, rebalancing btree.Set[uint64]
	// bereft gives the nodes on which followers wait for a partner, and since when.
	bereft btree.Map[uint64, time.Time]
	// stuck nodes have a replaced task that has not moved, and are looked at again at retry.
	stuck btree.Set[uint64]
	retry time.Time
}

// NewVigil returns a vigil that has yet to look at every node where a rule applies.
func NewVigil(snapshot *registry.Snapshot) *Vigil {
	v := &Vigil{}
	v.learnNames(snapshot)
	for service := range snapshot.Services() {
		v.noteService(snapshot, service.Id)
	}
	return v
}

func (v *Vigil) learnNames(snapshot *registry.Snapshot) {
	v.partners, v.replacers = make(map[dependency]bool), make(map[dependency][]uint64)
	for id, spec := range snapshot.ServicesUsingWithOrReplaces() {
		for _, name := range spec.Placement.With {
			v.partners[dependency{spec.Namespace, name}] = true
		}
		for _, name := range spec.Placement.Replaces {
			v.replacers[dependency{spec.Namespace, name}] = append(v.replacers[dependency{spec.Namespace, name}], id)
		}
	}
}

func (v *Vigil) replacersOf(service *plumbing.Service) []uint64 {
	return v.replacers[dependency{service.GetNamespace(), service.GetName()}]
}

func (v *Vigil) noteService(snapshot *registry.Snapshot, id uint64) {
	service := snapshot.Service(id)
	if service.GetRebalancing() {
		v.rebalancing.Insert(id)
	}
	if rules := snapshot.Spec(service).GetPlacement(); rules.NamesOthers() || rules.GetNode() != "" || len(rules.GetConstraints()) > 0 {
		for node, presence := range snapshot.CountsByNode(id) {
			if presence.Staying > 0 {
				v.dirty.Insert(node)
			}
		}
	}
}

// Note takes in a commit. The snapshot may be ahead of it.
func (v *Vigil) Note(snapshot *registry.Snapshot, effects *plumbing.Effects, now time.Time) {
	v.strikes.Note(effects, now)
	put := effects.Put
	if len(put.Revisions)+len(effects.Deleted.Services) > 0 {
		v.learnNames(snapshot)
	}
	for _, service := range put.Services {
		v.noteService(snapshot, service.Id)
	}
	for _, provider := range put.Providers {
		v.dirty.Insert(provider.Id)
	}

	// partnersChanged is set if a partner may now be known not to come back.
	partnersChanged := len(put.Services)+len(put.Providers) > 0
	for id, tasks := range messages.ByService(put.Tasks) {
		service := snapshot.Service(id)
		if service.GetRebalancing() {
			v.rebalancing.Insert(id)
		}
		// A service that is gone may have been anyone's partner.
		partner := len(v.partners) > 0 && (service == nil || v.partners[dependency{service.Namespace, service.Name}])
		replacing := len(v.replacers) > 0 && len(v.replacersOf(service))+len(snapshot.Spec(service).GetPlacement().GetReplaces()) > 0
		if !partner && !replacing {
			continue
		}
		partnersChanged = partnersChanged || partner
		for _, task := range tasks {
			if partner && task.Ended() || replacing && task.Staying() {
				v.dirty.Insert(task.Node)
			}
		}
	}
	if partnersChanged {
		for _, node := range v.bereft.Keys() {
			v.dirty.Insert(node)
		}
	}
	if v.stuck.Len() > 0 && len(put.Tasks)+len(put.Services)+len(put.Providers) > 0 {
		v.retry = earlier(v.retry, now.Add(stuckPause))
	}
}

// Round returns what to do now: operations for the registrar, and those that are plans for the arbiter.
// Whether or not they are stored, call it again afterwards. If there are none and wake is not zero,
// another round is due then.
func (v *Vigil) Round(snapshot *registry.Snapshot, now time.Time) (ops []*plumbing.Operation, wake time.Time) {
	if !v.retry.IsZero() && !v.retry.After(now) {
		v.retry = time.Time{}
		for _, node := range v.stuck.Keys() {
			v.dirty.Insert(node)
		}
	}
	v.bereft.Scan(func(node uint64, since time.Time) bool {
		if now.Sub(since) >= partnerGrace {
			v.dirty.Insert(node)
		}
		return true
	})

	mover := &relocation{snapshot: snapshot, promises: &Promises{}}
	var again []uint64
	for looked := 0; v.dirty.Len() > 0 && looked < nodesPerRound; looked++ {
		node, _ := v.dirty.PopMin()
		op := v.expulsions(snapshot, node, now)
		if op == nil {
			op = v.moves(mover, node, now)
		}
		if op != nil {
			ops, again = append(ops, op), append(again, node)
		}
	}
	for _, node := range again {
		v.dirty.Insert(node)
	}
	if len(ops) == 0 {
		ops = v.rebalance(snapshot, now)
	}

	wake = v.retry
	if v.dirty.Len() > 0 {
		wake = now
	}
	v.bereft.Scan(func(_ uint64, since time.Time) bool {
		wake = earlier(wake, since.Add(partnerGrace))
		return true
	})
	return ops, wake
}

func (v *Vigil) expulsions(snapshot *registry.Snapshot, node uint64, now time.Time) *plumbing.Operation {
	since, waiting := v.bereft.Delete(node)
	if !waiting {
		since = now
	}
	evict := &plumbing.Evict{Node: node}
	for _, breach := range snapshot.Violations(node) {
		if breach.MissingPartner != "" && now.Sub(since) < partnerGrace && mayReturn(snapshot, breach) {
			v.bereft.Set(node, since)
		} else {
			evict.Violators = append(evict.Violators, breach.Task.Ref())
		}
	}
	if len(evict.Violators) == 0 {
		return nil
	}
	return &plumbing.Operation{Kind: &plumbing.Operation_Evict{Evict: evict}}
}

// mayReturn reports whether a follower's partner has a task to place that could go to its node. If so
// it will if it fits, so a partner's restart does not disturb its followers.
func mayReturn(snapshot *registry.Snapshot, breach registry.Violation) bool {
	partner := snapshot.ServiceView(snapshot.ServiceNamed(snapshot.Service(breach.Task.Service).Namespace, breach.MissingPartner).GetId())
	return partner != nil && partner.TasksToPlace() > 0 && plumbing.MeetsPlacement(partner.Spec.Placement, snapshot.NodeResources(breach.Task.Node).Provider)
}

// moves sends away the replaced tasks of a node that have somewhere to go. The others stay.
func (v *Vigil) moves(mover *relocation, node uint64, now time.Time) *plumbing.Operation {
	v.stuck.Delete(node)
	snapshot := mover.snapshot
	if len(v.replacers) == 0 || !snapshot.NodeResources(node).Schedulable {
		return nil
	}
	plan := &plumbing.Plan{AllAtOnce: true}
	tasks, reasons := displaced(snapshot, node, v.replacersOf)
	for i, task := range tasks {
		v.stuck.Insert(node)
		service := snapshot.ServiceView(task.Service)
		guidance, _ := v.strikes.Guide(snapshot, service, now)
		if move := mover.move(task, guidance.StartFailures, reasons[i]); move != nil {
			plan.Service, plan.Priority, plan.Moves = service.Id, max(plan.Priority, service.Spec.Priority), append(plan.Moves, move)
		} else if len(guidance.StartFailures) > 0 {
			v.retry = earlier(v.retry, now.Add(strikeLife))
		}
	}
	if len(plan.Moves) == 0 {
		return nil
	}
	return &plumbing.Operation{Kind: &plumbing.Operation_Place{Place: plan}}
}

func (v *Vigil) rebalance(snapshot *registry.Snapshot, now time.Time) (ops []*plumbing.Operation) {
	for _, id := range v.rebalancing.Keys() {
		if !snapshot.Service(id).GetRebalancing() {
			v.rebalancing.Delete(id)
			continue
		}
		service := snapshot.Rules(id)
		guidance, _ := v.strikes.Guide(snapshot, service.ServiceView, now)
		switch plan, done := nextMoves(snapshot, service, guidance.StartFailures); {
		case done:
			news := &plumbing.EndRebalance{Service: id, Generation: service.Generation, Shortfall: shortfall(snapshot, service)}
			ops = append(ops, &plumbing.Operation{Kind: &plumbing.Operation_EndRebalance{EndRebalance: news}})
		case plan != nil:
			ops = append(ops, &plumbing.Operation{Kind: &plumbing.Operation_Place{Place: plan}})
		default:
			v.rebalancing.Delete(id)
		}
	}
	return ops
}
