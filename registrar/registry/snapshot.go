package registry

import (
	"iter"
	"sync/atomic"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/table"
)

// Snapshot is the registry at one version. Nothing that it returns may be changed. A lookup that
// finds nothing returns nil.
type Snapshot struct {
	version uint64
	db      *table.DB
}

// Handle gives readers the latest committed snapshot. It is safe for concurrent use.
type Handle struct {
	latest atomic.Pointer[Snapshot]
}

// Snapshot returns the latest snapshot, or nil before the first.
func (h *Handle) Snapshot() *Snapshot { return h.latest.Load() }

// Publish is for the registrar and the replica. Both run for a moment as a server takes the lead, so a snapshot
// older than the latest is ignored.
func (h *Handle) Publish(s *Snapshot) {
	for {
		latest := h.latest.Load()
		if latest != nil && latest.version > s.version {
			return
		}
		if h.latest.CompareAndSwap(latest, s) {
			return
		}
	}
}

// Version rises with every commit. It is zero in the writer's own snapshot, which changes with every operation.
func (s *Snapshot) Version() uint64 { return s.version }

// Section returns a nested registry as it is at this version. One never written to is empty.
func (s *Snapshot) Section(section string) *Snapshot {
	db := sections.Get(s.db, name{text: section})
	if db == nil {
		db = schema.NewDB().Freeze()
	}
	return &Snapshot{s.version, db}
}

// Chunks visits effects of about the given size that, replayed in any order, make this snapshot.
func (s *Snapshot) Chunks(size int) iter.Seq[*plumbing.Effects] {
	return func(yield func(*plumbing.Effects) bool) {
		for objects := range schema.Chunks(s.db, size) {
			if !yield(&plumbing.Effects{Put: objects}) {
				return
			}
		}
		for at := range sections.Rows(s.db) {
			for inner := range s.Section(at.text).Chunks(size) {
				if !yield(&plumbing.Effects{Sections: []*plumbing.SectionEffects{{Name: at.text, Effects: inner}}}) {
					return
				}
			}
		}
	}
}

// Meta returns the registry's record about itself.
func (s *Snapshot) Meta() *plumbing.Meta { return metaTable.Get(s.db, key{}) }

// Service returns a service by ID, even one that is being removed.
func (s *Snapshot) Service(id uint64) *plumbing.Service { return serviceTable.Get(s.db, key{a: id}) }

// ServiceID returns the ID of the service that has the name now, or zero.
func (s *Snapshot) ServiceID(namespace, service string) uint64 {
	return serviceIDs.Get(s.db, name{namespace, service})
}

// ServiceNamed returns the service that has the name now.
func (s *Snapshot) ServiceNamed(namespace, service string) *plumbing.Service {
	return s.Service(s.ServiceID(namespace, service))
}

// Services visits all services by ID, even those that are being removed.
func (s *Snapshot) Services() iter.Seq[*plumbing.Service] { return serviceTable.Values(s.db) }

// ServicesFrom visits the services that have names, by namespace and name, from the given one on.
func (s *Snapshot) ServicesFrom(namespace, service string) iter.Seq[*plumbing.Service] {
	return lookUp(serviceIDs.From(s.db, name{namespace, service}), s.Service)
}

// servicesIn is ServicesFrom up to the end of the namespace.
func (s *Snapshot) servicesIn(namespace, from string) iter.Seq[*plumbing.Service] {
	return lookUp(serviceIDs.Group(s.db, name{namespace, from}), s.Service)
}

// lookUp visits what each of a sequence of keys stands for.
func lookUp[K, V any](keys iter.Seq[K], get func(K) V) iter.Seq[V] {
	return func(yield func(V) bool) {
		keys(func(k K) bool { return yield(get(k)) })
	}
}

// Revision returns a revision that is recent, or that a live task refers to.
func (s *Snapshot) Revision(service uint64, number uint32) *messages.Revision {
	return revisionTable.Get(s.db, key{a: service, b: uint64(number)})
}

// Spec returns a service's current spec, or nil for nil.
func (s *Snapshot) Spec(service *plumbing.Service) *messages.ServiceSpec {
	return s.Revision(service.GetId(), service.GetRevision()).GetSpec()
}

// SpecOf returns the current spec of a service by ID.
func (s *Snapshot) SpecOf(service uint64) *messages.ServiceSpec { return s.Spec(s.Service(service)) }

// taskSpec returns the spec of a task's own revision, which may have been pruned if the task has ended.
func (s *Snapshot) taskSpec(task *messages.Task) *messages.ServiceSpec {
	return s.Revision(task.Service, task.Revision).GetSpec()
}

// Task returns a task by its key.
func (s *Snapshot) Task(service, slot, id uint64) *messages.Task {
	return taskTable.Get(s.db, key{service, slot, id})
}

func (s *Snapshot) taskAt(ref *messages.TaskRef) *messages.Task {
	return s.Task(ref.GetService(), ref.GetSlot(), ref.GetId())
}

// Tasks visits a service's tasks by slot and age, from the given slot on.
func (s *Snapshot) Tasks(service, fromSlot uint64) iter.Seq[*messages.Task] {
	return taskTable.Group(s.db, key{a: service, b: fromSlot})
}

// slotTasks returns the tasks of one slot, oldest first.
func (s *Snapshot) slotTasks(service, slot uint64) (tasks []*messages.Task) {
	for task := range s.Tasks(service, slot) {
		if task.Slot != slot {
			break
		}
		tasks = append(tasks, task)
	}
	return tasks
}

// LastTask returns the newest task of a slot. If that was a successor and has ended, it returns the task that it was
// to replace, as long as that has not ended too.
func (s *Snapshot) LastTask(service, slot uint64) *messages.Task {
	var newest, newestActive *messages.Task
	for task := range s.Tasks(service, slot) {
		if task.Slot != slot {
			break
		}
		newest = task
		if !task.Ended() {
			newestActive = task
		}
	}
	if newestActive != nil && newest.Handover != nil {
		return newestActive
	}
	return newest
}

// TasksOn visits the tasks that were placed on a node, ended ones too, oldest first.
func (s *Snapshot) TasksOn(node uint64) iter.Seq[*messages.Task] {
	return func(yield func(*messages.Task) bool) {
		for _, task := range nodeTasks.Get(s.db, key{a: node}).list() {
			if !yield(taskTable.Get(s.db, task)) {
				return
			}
		}
	}
}

// Attempts returns what a slot has spent in this iteration.
func (s *Snapshot) Attempts(service, slot uint64) *plumbing.Attempts {
	return attemptsTable.Get(s.db, key{a: service, b: slot})
}

// Provider returns a node or a pool by ID.
func (s *Snapshot) Provider(id uint64) *plumbing.Provider { return providerTable.Get(s.db, key{a: id}) }

// Tombstones visits the providers whose removal is still on record.
func (s *Snapshot) Tombstones() iter.Seq[*plumbing.Tombstone] { return tombstoneTable.Values(s.db) }

// NodeNamed returns the node that has the name now.
func (s *Snapshot) NodeNamed(node string) *plumbing.Provider {
	return s.Provider(providerIDs.Get(s.db, name{nodeScope, node}))
}

// NodeResources returns a node and what its live tasks hold. It is the zero value if there is no such node.
func (s *Snapshot) NodeResources(node uint64) fit.NodeResources {
	return nodeResources.Get(s.db, key{a: node})
}

// NodeCount returns how many nodes there are.
func (s *Snapshot) NodeCount() int { return nodeResources.Len(s.db) }

// AllNodeResources visits every node, by ID.
func (s *Snapshot) AllNodeResources() iter.Seq[fit.NodeResources] { return nodeResources.Values(s.db) }

// NodesFrom visits the nodes that have names, by name, from the given one on.
func (s *Snapshot) NodesFrom(node string) iter.Seq[fit.NodeResources] {
	return lookUp(providerIDs.Group(s.db, name{nodeScope, node}), s.NodeResources)
}

// CountsByNode visits the nodes that have a record of the service's tasks, by ID.
func (s *Snapshot) CountsByNode(service uint64) iter.Seq2[uint64, fit.NodeCounts] {
	return func(yield func(uint64, fit.NodeCounts) bool) {
		nodeCounts.GroupRows(s.db, key{a: service})(func(at key, c fit.NodeCounts) bool { return yield(at.b, c) })
	}
}

// CountsOn counts a service's tasks on one node.
func (s *Snapshot) CountsOn(service, node uint64) fit.NodeCounts {
	return nodeCounts.Get(s.db, key{a: service, b: node})
}

// Pool returns a pool by name.
func (s *Snapshot) Pool(pool string) *plumbing.Provider {
	return s.Provider(providerIDs.Get(s.db, name{poolScope, pool}))
}

// Pools visits the pools by name.
func (s *Snapshot) Pools() iter.Seq[*plumbing.Provider] {
	return lookUp(providerIDs.Group(s.db, name{scope: poolScope}), s.Provider)
}

// Holder returns the ID of the task that holds a pool's value, or zero.
func (s *Snapshot) Holder(pool, value string) uint64 {
	return valueHolders.Get(s.db, name{pool, value})
}

// HeldValues visits the values of a pool that tasks hold.
func (s *Snapshot) HeldValues(pool string) iter.Seq[string] {
	return func(yield func(string) bool) {
		valueHolders.GroupRows(s.db, name{scope: pool})(func(at name, _ uint64) bool { return yield(at.text) })
	}
}

// HeldCount returns how many values of a pool are held.
func (s *Snapshot) HeldCount(pool string) uint64 {
	return uint64(heldCounts.Get(s.db, name{text: pool}))
}

// Events visits the events with an ID above the given one, oldest first.
func (s *Snapshot) Events(after uint64) iter.Seq[*messages.Event] {
	return eventTable.From(s.db, key{a: after, b: 1})
}

// Credential returns a credential by ID.
func (s *Snapshot) Credential(id string) *plumbing.Credential {
	return credentialTable.Get(s.db, name{text: id})
}

// Credentials visits the credentials by ID, even those that have expired.
func (s *Snapshot) Credentials() iter.Seq[*plumbing.Credential] { return credentialTable.Values(s.db) }

// Entry returns an entry by key.
func (s *Snapshot) Entry(key string) *messages.Entry { return entryTable.Get(s.db, name{text: key}) }

// EntriesFrom visits the entries by key, from the given one on.
func (s *Snapshot) EntriesFrom(key string) iter.Seq[*messages.Entry] {
	return entryTable.From(s.db, name{text: key})
}

// Identity returns the identity in an agent's journal.
func (s *Snapshot) Identity() *plumbing.AgentIdentity { return identityTable.Get(s.db, key{}) }

// JournalEntry returns a task's entry in an agent's journal.
func (s *Snapshot) JournalEntry(task uint64) *plumbing.JournalEntry {
	return journalTable.Get(s.db, key{a: task})
}

// JournalEntries visits an agent's journal, oldest first.
func (s *Snapshot) JournalEntries() iter.Seq[*plumbing.JournalEntry] {
	return journalTable.Values(s.db)
}
