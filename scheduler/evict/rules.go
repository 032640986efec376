package evict

import (
	"cmp"
	"time"

	"github.com/tidwall/btree"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/internal/deadline"
	"github.com/troupe/troupe/scheduler/place"
)

const (
	// partnerGrace is how long a dependent stays on a node for a partner that may come back to it.
	partnerGrace = 10 * time.Second
	// moveRetryDelay gathers the changes that may have given a replaced task somewhere to go.
	moveRetryDelay = 100 * time.Millisecond
	// nodesPerRound bounds the work of one round.
	nodesPerRound = 256
)

// RuleWatcher keeps the rules of placement true as nodes and their tasks change. It looks only at the nodes
// on which a commit could have made a rule false.
type RuleWatcher struct {
	failures place.StartFailures
	// partners holds the names under any `with`, and replacers the services that have each name under `replaces`.
	partners  map[serviceName]bool
	replacers map[serviceName][]uint64

	// dirty holds the nodes to look at, and rebalancing the services.
	dirty, rebalancing btree.Set[uint64]
	// missingPartner gives the nodes on which dependents wait for a partner, and since when.
	missingPartner map[uint64]time.Time
	// unmoved holds the nodes with a replaced task that has not moved, which are looked at again at retryAt.
	unmoved btree.Set[uint64]
	retryAt time.Time
}

type serviceName struct{ namespace, name string }

func nameOf(service *plumbing.Service) serviceName {
	return serviceName{service.GetNamespace(), service.GetName()}
}

// NewRuleWatcher returns a watcher that has yet to look at the nodes of these services.
func NewRuleWatcher(snapshot *registry.Snapshot, services []uint64) *RuleWatcher {
	w := &RuleWatcher{missingPartner: make(map[uint64]time.Time)}
	w.indexNames(snapshot)
	for _, service := range services {
		w.markService(snapshot, service)
	}
	return w
}

func (w *RuleWatcher) indexNames(snapshot *registry.Snapshot) {
	w.partners = make(map[serviceName]bool)
	w.replacers = make(map[serviceName][]uint64)
	for id, spec := range snapshot.ServicesUsingWithOrReplaces() {
		for _, name := range spec.Placement.With {
			w.partners[serviceName{spec.Namespace, name}] = true
		}
		for _, name := range spec.Placement.Replaces {
			replaced := serviceName{spec.Namespace, name}
			w.replacers[replaced] = append(w.replacers[replaced], id)
		}
	}
}

func (w *RuleWatcher) markService(snapshot *registry.Snapshot, id uint64) {
	if snapshot.Service(id).GetRebalancing() {
		w.rebalancing.Insert(id)
	}
	rules := snapshot.SpecOf(id).GetPlacement()
	if rules.RefersToServices() || rules.GetNode() != "" || len(rules.GetConstraints()) > 0 {
		for node, counts := range snapshot.CountsByNode(id) {
			if counts.Staying > 0 {
				w.dirty.Insert(node)
			}
		}
	}
}

// Observe takes in a commit. The snapshot may be ahead of it.
func (w *RuleWatcher) Observe(snapshot *registry.Snapshot, effects *plumbing.Effects, now time.Time) {
	w.failures.Observe(effects, now)
	put := effects.Put
	if len(put.Revisions)+len(effects.Deleted.Services) > 0 {
		w.indexNames(snapshot)
	}
	for _, service := range put.Services {
		w.markService(snapshot, service.Id)
	}
	for _, provider := range put.Providers {
		w.dirty.Insert(provider.Id)
	}

	// partnersChanged is set if a partner may now be known not to come back.
	partnersChanged := len(put.Services)+len(put.Providers) > 0
	for id, tasks := range messages.ByService(put.Tasks) {
		service := snapshot.Service(id)
		if service.GetRebalancing() {
			w.rebalancing.Insert(id)
		}
		// A service that is gone may have been anyone's partner.
		isPartner := len(w.partners) > 0 && (service == nil || w.partners[nameOf(service)])
		inReplacement := len(w.replacers) > 0 &&
			len(w.replacers[nameOf(service)])+len(snapshot.Spec(service).GetPlacement().GetReplaces()) > 0
		partnersChanged = partnersChanged || isPartner
		for _, task := range tasks {
			if isPartner && task.Ended() || inReplacement && task.LiveAndWanted() {
				w.dirty.Insert(task.Node)
			}
		}
	}
	// A successor that never had a node is deleted without having ended.
	for id := range messages.ByService(effects.Deleted.Tasks) {
		if snapshot.Service(id).GetRebalancing() {
			w.rebalancing.Insert(id)
		}
	}
	if partnersChanged {
		for node := range w.missingPartner {
			w.dirty.Insert(node)
		}
	}
	if w.unmoved.Len() > 0 && len(put.Tasks)+len(put.Services)+len(put.Providers) > 0 {
		w.retryAt = deadline.Earlier(w.retryAt, now.Add(moveRetryDelay))
	}
}

// Round returns what to do now: operations for the registrar, of which the plans must pass the arbiter.
// Whether or not they are stored, call it again afterwards. If there are none and wake is not zero,
// another round is due then.
func (w *RuleWatcher) Round(snapshot *registry.Snapshot, now time.Time) (ops []*plumbing.Operation, wake time.Time) {
	if !w.retryAt.IsZero() && !w.retryAt.After(now) {
		w.retryAt = time.Time{}
		for _, node := range w.unmoved.Keys() {
			w.dirty.Insert(node)
		}
	}
	for node, since := range w.missingPartner {
		if now.Sub(since) >= partnerGrace {
			w.dirty.Insert(node)
		}
	}

	// A node stays dirty until a look at it finds nothing to do.
	mover := place.NewMover(snapshot)
	for _, node := range w.dirty.Keys()[:min(w.dirty.Len(), nodesPerRound)] {
		if evict := w.stopViolators(snapshot, node, now); len(evict.Violators) > 0 {
			ops = append(ops, &plumbing.Operation{Kind: &plumbing.Operation_Evict{Evict: evict}})
		} else if plan := w.moveReplaced(snapshot, mover, node, now); len(plan.GetMoves()) > 0 {
			ops = append(ops, &plumbing.Operation{Kind: &plumbing.Operation_Place{Place: plan}})
		} else {
			w.dirty.Delete(node)
		}
	}
	if len(ops) == 0 {
		ops = w.rebalance(snapshot, now)
	}

	wake = w.retryAt
	if w.dirty.Len() > 0 {
		wake = now
	}
	for _, since := range w.missingPartner {
		wake = deadline.Earlier(wake, since.Add(partnerGrace))
	}
	return ops, wake
}

// stopViolators lists the tasks that break a rule on a node, but for dependents whose partner may yet return.
func (w *RuleWatcher) stopViolators(snapshot *registry.Snapshot, node uint64, now time.Time) *plumbing.Evict {
	since := cmp.Or(w.missingPartner[node], now)
	delete(w.missingPartner, node)
	evict := &plumbing.Evict{Node: node}
	for _, violation := range fit.Violations(snapshot, node) {
		task := violation.Task
		if now.Sub(since) < partnerGrace && mayReturn(snapshot, task, violation.MissingPartner) {
			w.missingPartner[node] = since
		} else {
			evict.Violators = append(evict.Violators, task.Ref())
		}
	}
	return evict
}

// mayReturn reports whether a dependent's partner has a task to place that could go to its node. If so
// it will if it fits, so a partner's restart does not disturb its dependents. The name may be empty.
func mayReturn(snapshot *registry.Snapshot, dependent *messages.Task, partnerName string) bool {
	partner := snapshot.ServiceViewNamed(snapshot.Service(dependent.Service).Namespace, partnerName)
	return partner != nil && partner.TasksToPlace() > 0 &&
		plumbing.MeetsPlacement(partner.Spec.Placement, snapshot.NodeResources(dependent.Node).Provider)
}

// moveReplaced moves those of a node's replaced tasks that have somewhere to go. The others stay.
func (w *RuleWatcher) moveReplaced(s *registry.Snapshot, m *place.Mover, node uint64, now time.Time) *plumbing.Plan {
	w.unmoved.Delete(node)
	if len(w.replacers) == 0 || !s.NodeResources(node).Schedulable {
		return nil
	}
	plan := &plumbing.Plan{AllAtOnce: true}
	for task := range s.TasksOn(node) {
		reason := w.replacedReason(s, task)
		if reason == "" {
			continue
		}
		w.unmoved.Insert(node)
		service := s.ServiceView(task.Service)
		hints, _ := w.failures.Hints(service, now)
		if move := m.Move(task, hints.StartFailures, reason); move != nil {
			plan.Service = service.Id
			plan.Priority = max(plan.Priority, service.Spec.Priority)
			plan.Moves = append(plan.Moves, move)
		} else if len(hints.StartFailures) > 0 {
			w.retryAt = deadline.Earlier(w.retryAt, now.Add(place.StartFailureLife))
		}
	}
	return plan
}

// replacedReason names the services beside a task that replace it, if it is one that should then move.
func (w *RuleWatcher) replacedReason(snapshot *registry.Snapshot, task *messages.Task) string {
	spec := snapshot.SpecOf(task.Service)
	if !task.LiveAndWanted() || spec.Mode != messages.Mode_MODE_REPLICATED || spec.Gang {
		return ""
	}
	var names []string
	for _, replacer := range w.replacers[nameOf(snapshot.Service(task.Service))] {
		if snapshot.CountsOn(replacer, task.Node).Staying > 0 {
			names = append(names, snapshot.Service(replacer).Name)
		}
	}
	switch len(names) {
	case 0:
		return ""
	case 1:
		return names[0] + " replaces it"
	}
	return units.List(names) + " replace it"
}
