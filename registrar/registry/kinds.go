package registry

import "github.com/troupe/troupe/messages"

// kinds lists every kind of stored object.
var kinds = []interface {
	restore(*Snapshot, *messages.Effects)
	dump(*Snapshot, *chunker) bool
}{
	metaKind, serviceKind, revisionKind, itemKind, progressKind, attemptsKind, taskKind, providerKind,
	secretKind, tombstoneKind, eventKind, receiptKind, credentialKind, entryKind, identityKind, runKind, serverKind, musterKind,
	volumeKind,
}

var metaKind = &kind[key, *messages.Meta]{
	rows:   func(s *Snapshot) index[key, *messages.Meta] { return s.metas },
	column: func(o *messages.Objects) *[]*messages.Meta { return &o.Metas },
	key:    func(*messages.Meta) key { return key{} },
	stub:   func(*messages.Meta) *messages.Meta { return &messages.Meta{} },
}

var serviceKind = &kind[key, *messages.Service]{
	rows:   func(s *Snapshot) index[key, *messages.Service] { return s.services },
	column: func(o *messages.Objects) *[]*messages.Service { return &o.Services },
	key:    func(v *messages.Service) key { return key{a: v.Id} },
	stub:   func(v *messages.Service) *messages.Service { return &messages.Service{Id: v.Id} },
	derive: (*Snapshot).deriveService,
}

var revisionKind = &kind[key, *messages.Revision]{
	rows:   func(s *Snapshot) index[key, *messages.Revision] { return s.revisions },
	column: func(o *messages.Objects) *[]*messages.Revision { return &o.Revisions },
	key:    func(v *messages.Revision) key { return key{a: v.Service, b: uint64(v.Number)} },
	stub: func(v *messages.Revision) *messages.Revision {
		return &messages.Revision{Service: v.Service, Number: v.Number}
	},
	derive: (*Snapshot).deriveRevision,
}

var itemKind = &kind[key, *messages.ItemPage]{
	rows:   func(s *Snapshot) index[key, *messages.ItemPage] { return s.items },
	column: func(o *messages.Objects) *[]*messages.ItemPage { return &o.ItemPages },
	key:    func(v *messages.ItemPage) key { return key{a: v.Service, b: v.Page} },
	stub: func(v *messages.ItemPage) *messages.ItemPage {
		return &messages.ItemPage{Service: v.Service, Page: v.Page}
	},
}

var progressKind = &kind[key, *messages.ProgressPage]{
	rows:   func(s *Snapshot) index[key, *messages.ProgressPage] { return s.progress },
	column: func(o *messages.Objects) *[]*messages.ProgressPage { return &o.ProgressPages },
	key:    func(v *messages.ProgressPage) key { return key{a: v.Service, b: v.Page} },
	stub: func(v *messages.ProgressPage) *messages.ProgressPage {
		return &messages.ProgressPage{Service: v.Service, Page: v.Page}
	},
	derive: (*Snapshot).deriveProgress,
	weigh:  func(v *messages.ProgressPage) int { return 16 + 8*(len(v.Succeeded)+len(v.Failed)) },
}

var attemptsKind = &kind[key, *messages.Attempts]{
	rows:   func(s *Snapshot) index[key, *messages.Attempts] { return s.attempts },
	column: func(o *messages.Objects) *[]*messages.Attempts { return &o.Attempts },
	key:    func(v *messages.Attempts) key { return key{a: v.Service, b: v.Slot} },
	stub: func(v *messages.Attempts) *messages.Attempts {
		return &messages.Attempts{Service: v.Service, Slot: v.Slot}
	},
}

var taskKind = &kind[key, *messages.Task]{
	rows:   func(s *Snapshot) index[key, *messages.Task] { return s.tasks },
	column: func(o *messages.Objects) *[]*messages.Task { return &o.Tasks },
	key:    func(v *messages.Task) key { return key{v.Service, v.Slot, v.Id} },
	stub: func(v *messages.Task) *messages.Task {
		return &messages.Task{Service: v.Service, Slot: v.Slot, Id: v.Id, Node: v.Node}
	},
	derive: (*Snapshot).deriveTask,
	weigh: func(v *messages.Task) int {
		return 32 + 28*int(count(v.Node != 0)) + len(v.Item) + len(v.Reason) + 32*(len(v.Grants)+len(v.Devices)+len(v.Ports)+len(v.Handover.GetVictims()))
	},
}

var providerKind = &kind[key, *messages.Provider]{
	rows:   func(s *Snapshot) index[key, *messages.Provider] { return s.providers },
	column: func(o *messages.Objects) *[]*messages.Provider { return &o.Providers },
	key:    func(v *messages.Provider) key { return key{a: v.Id} },
	stub:   func(v *messages.Provider) *messages.Provider { return &messages.Provider{Id: v.Id} },
	derive: (*Snapshot).deriveProvider,
}

var tombstoneKind = &kind[key, *messages.Tombstone]{
	rows:   func(s *Snapshot) index[key, *messages.Tombstone] { return s.tombstones },
	column: func(o *messages.Objects) *[]*messages.Tombstone { return &o.Tombstones },
	key:    func(v *messages.Tombstone) key { return key{a: v.Provider.GetId()} },
	stub: func(v *messages.Tombstone) *messages.Tombstone {
		return &messages.Tombstone{Provider: &messages.Provider{Id: v.Provider.GetId()}}
	},
}

var eventKind = &kind[key, *messages.Event]{
	rows:   func(s *Snapshot) index[key, *messages.Event] { return s.events },
	column: func(o *messages.Objects) *[]*messages.Event { return &o.Events },
	key:    func(v *messages.Event) key { return key{a: v.Id} },
	stub:   func(v *messages.Event) *messages.Event { return &messages.Event{Id: v.Id} },
}

var receiptKind = &kind[name, *messages.Receipt]{
	rows:   func(s *Snapshot) index[name, *messages.Receipt] { return s.receipts },
	column: func(o *messages.Objects) *[]*messages.Receipt { return &o.Receipts },
	key:    func(v *messages.Receipt) name { return name{text: v.RequestId} },
	stub:   func(v *messages.Receipt) *messages.Receipt { return &messages.Receipt{RequestId: v.RequestId} },
	derive: (*Snapshot).deriveReceipt,
}

var credentialKind = &kind[name, *messages.Credential]{
	rows:   func(s *Snapshot) index[name, *messages.Credential] { return s.credentials },
	column: func(o *messages.Objects) *[]*messages.Credential { return &o.Credentials },
	key:    func(v *messages.Credential) name { return name{text: v.Id} },
	stub:   func(v *messages.Credential) *messages.Credential { return &messages.Credential{Id: v.Id} },
}

var entryKind = &kind[name, *messages.Entry]{
	rows:   func(s *Snapshot) index[name, *messages.Entry] { return s.entries },
	column: func(o *messages.Objects) *[]*messages.Entry { return &o.Entries },
	key:    func(v *messages.Entry) name { return name{text: v.Key} },
	stub:   func(v *messages.Entry) *messages.Entry { return &messages.Entry{Key: v.Key} },
}

var identityKind = &kind[key, *messages.Identity]{
	rows:   func(s *Snapshot) index[key, *messages.Identity] { return s.identities },
	column: func(o *messages.Objects) *[]*messages.Identity { return &o.Identities },
	key:    func(*messages.Identity) key { return key{} },
	stub:   func(*messages.Identity) *messages.Identity { return &messages.Identity{} },
}

var runKind = &kind[key, *messages.Run]{
	rows:   func(s *Snapshot) index[key, *messages.Run] { return s.runs },
	column: func(o *messages.Objects) *[]*messages.Run { return &o.Runs },
	key:    func(v *messages.Run) key { return key{a: v.Task.GetId()} },
	stub:   func(v *messages.Run) *messages.Run { return &messages.Run{Task: &messages.Task{Id: v.Task.GetId()}} },
	derive: func(s *Snapshot, old, next *messages.Run) { s.deriveTally(old.GetTask(), next.GetTask()) },
}

var serverKind = &kind[name, *messages.Server]{
	rows:   func(s *Snapshot) index[name, *messages.Server] { return s.servers },
	column: func(o *messages.Objects) *[]*messages.Server { return &o.Servers },
	key:    func(v *messages.Server) name { return name{text: v.Key} },
	stub:   func(v *messages.Server) *messages.Server { return &messages.Server{Key: v.Key} },
}

var musterKind = &kind[key, *messages.Muster]{
	rows:   func(s *Snapshot) index[key, *messages.Muster] { return s.musters },
	column: func(o *messages.Objects) *[]*messages.Muster { return &o.Musters },
	key:    func(v *messages.Muster) key { return key{a: v.Service} },
	stub:   func(v *messages.Muster) *messages.Muster { return &messages.Muster{Service: v.Service} },
}
