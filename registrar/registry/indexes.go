package registry

import (
	"cmp"
	"hash/fnv"
	"slices"
	"strconv"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/table"
)

// The indexes, with what their keys are made of. Each is kept up to date by the Derive function of a table.
var (
	serviceIDs      = table.NewIndex[name, uint64](schema)           // namespace, name
	removedServices = table.NewIndex[key, *plumbing.Service](schema) // service
	publishedPorts  = table.NewIndex[key, uint64](schema)            // protocol and number
	finishedSlots   = table.NewIndex[key, slotCounts](schema)        // service

	ruleReferences = table.NewIndex[name, *messages.Revision](schema) // namespace and prefix, revision
	withOrReplaces = table.NewIndex[key, *messages.Revision](schema)  // service, revision
	jointMounts    = table.NewIndex[name, *messages.Revision](schema) // namespace and volume, revision

	providerIDs   = table.NewIndex[name, uint64](schema)               // kind, name
	nodesByKey    = table.NewIndex[name, uint64](schema)               // agent's key, node
	nodeResources = table.NewIndex[key, fit.NodeResources](schema)     // node
	portProblems  = table.NewIndex[key, *plumbing.PortProblem](schema) // protocol and number, node, position

	taskCounts   = table.NewIndex[key, TaskCounts](schema)     // service, iteration, revision
	nodeCounts   = table.NewIndex[key, fit.NodeCounts](schema) // service, node
	nodeTasks    = table.NewIndex[key, taskSet](schema)        // node
	valueHolders = table.NewIndex[name, uint64](schema)        // pool, value
	heldCounts   = table.NewIndex[name, int64](schema)         // pool

	receiptsByAge = table.NewIndex[key, *plumbing.Receipt](schema) // time, hash of the request ID

	// sections has the nested registries, by name. The writer fills it as a batch ends.
	sections = table.NewIndex[name, *table.DB](schema)
)

// deriveService frees a service's name and its published ports as soon as it is removed.
func deriveService(db *table.DB, old, next *plumbing.Service) {
	id := cmp.Or(next, old).Id
	if old != nil {
		serviceIDs.Unset(db, name{old.Namespace, old.Name}, id)
		for _, port := range old.Published {
			publishedPorts.Unset(db, key{a: socketKey(port.Number, port.Protocol)}, id)
		}
	}
	if next != nil && !next.Removed {
		serviceIDs.Set(db, name{next.Namespace, next.Name}, id)
		for _, port := range next.Published {
			publishedPorts.Set(db, key{a: socketKey(port.Number, port.Protocol)}, id)
		}
	}
	if next.GetRemoved() {
		removedServices.Set(db, key{a: id}, next)
	} else if old.GetRemoved() {
		removedServices.Set(db, key{a: id}, nil)
	}
	if old.GetSlotLimit() != next.GetSlotLimit() {
		counts := slotCounts{limit: next.GetSlotLimit()}
		for page := range progressTable.Group(db, key{a: id}) {
			counts.add(page, 1)
		}
		finishedSlots.Set(db, key{a: id}, counts)
	}
}

func deriveProgress(db *table.DB, old, next *plumbing.ProgressPage) {
	at := key{a: cmp.Or(next, old).Service}
	counts := finishedSlots.Get(db, at)
	counts.add(old, -1)
	counts.add(next, 1)
	finishedSlots.Set(db, at, counts)
}

// deriveRevision relies on a revision's spec never changing. If next is nil it deletes the rows that it made.
func deriveRevision(db *table.DB, old, next *messages.Revision) {
	revision := cmp.Or(next, old)
	spec := revision.Spec
	if volumes := spec.GetTemplate().VolumeNames(); len(volumes) > 1 && !spec.IsGlobal() {
		for _, volume := range volumes {
			jointMounts.Set(db, name{spec.Namespace + "/" + volume, revisionName(revision)}, next)
		}
	}
	rules := spec.GetPlacement()
	if !rules.RefersToServices() {
		return
	}
	if len(rules.With)+len(rules.Replaces) > 0 {
		withOrReplaces.Set(db, key{a: revision.Service, b: uint64(revision.Number)}, next)
	}
	for _, pattern := range slices.Concat(rules.With, rules.Replaces, rules.Conflicts, rules.Avoid) {
		prefix, exact := literalPrefix(pattern)
		ruleReferences.Set(db, name{referenceScope(spec.Namespace, prefix, exact), revisionName(revision)}, next)
	}
}

func revisionName(revision *messages.Revision) string {
	return strconv.FormatUint(revision.Service, 10) + "." + strconv.FormatUint(uint64(revision.Number), 10)
}

// The kinds of provider, as they are in keys and in events.
const (
	nodeScope = "node"
	poolScope = "pool"
)

func providerName(p *plumbing.Provider) name {
	if p.GetNode() != nil {
		return name{nodeScope, p.Name}
	}
	return name{poolScope, p.Name}
}

func deriveProvider(db *table.DB, old, next *plumbing.Provider) {
	provider := cmp.Or(next, old)
	if old != nil {
		providerIDs.Unset(db, providerName(old), old.Id)
	}
	if next != nil && !next.GetNode().GetRemoved() {
		providerIDs.Set(db, providerName(next), next.Id)
	}
	if provider.GetNode() == nil {
		return
	}
	id := strconv.FormatUint(provider.Id, 10)
	nodesByKey.Set(db, name{old.GetNode().GetKey(), id}, 0)
	nodesByKey.Set(db, name{next.GetNode().GetKey(), id}, next.GetId())

	node := nodeResources.Get(db, key{a: provider.Id})
	node.SetProvider(next)
	nodeResources.Set(db, key{a: provider.Id}, node)

	for i, problem := range old.GetNode().GetForwarding().GetProblems() {
		portProblems.Set(db, key{socketKey(problem.Number, problem.Protocol), provider.Id, uint64(i)}, nil)
	}
	for i, problem := range next.GetNode().GetForwarding().GetProblems() {
		portProblems.Set(db, key{socketKey(problem.Number, problem.Protocol), provider.Id, uint64(i)}, problem)
	}
}

func deriveTask(db *table.DB, old, next *messages.Task) {
	deriveTaskCounts(db, old, next)
	deriveQueued(db, old, next)

	wasPlaced, isPlaced := old.GetNode() != 0, next.GetNode() != 0
	wasLive, isLive := wasPlaced && old.Live(), isPlaced && next.Live()
	wasStaying, isStaying := wasLive && old.LiveAndWanted(), isLive && next.LiveAndWanted()
	// A live task's devices and ports never change, and it is given grants only if it has none.
	holdsSame := wasLive == isLive && old.GetQueued() == next.GetQueued() &&
		(!isLive || fit.HeldBy(old) == fit.HeldBy(next) && len(old.Grants) == len(next.Grants))
	if wasPlaced == isPlaced && wasStaying == isStaying && holdsSame {
		return
	}
	// A task never moves, so whichever of the two has a node names it.
	task := next
	if !isPlaced {
		task = old
	}
	node := key{a: task.Node}
	switch {
	case isPlaced && !wasPlaced:
		nodeTasks.Set(db, node, nodeTasks.Get(db, node).with(key{task.Service, task.Slot, task.Id}))
	case wasPlaced && !isPlaced:
		nodeTasks.Set(db, node, nodeTasks.Get(db, node).without(key{task.Service, task.Slot, task.Id}))
	}

	at := key{a: task.Service, b: task.Node}
	counts := nodeCounts.Get(db, at)
	counts.Records += count(isPlaced) - count(wasPlaced)
	counts.Live += count(isLive) - count(wasLive)
	counts.Staying += count(isStaying) - count(wasStaying)
	nodeCounts.Set(db, at, counts)

	if wasLive && !holdsSame {
		countHeld(db, old, -1)
	}
	if isLive && !holdsSame {
		countHeld(db, next, 1)
	}
}

// countHeld adds what a task holds to its node and pools, or with a sign of -1 takes it away.
func countHeld(db *table.DB, task *messages.Task, sign int64) {
	node := nodeResources.Get(db, key{a: task.Node})
	node.CountTask(task, sign)
	nodeResources.Set(db, key{a: task.Node}, node)

	for _, grant := range task.Grants {
		if grant.Voter != "" {
			continue
		}
		pool := name{text: grant.Pool}
		heldCounts.Set(db, pool, heldCounts.Get(db, pool)+sign)
		if sign > 0 {
			valueHolders.Set(db, name{grant.Pool, grant.Value}, task.Id)
		} else {
			valueHolders.Unset(db, name{grant.Pool, grant.Value}, task.Id)
		}
	}
}

func deriveReceipt(db *table.DB, old, next *plumbing.Receipt) {
	age := func(r *plumbing.Receipt) key {
		hash := fnv.New64a()
		hash.Write([]byte(r.RequestId))
		return key{a: uint64(r.At), b: hash.Sum64()}
	}
	if old != nil {
		receiptsByAge.Unset(db, age(old), old)
	}
	if next != nil {
		receiptsByAge.Set(db, age(next), next)
	}
}

// count is 1 for true and 0 for false.
func count(yes bool) int64 {
	if yes {
		return 1
	}
	return 0
}
