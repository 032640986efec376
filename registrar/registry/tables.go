package registry

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/table"
)

// schema is every table of this file, and every index of indexes.go. Each adds itself as it is declared.
var schema = &table.Schema[plumbing.Objects]{}

// kind describes a kind of stored object, which has a list in Objects (store.proto). Snapshots, undo, effects,
// replay, checkpoints and backups all follow from that one declaration.
type kind[K table.Key[K], V table.Object] = table.Kind[plumbing.Objects, K, V]

var metaTable = table.New(schema, kind[key, *plumbing.Meta]{
	List: func(o *plumbing.Objects) *[]*plumbing.Meta { return &o.Metas },
	Key:  func(*plumbing.Meta) key { return key{} },
	Stub: func(*plumbing.Meta) *plumbing.Meta { return &plumbing.Meta{} },
})

var levelTable = table.New(schema, kind[key, *plumbing.Level]{
	List: func(o *plumbing.Objects) *[]*plumbing.Level { return &o.Levels },
	Key:  func(*plumbing.Level) key { return key{} },
	Stub: func(*plumbing.Level) *plumbing.Level { return &plumbing.Level{} },
})

var serviceTable = table.New(schema, kind[key, *plumbing.Service]{
	List:   func(o *plumbing.Objects) *[]*plumbing.Service { return &o.Services },
	Key:    func(v *plumbing.Service) key { return key{a: v.Id} },
	Stub:   func(v *plumbing.Service) *plumbing.Service { return &plumbing.Service{Id: v.Id} },
	Derive: deriveService,
})

var revisionTable = table.New(schema, kind[key, *messages.Revision]{
	List: func(o *plumbing.Objects) *[]*messages.Revision { return &o.Revisions },
	Key:  func(v *messages.Revision) key { return key{a: v.Service, b: uint64(v.Number)} },
	Stub: func(v *messages.Revision) *messages.Revision {
		return &messages.Revision{Service: v.Service, Number: v.Number}
	},
	Derive: func(db *table.DB, old, next *messages.Revision) {
		deriveRevision(db, old, next)
		deriveDependents(db, old, next)
	},
})

var itemTable = table.New(schema, kind[key, *plumbing.ItemPage]{
	List: func(o *plumbing.Objects) *[]*plumbing.ItemPage { return &o.ItemPages },
	Key:  func(v *plumbing.ItemPage) key { return key{a: v.Service, b: v.Page} },
	Stub: func(v *plumbing.ItemPage) *plumbing.ItemPage {
		return &plumbing.ItemPage{Service: v.Service, Page: v.Page}
	},
})

var progressTable = table.New(schema, kind[key, *plumbing.ProgressPage]{
	List: func(o *plumbing.Objects) *[]*plumbing.ProgressPage { return &o.ProgressPages },
	Key:  func(v *plumbing.ProgressPage) key { return key{a: v.Service, b: v.Page} },
	Stub: func(v *plumbing.ProgressPage) *plumbing.ProgressPage {
		return &plumbing.ProgressPage{Service: v.Service, Page: v.Page}
	},
	Derive: deriveProgress,
	Size:   func(v *plumbing.ProgressPage) int { return 16 + 8*(len(v.Succeeded)+len(v.Failed)+len(v.Blocked)) },
})

var resultTable = table.New(schema, kind[key, *plumbing.ResultPage]{
	List: func(o *plumbing.Objects) *[]*plumbing.ResultPage { return &o.ResultPages },
	Key:  func(v *plumbing.ResultPage) key { return key{a: v.Service, b: v.Page} },
	Stub: func(v *plumbing.ResultPage) *plumbing.ResultPage {
		return &plumbing.ResultPage{Service: v.Service, Page: v.Page}
	},
	Derive: deriveResults,
	Size:   sizeOfResults,
})

var endedRunTable = table.New(schema, kind[key, *plumbing.EndedRun]{
	List: func(o *plumbing.Objects) *[]*plumbing.EndedRun { return &o.EndedRuns },
	Key:  func(v *plumbing.EndedRun) key { return key{a: v.Service, b: uint64(v.Iteration)} },
	Stub: func(v *plumbing.EndedRun) *plumbing.EndedRun {
		return &plumbing.EndedRun{Service: v.Service, Iteration: v.Iteration}
	},
})

var serviceNodeTable = table.New(schema, kind[key, *plumbing.ServiceNode]{
	List: func(o *plumbing.Objects) *[]*plumbing.ServiceNode { return &o.ServiceNodes },
	Key:  func(v *plumbing.ServiceNode) key { return key{a: v.Service, b: v.Node} },
	Stub: func(v *plumbing.ServiceNode) *plumbing.ServiceNode {
		return &plumbing.ServiceNode{Service: v.Service, Node: v.Node}
	},
})

var attemptsTable = table.New(schema, kind[key, *plumbing.Attempts]{
	List: func(o *plumbing.Objects) *[]*plumbing.Attempts { return &o.Attempts },
	Key:  func(v *plumbing.Attempts) key { return key{a: v.Service, b: v.Slot} },
	Stub: func(v *plumbing.Attempts) *plumbing.Attempts {
		return &plumbing.Attempts{Service: v.Service, Slot: v.Slot}
	},
})

var taskTable = table.New(schema, kind[key, *messages.Task]{
	List: func(o *plumbing.Objects) *[]*messages.Task { return &o.Tasks },
	Key:  func(v *messages.Task) key { return key{v.Service, v.Slot, v.Id} },
	Stub: func(v *messages.Task) *messages.Task {
		return &messages.Task{Service: v.Service, Slot: v.Slot, Id: v.Id, Node: v.Node}
	},
	Derive: deriveTask,
	Size: func(v *messages.Task) int {
		listed := len(v.Grants) + len(v.Devices) + len(v.Ports) + len(v.Handover.GetVictims())
		listed += 2*len(v.Inputs) + int(count(v.Result != nil))
		return 32 + 28*int(count(v.Node != 0)) + len(v.Item) + len(v.Reason) + 32*listed
	},
})

var gangTable = table.New(schema, kind[key, *messages.GangPlacement]{
	List: func(o *plumbing.Objects) *[]*messages.GangPlacement { return &o.GangPlacements },
	Key:  func(v *messages.GangPlacement) key { return key{a: v.Service} },
	Stub: func(v *messages.GangPlacement) *messages.GangPlacement {
		return &messages.GangPlacement{Service: v.Service}
	},
})

var providerTable = table.New(schema, kind[key, *plumbing.Provider]{
	List:   func(o *plumbing.Objects) *[]*plumbing.Provider { return &o.Providers },
	Key:    func(v *plumbing.Provider) key { return key{a: v.Id} },
	Stub:   func(v *plumbing.Provider) *plumbing.Provider { return &plumbing.Provider{Id: v.Id} },
	Derive: deriveProvider,
	Inner:  func(v *plumbing.Provider) proto.Message { return v.GetNode() },
})

var tombstoneTable = table.New(schema, kind[key, *plumbing.Tombstone]{
	List: func(o *plumbing.Objects) *[]*plumbing.Tombstone { return &o.Tombstones },
	Key:  func(v *plumbing.Tombstone) key { return key{a: v.Provider.GetId()} },
	Stub: func(v *plumbing.Tombstone) *plumbing.Tombstone {
		return &plumbing.Tombstone{Provider: &plumbing.Provider{Id: v.Provider.GetId()}}
	},
})

var volumeTable = table.New(schema, kind[name, *messages.Volume]{
	List: func(o *plumbing.Objects) *[]*messages.Volume { return &o.Volumes },
	Key:  func(v *messages.Volume) name { return volumeKey(v.Namespace, v.Name, v.Owner) },
	Stub: func(v *messages.Volume) *messages.Volume {
		return &messages.Volume{Namespace: v.Namespace, Name: v.Name, Owner: v.Owner}
	},
})

var secretTable = table.New(schema, kind[name, *plumbing.Secret]{
	List: func(o *plumbing.Objects) *[]*plumbing.Secret { return &o.Secrets },
	Key:  func(v *plumbing.Secret) name { return name{v.Namespace, v.Name} },
	Stub: func(v *plumbing.Secret) *plumbing.Secret {
		return &plumbing.Secret{Namespace: v.Namespace, Name: v.Name}
	},
})

var serverTable = table.New(schema, kind[name, *plumbing.Server]{
	List: func(o *plumbing.Objects) *[]*plumbing.Server { return &o.Servers },
	Key:  func(v *plumbing.Server) name { return name{text: v.Key} },
	Stub: func(v *plumbing.Server) *plumbing.Server { return &plumbing.Server{Key: v.Key} },
})

var credentialTable = table.New(schema, kind[name, *plumbing.Credential]{
	List: func(o *plumbing.Objects) *[]*plumbing.Credential { return &o.Credentials },
	Key:  func(v *plumbing.Credential) name { return name{text: v.Id} },
	Stub: func(v *plumbing.Credential) *plumbing.Credential { return &plumbing.Credential{Id: v.Id} },
})

var eventTable = table.New(schema, kind[key, *messages.Event]{
	List: func(o *plumbing.Objects) *[]*messages.Event { return &o.Events },
	Key:  func(v *messages.Event) key { return key{a: v.Id} },
	Stub: func(v *messages.Event) *messages.Event { return &messages.Event{Id: v.Id} },
})

var receiptTable = table.New(schema, kind[name, *plumbing.Receipt]{
	List:   func(o *plumbing.Objects) *[]*plumbing.Receipt { return &o.Receipts },
	Key:    func(v *plumbing.Receipt) name { return name{text: v.RequestId} },
	Stub:   func(v *plumbing.Receipt) *plumbing.Receipt { return &plumbing.Receipt{RequestId: v.RequestId} },
	Derive: deriveReceipt,
})

var entryTable = table.New(schema, kind[name, *messages.Entry]{
	List: func(o *plumbing.Objects) *[]*messages.Entry { return &o.Entries },
	Key:  func(v *messages.Entry) name { return name{text: v.Key} },
	Stub: func(v *messages.Entry) *messages.Entry { return &messages.Entry{Key: v.Key} },
})

var identityTable = table.New(schema, kind[key, *plumbing.AgentIdentity]{
	List: func(o *plumbing.Objects) *[]*plumbing.AgentIdentity { return &o.Identities },
	Key:  func(*plumbing.AgentIdentity) key { return key{} },
	Stub: func(*plumbing.AgentIdentity) *plumbing.AgentIdentity { return &plumbing.AgentIdentity{} },
})

var journalTable = table.New(schema, kind[key, *plumbing.JournalEntry]{
	List: func(o *plumbing.Objects) *[]*plumbing.JournalEntry { return &o.Runs },
	Key:  func(v *plumbing.JournalEntry) key { return key{a: v.Task.GetId()} },
	Stub: func(v *plumbing.JournalEntry) *plumbing.JournalEntry {
		return &plumbing.JournalEntry{Task: &messages.Task{Id: v.Task.GetId()}}
	},
	Derive: func(db *table.DB, old, next *plumbing.JournalEntry) {
		deriveTaskCounts(db, old.GetTask(), next.GetTask())
	},
})
