package registry

import (
	"iter"
	"sync/atomic"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Snapshot is the registry at one version. Nothing that it returns may be changed. A lookup that
// finds nothing returns nil.
type Snapshot struct {
	version  uint64
	sections index[name, *Snapshot]

	metas       index[key, *plumbing.Meta]
	services    index[key, *plumbing.Service]
	revisions   index[key, *messages.Revision]
	items       index[key, *plumbing.ItemPage]
	progress    index[key, *plumbing.ProgressPage]
	attempts    index[key, *plumbing.Attempts]
	tasks       index[key, *messages.Task]
	providers   index[key, *plumbing.Provider]
	tombstones  index[key, *plumbing.Tombstone]
	events      index[key, *messages.Event]
	receipts    index[name, *plumbing.Receipt]
	credentials index[name, *plumbing.Credential]
	entries     index[name, *messages.Entry]
	identities  index[key, *plumbing.AgentIdentity]
	runs        index[key, *plumbing.JournalEntry]
	servers     index[name, *plumbing.Server]
	musters     index[key, *messages.GangPlacement]
	secrets     index[name, *plumbing.Secret]
	volumes     index[name, *messages.Volume]

	// The rest is derived. The comments give the keys.
	serviceIDs  index[name, uint64]               // namespace, name
	providerIDs index[name, uint64]               // kind, name
	nodeKeys    index[name, uint64]               // agent's key, node
	rooms       index[key, fit.NodeResources]     // node
	rosters     index[key, roster]                // node
	presence    index[key, fit.NodeCounts]        // service, node
	tallies     index[key, TaskCounts]            // service, iteration, revision
	finished    index[key, finished]              // service
	holders     index[name, uint64]               // pool, value
	held        index[name, int64]                // pool
	receiptAges index[key, *plumbing.Receipt]     // time, hash of the request ID
	bound       index[key, *messages.Revision]    // service, revision
	mentions    index[name, *messages.Revision]   // namespace and stem, service and revision
	departing   index[key, *plumbing.Service]     // service
	published   index[key, uint64]                // protocol and number
	unbound     index[key, *plumbing.PortProblem] // protocol and number, node, position
}

func newSnapshot() *Snapshot {
	return &Snapshot{
		sections: named[*Snapshot](), metas: numbered[*plumbing.Meta](),
		services: numbered[*plumbing.Service](), revisions: numbered[*messages.Revision](),
		items: numbered[*plumbing.ItemPage](), progress: numbered[*plumbing.ProgressPage](),
		attempts: numbered[*plumbing.Attempts](), tasks: numbered[*messages.Task](),
		providers: numbered[*plumbing.Provider](), tombstones: numbered[*plumbing.Tombstone](),
		events: numbered[*messages.Event](), receipts: named[*plumbing.Receipt](),
		credentials: named[*plumbing.Credential](), entries: named[*messages.Entry](), secrets: named[*plumbing.Secret](),
		identities: numbered[*plumbing.AgentIdentity](), runs: numbered[*plumbing.JournalEntry](), servers: named[*plumbing.Server](),
		serviceIDs: named[uint64](), providerIDs: named[uint64](), rooms: numbered[fit.NodeResources](),
		rosters: numbered[roster](), presence: numbered[fit.NodeCounts](), tallies: numbered[TaskCounts](),
		finished: numbered[finished](), holders: named[uint64](), held: named[int64](),
		receiptAges: numbered[*plumbing.Receipt](), musters: numbered[*messages.GangPlacement](), bound: numbered[*messages.Revision](),
		nodeKeys: named[uint64](), mentions: named[*messages.Revision](), departing: numbered[*plumbing.Service](),
		volumes:   named[*messages.Volume](),
		published: numbered[uint64](), unbound: numbered[*plumbing.PortProblem](),
	}
}

func (s *Snapshot) freeze(version uint64, thaw bool) *Snapshot {
	return &Snapshot{
		version: version, secrets: s.secrets.freeze(thaw), sections: s.sections.freeze(thaw), metas: s.metas.freeze(thaw),
		services: s.services.freeze(thaw), revisions: s.revisions.freeze(thaw), items: s.items.freeze(thaw),
		progress: s.progress.freeze(thaw), attempts: s.attempts.freeze(thaw), tasks: s.tasks.freeze(thaw),
		providers: s.providers.freeze(thaw), tombstones: s.tombstones.freeze(thaw), events: s.events.freeze(thaw),
		receipts: s.receipts.freeze(thaw), credentials: s.credentials.freeze(thaw), entries: s.entries.freeze(thaw),
		identities: s.identities.freeze(thaw), runs: s.runs.freeze(thaw), servers: s.servers.freeze(thaw),
		serviceIDs: s.serviceIDs.freeze(thaw), providerIDs: s.providerIDs.freeze(thaw), rooms: s.rooms.freeze(thaw),
		rosters: s.rosters.freeze(thaw), presence: s.presence.freeze(thaw), tallies: s.tallies.freeze(thaw),
		finished: s.finished.freeze(thaw), holders: s.holders.freeze(thaw), held: s.held.freeze(thaw),
		receiptAges: s.receiptAges.freeze(thaw), musters: s.musters.freeze(thaw), bound: s.bound.freeze(thaw),
		nodeKeys: s.nodeKeys.freeze(thaw), mentions: s.mentions.freeze(thaw), departing: s.departing.freeze(thaw),
		volumes:   s.volumes.freeze(thaw),
		published: s.published.freeze(thaw), unbound: s.unbound.freeze(thaw),
	}
}

// Handle gives readers the latest committed snapshot. It is safe for concurrent use.
type Handle struct {
	latest atomic.Pointer[Snapshot]
}

// Snapshot returns the latest snapshot, or nil before the first.
func (h *Handle) Snapshot() *Snapshot { return h.latest.Load() }

// Publish is for the registrar and the replica. They overlap as a server takes the lead, so a snapshot
// older than the latest is passed over.
func (h *Handle) Publish(s *Snapshot) {
	for {
		latest := h.latest.Load()
		if latest != nil && latest.version > s.version || h.latest.CompareAndSwap(latest, s) {
			return
		}
	}
}

// Version rises with every commit.
func (s *Snapshot) Version() uint64 { return s.version }

// Section returns a nested registry as it is at this version. One never written to is empty.
func (s *Snapshot) Section(section string) *Snapshot {
	found := s.sections.get(name{text: section})
	if found == nil {
		found = newSnapshot().freeze(0, false)
	}
	view := *found
	view.version = s.version
	return &view
}

// Meta returns the registry's record about itself.
func (s *Snapshot) Meta() *plumbing.Meta { return s.metas.get(key{}) }

// Service returns a service by ID, even one that is being removed.
func (s *Snapshot) Service(id uint64) *plumbing.Service { return s.services.get(key{a: id}) }

// ServiceNamed returns the service that has the name now.
func (s *Snapshot) ServiceNamed(namespace, service string) *plumbing.Service {
	return s.Service(s.serviceIDs.get(name{namespace, service}))
}

// Services visits all services by ID, even those that are being removed.
func (s *Snapshot) Services() iter.Seq[*plumbing.Service] { return s.services.values() }

// ServicesFrom visits the services that have names, by namespace and name, from the given one on.
func (s *Snapshot) ServicesFrom(namespace, service string) iter.Seq[*plumbing.Service] {
	return func(yield func(*plumbing.Service) bool) {
		for _, id := range s.serviceIDs.from(name{namespace, service}) {
			if !yield(s.Service(id)) {
				return
			}
		}
	}
}

// Revision returns a revision that is recent, or that a live task refers to.
func (s *Snapshot) Revision(service uint64, number uint32) *messages.Revision {
	return s.revisions.get(key{a: service, b: uint64(number)})
}

// Spec returns a service's current spec, or nil for nil.
func (s *Snapshot) Spec(service *plumbing.Service) *messages.ServiceSpec {
	return s.Revision(service.GetId(), service.GetRevision()).GetSpec()
}

// Task returns a task by its key.
func (s *Snapshot) Task(service, slot, id uint64) *messages.Task {
	return s.tasks.get(key{service, slot, id})
}

// Tasks visits a service's tasks by slot and age, from the given slot on.
func (s *Snapshot) Tasks(service, fromSlot uint64) iter.Seq[*messages.Task] {
	return under(s.tasks, key{a: service, b: fromSlot})
}

// LastTask returns the newest task of a slot that has not ended, or else the newest. A slot has two that
// have not only while one takes over from the other.
func (s *Snapshot) LastTask(service, slot uint64) *messages.Task {
	at, last := s.tasks.floor(key{service, slot, ^uint64(0)})
	if at.a != service || at.b != slot {
		return nil
	}
	if last.Ended() && last.Handover != nil {
		for task := range s.Tasks(service, slot) {
			if task.Slot != slot {
				break
			}
			if !task.Ended() {
				last = task
			}
		}
	}
	return last
}

// TasksOn visits the tasks that were placed on a node, ended ones too, oldest first.
func (s *Snapshot) TasksOn(node uint64) iter.Seq[*messages.Task] {
	return func(yield func(*messages.Task) bool) {
		for _, task := range s.rosters.get(key{a: node}).list() {
			if !yield(s.Task(task.service, task.slot, task.id)) {
				return
			}
		}
	}
}

// Attempts returns what a slot has spent in this iteration.
func (s *Snapshot) Attempts(service, slot uint64) *plumbing.Attempts {
	return s.attempts.get(key{a: service, b: slot})
}

// Provider returns a node or a pool by ID.
func (s *Snapshot) Provider(id uint64) *plumbing.Provider { return s.providers.get(key{a: id}) }

// Tombstones visits the providers whose removal is still on record.
func (s *Snapshot) Tombstones() iter.Seq[*plumbing.Tombstone] { return s.tombstones.values() }

// Pool returns a pool by name.
func (s *Snapshot) Pool(pool string) *plumbing.Provider {
	return s.Provider(s.providerIDs.get(name{poolScope, pool}))
}

// Pools visits the pools by name.
func (s *Snapshot) Pools() iter.Seq[*plumbing.Provider] {
	return func(yield func(*plumbing.Provider) bool) {
		for at, id := range s.providerIDs.from(name{scope: poolScope}) {
			if at.scope != poolScope || !yield(s.Provider(id)) {
				return
			}
		}
	}
}

// Holder returns the ID of the task that holds a pool's value, or zero.
func (s *Snapshot) Holder(pool, value string) uint64 { return s.holders.get(name{pool, value}) }

// HeldValues visits the values of a pool that tasks hold.
func (s *Snapshot) HeldValues(pool string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for at := range s.holders.from(name{scope: pool}) {
			if at.scope != pool || !yield(at.text) {
				return
			}
		}
	}
}

// HeldCount returns how many values of a pool are held.
func (s *Snapshot) HeldCount(pool string) uint64 { return uint64(s.held.get(name{text: pool})) }

// Events visits the events with an ID above the given one, oldest first.
func (s *Snapshot) Events(after uint64) iter.Seq[*messages.Event] {
	return func(yield func(*messages.Event) bool) {
		for _, event := range s.events.from(key{a: after, b: 1}) {
			if !yield(event) {
				return
			}
		}
	}
}

// Credential returns a credential by ID.
func (s *Snapshot) Credential(id string) *plumbing.Credential {
	return s.credentials.get(name{text: id})
}

// Credentials visits the credentials by ID, even those that have expired.
func (s *Snapshot) Credentials() iter.Seq[*plumbing.Credential] { return s.credentials.values() }

// Entry returns an entry by key.
func (s *Snapshot) Entry(key string) *messages.Entry { return s.entries.get(name{text: key}) }

// Identity returns the identity in an agent's journal.
func (s *Snapshot) Identity() *plumbing.AgentIdentity { return s.identities.get(key{}) }

// Run returns a task's record in an agent's journal.
func (s *Snapshot) Run(task uint64) *plumbing.JournalEntry { return s.runs.get(key{a: task}) }

// Runs visits an agent's journal, oldest first.
func (s *Snapshot) Runs() iter.Seq[*plumbing.JournalEntry] { return s.runs.values() }

// NodeResources returns a node and what its live tasks hold. It is the zero value if there is no such node.
func (s *Snapshot) NodeResources(node uint64) fit.NodeResources { return s.rooms.get(key{a: node}) }

// NodeCount returns how many nodes there are.
func (s *Snapshot) NodeCount() int { return s.rooms.len() }

// AllNodeResources visits every node, by ID.
func (s *Snapshot) AllNodeResources() iter.Seq[fit.NodeResources] { return s.rooms.values() }

// CountsByNode visits the nodes that have a record of the service's tasks, by ID.
func (s *Snapshot) CountsByNode(service uint64) iter.Seq2[uint64, fit.NodeCounts] {
	return func(yield func(uint64, fit.NodeCounts) bool) {
		for at, counts := range s.presence.from(key{a: service}) {
			if at.a != service || !yield(at.b, counts) {
				return
			}
		}
	}
}

// CountsOn counts a service's tasks on one node.
func (s *Snapshot) CountsOn(service, node uint64) fit.NodeCounts {
	return s.presence.get(key{a: service, b: node})
}

// ServiceID returns the ID of the service that has the name now, or zero.
func (s *Snapshot) ServiceID(namespace, service string) uint64 {
	return s.serviceIDs.get(name{namespace, service})
}

// SpecOf returns the current spec of a service by ID.
func (s *Snapshot) SpecOf(service uint64) *messages.ServiceSpec { return s.Spec(s.Service(service)) }
