package registry

import (
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// kinds lists every kind of stored object.
var kinds = []interface {
	restore(*Snapshot, *plumbing.Effects)
	dump(*Snapshot, *chunker) bool
}{
	metaKind, serviceKind, revisionKind, itemKind, progressKind, attemptsKind, taskKind, providerKind,
	secretKind, tombstoneKind, eventKind, receiptKind, credentialKind, entryKind, identityKind, runKind, serverKind, musterKind,
	volumeKind,
}

var metaKind = &kind[key, *plumbing.Meta]{
	rows:   func(s *Snapshot) index[key, *plumbing.Meta] { return s.metas },
	column: func(o *plumbing.Objects) *[]*plumbing.Meta { return &o.Metas },
	key:    func(*plumbing.Meta) key { return key{} },
	stub:   func(*plumbing.Meta) *plumbing.Meta { return &plumbing.Meta{} },
}

var serviceKind = &kind[key, *plumbing.Service]{
	rows:   func(s *Snapshot) index[key, *plumbing.Service] { return s.services },
	column: func(o *plumbing.Objects) *[]*plumbing.Service { return &o.Services },
	key:    func(v *plumbing.Service) key { return key{a: v.Id} },
	stub:   func(v *plumbing.Service) *plumbing.Service { return &plumbing.Service{Id: v.Id} },
	derive: (*Snapshot).deriveService,
}

var revisionKind = &kind[key, *messages.Revision]{
	rows:   func(s *Snapshot) index[key, *messages.Revision] { return s.revisions },
	column: func(o *plumbing.Objects) *[]*messages.Revision { return &o.Revisions },
	key:    func(v *messages.Revision) key { return key{a: v.Service, b: uint64(v.Number)} },
	stub: func(v *messages.Revision) *messages.Revision {
		return &messages.Revision{Service: v.Service, Number: v.Number}
	},
	derive: (*Snapshot).deriveRevision,
}

var itemKind = &kind[key, *plumbing.ItemPage]{
	rows:   func(s *Snapshot) index[key, *plumbing.ItemPage] { return s.items },
	column: func(o *plumbing.Objects) *[]*plumbing.ItemPage { return &o.ItemPages },
	key:    func(v *plumbing.ItemPage) key { return key{a: v.Service, b: v.Page} },
	stub: func(v *plumbing.ItemPage) *plumbing.ItemPage {
		return &plumbing.ItemPage{Service: v.Service, Page: v.Page}
	},
}

var progressKind = &kind[key, *plumbing.ProgressPage]{
	rows:   func(s *Snapshot) index[key, *plumbing.ProgressPage] { return s.progress },
	column: func(o *plumbing.Objects) *[]*plumbing.ProgressPage { return &o.ProgressPages },
	key:    func(v *plumbing.ProgressPage) key { return key{a: v.Service, b: v.Page} },
	stub: func(v *plumbing.ProgressPage) *plumbing.ProgressPage {
		return &plumbing.ProgressPage{Service: v.Service, Page: v.Page}
	},
	derive: (*Snapshot).deriveProgress,
	weigh:  func(v *plumbing.ProgressPage) int { return 16 + 8*(len(v.Succeeded)+len(v.Failed)) },
}

var attemptsKind = &kind[key, *plumbing.Attempts]{
	rows:   func(s *Snapshot) index[key, *plumbing.Attempts] { return s.attempts },
	column: func(o *plumbing.Objects) *[]*plumbing.Attempts { return &o.Attempts },
	key:    func(v *plumbing.Attempts) key { return key{a: v.Service, b: v.Slot} },
	stub: func(v *plumbing.Attempts) *plumbing.Attempts {
		return &plumbing.Attempts{Service: v.Service, Slot: v.Slot}
	},
}

var taskKind = &kind[key, *messages.Task]{
	rows:   func(s *Snapshot) index[key, *messages.Task] { return s.tasks },
	column: func(o *plumbing.Objects) *[]*messages.Task { return &o.Tasks },
	key:    func(v *messages.Task) key { return key{v.Service, v.Slot, v.Id} },
	stub: func(v *messages.Task) *messages.Task {
		return &messages.Task{Service: v.Service, Slot: v.Slot, Id: v.Id, Node: v.Node}
	},
	derive: (*Snapshot).deriveTask,
	weigh: func(v *messages.Task) int {
		return 32 + 28*int(count(v.Node != 0)) + len(v.Item) + len(v.Reason) + 32*(len(v.Grants)+len(v.Devices)+len(v.Ports)+len(v.Handover.GetVictims()))
	},
}

var providerKind = &kind[key, *plumbing.Provider]{
	rows:   func(s *Snapshot) index[key, *plumbing.Provider] { return s.providers },
	column: func(o *plumbing.Objects) *[]*plumbing.Provider { return &o.Providers },
	key:    func(v *plumbing.Provider) key { return key{a: v.Id} },
	stub:   func(v *plumbing.Provider) *plumbing.Provider { return &plumbing.Provider{Id: v.Id} },
	derive: (*Snapshot).deriveProvider,
}

var tombstoneKind = &kind[key, *plumbing.Tombstone]{
	rows:   func(s *Snapshot) index[key, *plumbing.Tombstone] { return s.tombstones },
	column: func(o *plumbing.Objects) *[]*plumbing.Tombstone { return &o.Tombstones },
	key:    func(v *plumbing.Tombstone) key { return key{a: v.Provider.GetId()} },
	stub: func(v *plumbing.Tombstone) *plumbing.Tombstone {
		return &plumbing.Tombstone{Provider: &plumbing.Provider{Id: v.Provider.GetId()}}
	},
}

var eventKind = &kind[key, *messages.Event]{
	rows:   func(s *Snapshot) index[key, *messages.Event] { return s.events },
	column: func(o *plumbing.Objects) *[]*messages.Event { return &o.Events },
	key:    func(v *messages.Event) key { return key{a: v.Id} },
	stub:   func(v *messages.Event) *messages.Event { return &messages.Event{Id: v.Id} },
}

var receiptKind = &kind[name, *plumbing.Receipt]{
	rows:   func(s *Snapshot) index[name, *plumbing.Receipt] { return s.receipts },
	column: func(o *plumbing.Objects) *[]*plumbing.Receipt { return &o.Receipts },
	key:    func(v *plumbing.Receipt) name { return name{text: v.RequestId} },
	stub:   func(v *plumbing.Receipt) *plumbing.Receipt { return &plumbing.Receipt{RequestId: v.RequestId} },
	derive: (*Snapshot).deriveReceipt,
}

var credentialKind = &kind[name, *plumbing.Credential]{
	rows:   func(s *Snapshot) index[name, *plumbing.Credential] { return s.credentials },
	column: func(o *plumbing.Objects) *[]*plumbing.Credential { return &o.Credentials },
	key:    func(v *plumbing.Credential) name { return name{text: v.Id} },
	stub:   func(v *plumbing.Credential) *plumbing.Credential { return &plumbing.Credential{Id: v.Id} },
}

var entryKind = &kind[name, *messages.Entry]{
	rows:   func(s *Snapshot) index[name, *messages.Entry] { return s.entries },
	column: func(o *plumbing.Objects) *[]*messages.Entry { return &o.Entries },
	key:    func(v *messages.Entry) name { return name{text: v.Key} },
	stub:   func(v *messages.Entry) *messages.Entry { return &messages.Entry{Key: v.Key} },
}

var identityKind = &kind[key, *plumbing.AgentIdentity]{
	rows:   func(s *Snapshot) index[key, *plumbing.AgentIdentity] { return s.identities },
	column: func(o *plumbing.Objects) *[]*plumbing.AgentIdentity { return &o.Identities },
	key:    func(*plumbing.AgentIdentity) key { return key{} },
	stub:   func(*plumbing.AgentIdentity) *plumbing.AgentIdentity { return &plumbing.AgentIdentity{} },
}

var runKind = &kind[key, *plumbing.JournalEntry]{
	rows:   func(s *Snapshot) index[key, *plumbing.JournalEntry] { return s.runs },
	column: func(o *plumbing.Objects) *[]*plumbing.JournalEntry { return &o.Runs },
	key:    func(v *plumbing.JournalEntry) key { return key{a: v.Task.GetId()} },
	stub: func(v *plumbing.JournalEntry) *plumbing.JournalEntry {
		return &plumbing.JournalEntry{Task: &messages.Task{Id: v.Task.GetId()}}
	},
	derive: func(s *Snapshot, old, next *plumbing.JournalEntry) { s.deriveTally(old.GetTask(), next.GetTask()) },
}

var serverKind = &kind[name, *plumbing.Server]{
	rows:   func(s *Snapshot) index[name, *plumbing.Server] { return s.servers },
	column: func(o *plumbing.Objects) *[]*plumbing.Server { return &o.Servers },
	key:    func(v *plumbing.Server) name { return name{text: v.Key} },
	stub:   func(v *plumbing.Server) *plumbing.Server { return &plumbing.Server{Key: v.Key} },
}

var musterKind = &kind[key, *messages.GangPlacement]{
	rows:   func(s *Snapshot) index[key, *messages.GangPlacement] { return s.musters },
	column: func(o *plumbing.Objects) *[]*messages.GangPlacement { return &o.GangPlacements },
	key:    func(v *messages.GangPlacement) key { return key{a: v.Service} },
	stub: func(v *messages.GangPlacement) *messages.GangPlacement {
		return &messages.GangPlacement{Service: v.Service}
	},
}
