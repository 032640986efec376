package registry

import (
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Writer applies operations to a registry. It is not safe for concurrent use.
type Writer struct {
	// live changes with every operation, and is shown to a reader only by SealInPlace.
	live     *Snapshot
	sections map[string]*Writer
	tables   []journal
	size     int

	// Of the operation in hand: its time, its copy of the meta record if it has changed that, and the
	// size to which an undo returns.
	now      int64
	draft    *plumbing.Meta
	keptSize int

	metas       editor[*plumbing.Meta]
	services    editor[*plumbing.Service]
	revisions   editor[*messages.Revision]
	items       editor[*plumbing.ItemPage]
	progress    editor[*plumbing.ProgressPage]
	attempts    editor[*plumbing.Attempts]
	tasks       editor[*messages.Task]
	providers   editor[*plumbing.Provider]
	tombstones  editor[*plumbing.Tombstone]
	events      editor[*messages.Event]
	receipts    editor[*plumbing.Receipt]
	credentials editor[*plumbing.Credential]
	entries     editor[*messages.Entry]
	identities  editor[*plumbing.AgentIdentity]
	runs        editor[*plumbing.JournalEntry]
	servers     editor[*plumbing.Server]
	musters     editor[*messages.GangPlacement]
	secrets     editor[*plumbing.Secret]
	volumes     editor[*messages.Volume]
}

// NewWriter returns the writer of an empty registry.
func NewWriter() *Writer {
	w := &Writer{live: newSnapshot(), sections: make(map[string]*Writer)}
	w.metas, w.services, w.revisions = newTable(w, metaKind), newTable(w, serviceKind), newTable(w, revisionKind)
	w.items, w.progress, w.attempts = newTable(w, itemKind), newTable(w, progressKind), newTable(w, attemptsKind)
	w.tasks, w.providers, w.tombstones = newTable(w, taskKind), newTable(w, providerKind), newTable(w, tombstoneKind)
	w.events, w.receipts, w.credentials = newTable(w, eventKind), newTable(w, receiptKind), newTable(w, credentialKind)
	w.entries, w.identities, w.runs = newTable(w, entryKind), newTable(w, identityKind), newTable(w, runKind)
	w.servers, w.musters = newTable(w, serverKind), newTable(w, musterKind)
	w.volumes = newTable(w, volumeKind)
	w.secrets = newTable(w, secretKind)
	return w
}

// NewWriterFrom returns a writer that goes on from a snapshot, in constant time.
func NewWriterFrom(snapshot *Snapshot) *Writer {
	w := NewWriter()
	w.live = snapshot.freeze(0, true)
	for at, section := range snapshot.sections.from(name{}) {
		w.sections[at.text] = NewWriterFrom(section)
	}
	return w
}

// Replay replays a log record or a checkpoint's chunk. It must come before any operation.
func (w *Writer) Replay(effects *plumbing.Effects) {
	for _, k := range kinds {
		k.restore(w.live, effects)
	}
	for _, section := range effects.Sections {
		w.section(section.Name).Replay(section.Effects)
		w.live.sections.set(name{text: section.Name}, nil)
	}
}

// RecordWriter records a new writer, and gives a new registry the cluster's name. Storing it fences the
// writer before.
func (w *Writer) RecordWriter(writer, cluster string) {
	w.draft = nil
	meta := w.editMeta()
	meta.Writer = writer
	if meta.Cluster == "" {
		meta.Cluster = cluster
	}
	w.keep()
}

// keep puts what has been done so far beyond the reach of an undo.
func (w *Writer) keep() {
	for _, t := range w.tables {
		t.keep()
	}
	w.keptSize = w.size
}

// undo takes back what the operation in hand has done and not kept.
func (w *Writer) undo() {
	for _, t := range w.tables {
		t.undo()
	}
	w.size, w.draft = w.keptSize, nil
}

// Apply applies an operation on top of those before it. The outcome has no version yet.
func (w *Writer) Apply(op *plumbing.Operation, now time.Time) *plumbing.Outcome {
	if err := checkEncodable(op); err != nil {
		return &plumbing.Outcome{Failure: messages.Failf(invalid, "the request cannot be stored: %v", err)}
	}
	return w.applyIn(op.Section, op, now.UnixNano())
}

// checkEncodable finds text that is not UTF-8, which would fail the whole batch and so abort the
// registrar. It passes over the busiest operations, which store no outside text as it comes.
func checkEncodable(op *plumbing.Operation) error {
	switch op.Kind.(type) {
	case *plumbing.Operation_Reconcile, *plumbing.Operation_Place, *plumbing.Operation_Report:
		return nil
	}
	_, err := proto.Marshal(op)
	return err
}

func (w *Writer) applyIn(path []string, op *plumbing.Operation, now int64) *plumbing.Outcome {
	if len(path) > 0 {
		section := w.section(path[0])
		before := section.size
		outcome := section.applyIn(path[1:], op, now)
		w.size += section.size - before
		return outcome
	}

	w.now, w.draft, w.keptSize = now, nil, w.size
	outcome := &plumbing.Outcome{}
	outcome.Failure = w.dispatch(op, outcome)
	if outcome.Failure != nil {
		w.undo()
		return &plumbing.Outcome{Failure: outcome.Failure, Refusals: outcome.Refusals}
	}
	w.keep()
	return outcome
}

func (w *Writer) dispatch(op *plumbing.Operation, outcome *plumbing.Outcome) *messages.Failure {
	switch kind := op.Kind.(type) {
	case *plumbing.Operation_Apply:
		return w.once(kind.Apply, outcome, func() *messages.Failure { return w.apply(kind.Apply, outcome) })
	case *plumbing.Operation_Act:
		return w.once(kind.Act, outcome, func() *messages.Failure { return w.act(kind.Act, outcome) })
	case *plumbing.Operation_RemovePool:
		return w.once(kind.RemovePool, outcome, func() *messages.Failure { return w.removePool(kind.RemovePool.GetName()) })
	case *plumbing.Operation_Reconcile:
		return w.reconcile(kind.Reconcile)
	case *plumbing.Operation_Place:
		return w.place(kind.Place, outcome)
	case *plumbing.Operation_Report:
		w.report(kind.Report, outcome)
		// A report may have been on its way when its node was removed.
		w.forgetIfVacated(kind.Report.GetNode())
	case *plumbing.Operation_AdmitProvider:
		return w.admit(kind.AdmitProvider, outcome)
	case *plumbing.Operation_RemoveProvider:
		return w.removeProvider(kind.RemoveProvider)
	case *plumbing.Operation_RegisterNode:
		return w.registerNode(kind.RegisterNode, outcome)
	case *plumbing.Operation_ConnectNode:
		return w.connectNode(kind.ConnectNode, outcome)
	case *plumbing.Operation_JoinNode:
		return w.joinNode(kind.JoinNode, outcome)
	case *plumbing.Operation_SetDrivers:
		return w.setDrivers(kind.SetDrivers)
	case *plumbing.Operation_ForgetVolume:
		return w.once(kind.ForgetVolume, outcome, func() *messages.Failure { return w.forgetVolume(kind.ForgetVolume, outcome) })
	case *plumbing.Operation_AdoptVolumes:
		w.adoptVolumes(kind.AdoptVolumes)
	case *plumbing.Operation_EndRestore:
		w.endRestore()
	case *plumbing.Operation_MarkUnreachable:
		return w.markUnreachable(kind.MarkUnreachable)
	case *plumbing.Operation_Evict:
		w.evict(kind.Evict)
	case *plumbing.Operation_EndRebalance:
		w.balanced(kind.EndRebalance)
	case *plumbing.Operation_ChangeNode:
		return w.once(kind.ChangeNode, outcome, func() *messages.Failure { return w.changeNode(kind.ChangeNode, outcome) })
	case *plumbing.Operation_RegisterServer:
		return w.registerServer(kind.RegisterServer)
	case *plumbing.Operation_RemoveServer:
		return w.once(kind.RemoveServer, outcome, func() *messages.Failure { return w.removeServer(kind.RemoveServer.GetName()) })
	case *plumbing.Operation_PutCredential:
		return w.putCredential(kind.PutCredential)
	case *plumbing.Operation_RevokeToken:
		return w.once(kind.RevokeToken, outcome, func() *messages.Failure { return w.revoke(kind.RevokeToken.GetId()) })
	case *plumbing.Operation_Publish:
		return w.publish(kind.Publish)
	case *plumbing.Operation_SetForwarding:
		return w.setForwarding(kind.SetForwarding)
	case *plumbing.Operation_PutSecret:
		return w.once(kind.PutSecret, outcome, func() *messages.Failure { return w.putSecret(kind.PutSecret, outcome) })
	case *plumbing.Operation_RemoveSecret:
		return w.once(kind.RemoveSecret, outcome, func() *messages.Failure { return w.removeSecret(kind.RemoveSecret) })
	case *plumbing.Operation_RecordExec:
		return w.once(kind.RecordExec, outcome, func() *messages.Failure { return w.recordExec(kind.RecordExec, outcome) })
	case *plumbing.Operation_Refuse:
		return w.once(kind.Refuse, outcome, kind.Refuse.GetRefusal)
	case *plumbing.Operation_EditEntries:
		return w.once(kind.EditEntries, outcome, func() *messages.Failure { w.editEntries(kind.EditEntries); return nil })
	case *plumbing.Operation_EditJournal:
		w.editJournal(kind.EditJournal)
	}
	return nil
}

// Size estimates the encoded size of the effects so far. It is zero only if there are none.
func (w *Writer) Size() int { return w.size }

// EndBatch ends a batch. It returns the batch's effects, and the snapshot that they lead to.
func (w *Writer) EndBatch(version uint64) (*plumbing.Effects, *Snapshot) {
	effects := w.drain(version)
	return effects, w.live.freeze(version, false)
}

// EndBatchInPlace is Seal without the cost of copying what the next batch changes. Its snapshot is good
// only until the next operation.
func (w *Writer) EndBatchInPlace(version uint64) (*plumbing.Effects, *Snapshot) {
	effects, view := w.drain(version), *w.live
	view.version = version
	return effects, &view
}

func (w *Writer) drain(version uint64) *plumbing.Effects {
	effects := &plumbing.Effects{Put: &plumbing.Objects{}, Deleted: &plumbing.Objects{}}
	for _, t := range w.tables {
		t.drain(effects)
	}
	for _, section := range slices.Sorted(maps.Keys(w.sections)) {
		nested, at := w.sections[section], name{text: section}
		changed := nested.size > 0
		if !changed && w.live.sections.get(at) != nil {
			continue
		}
		inner, snapshot := nested.EndBatch(version)
		w.live.sections.set(at, snapshot)
		if changed {
			effects.Sections = append(effects.Sections, &plumbing.SectionEffects{Name: section, Effects: inner})
		}
	}
	w.size = 0
	return effects
}

func (w *Writer) section(section string) *Writer {
	if w.sections[section] == nil {
		w.sections[section] = NewWriter()
	}
	return w.sections[section]
}

// editMeta returns a meta record that the operation in hand may change.
func (w *Writer) editMeta() *plumbing.Meta {
	if w.draft == nil {
		w.draft = &plumbing.Meta{}
		if meta := w.live.Meta(); meta != nil {
			proto.Merge(w.draft, meta)
		}
		w.metas.put(w.draft)
	}
	return w.draft
}

// issue returns the next number of a sequence.
func issue(last *uint64) uint64 {
	*last++
	return *last
}
