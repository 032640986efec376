package registry

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/describe"
	"github.com/troupe/troupe/registrar/internal/table"
)

// Writer applies operations to a registry. It is not safe for concurrent use.
type Writer struct {
	// live changes with every operation, and is shown to a reader only by EndBatchInPlace.
	live *Snapshot
	tx   *table.Tx[plumbing.Objects]

	sections map[string]*Writer
	// sectionsSize is what the sections add to Size.
	sectionsSize int

	// now is the time of the present operation, and meta its own copy of that record once it has changed it.
	now  int64
	meta *plumbing.Meta
}

// NewWriter returns the writer of an empty registry.
func NewWriter() *Writer { return newWriter(schema.NewDB()) }

// NewWriterFrom returns a writer that goes on from a snapshot, in a time that does not depend on its size.
func NewWriterFrom(snapshot *Snapshot) *Writer { return newWriter(snapshot.db.Thaw()) }

func newWriter(db *table.DB) *Writer {
	w := &Writer{live: &Snapshot{db: db}, tx: schema.NewTx(db), sections: make(map[string]*Writer)}
	for at, section := range sections.Rows(db) {
		w.sections[at.text] = newWriter(section.Thaw())
	}
	return w
}

// Replay applies a log record or a checkpoint's chunk. It must come before any operation.
func (w *Writer) Replay(effects *plumbing.Effects) {
	schema.Replay(w.live.db, effects.Put, effects.Deleted)
	for _, section := range effects.Sections {
		w.section(section.Name).Replay(section.Effects)
		// The frozen copy is out of date, and the end of the batch makes another.
		sections.Set(w.live.db, name{text: section.Name}, nil)
	}
}

// RecordWriter records a new writer, and gives a new registry the cluster's name. Storing it fences the
// writer before.
func (w *Writer) RecordWriter(writer, cluster string) {
	w.meta = nil
	meta := w.editMeta()
	meta.Writer = writer
	meta.Cluster = cmp.Or(meta.Cluster, cluster)
	w.tx.Keep()
}

// undo takes back what the present operation has done and not kept.
func (w *Writer) undo() {
	w.tx.Undo()
	w.meta = nil
}

// Apply applies an operation on top of those before it. The outcome has no version yet.
func (w *Writer) Apply(op *plumbing.Operation, now time.Time) *plumbing.Outcome {
	if err := checkEncodable(op); err != nil {
		return &plumbing.Outcome{Failure: messages.Failf(invalid, "the request cannot be stored: %v", err)}
	}
	return w.applyIn(op.Section, op, now.UnixNano())
}

// checkEncodable finds text that is not UTF-8, which would fail the whole batch and so abort the
// registrar. It skips the busiest operations, which store no outside text without cleaning it.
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
		before := section.Size()
		outcome := section.applyIn(path[1:], op, now)
		w.sectionsSize += section.Size() - before
		return outcome
	}

	w.now = now
	w.meta = nil
	outcome := &plumbing.Outcome{}
	if failure := w.applyOnce(op, outcome); failure != nil {
		w.undo()
		return &plumbing.Outcome{Failure: failure, Refusals: outcome.Refusals}
	}
	w.tx.Keep()
	return outcome
}

func (w *Writer) dispatch(op *plumbing.Operation, outcome *plumbing.Outcome) *messages.Failure {
	switch kind := op.Kind.(type) {
	case *plumbing.Operation_Apply:
		return w.apply(kind.Apply, outcome)
	case *plumbing.Operation_Act:
		return w.act(kind.Act, outcome)
	case *plumbing.Operation_RemovePool:
		return w.removePool(kind.RemovePool.GetName())
	case *plumbing.Operation_Reconcile:
		return w.reconcile(kind.Reconcile)
	case *plumbing.Operation_Place:
		return w.place(kind.Place, outcome)
	case *plumbing.Operation_Report:
		w.report(kind.Report, outcome)
		// A report may have been on its way when its node was removed.
		w.deleteIfRemovedAndEmpty(kind.Report.GetNode())
	case *plumbing.Operation_RegisterNode:
		return w.registerNode(kind.RegisterNode, outcome)
	case *plumbing.Operation_ConnectNode:
		return w.connectNode(kind.ConnectNode, outcome)
	case *plumbing.Operation_JoinNode:
		return w.joinNode(kind.JoinNode, outcome)
	case *plumbing.Operation_SetDrivers:
		return w.setDrivers(kind.SetDrivers)
	case *plumbing.Operation_ForgetVolume:
		return w.forgetVolume(kind.ForgetVolume, outcome)
	case *plumbing.Operation_AdoptVolumes:
		w.adoptVolumes(kind.AdoptVolumes)
	case *plumbing.Operation_EndRestore:
		w.endRestore()
	case *plumbing.Operation_MarkUnreachable:
		return w.markUnreachable(kind.MarkUnreachable)
	case *plumbing.Operation_SetSilent:
		return w.setSilent(kind.SetSilent)
	case *plumbing.Operation_RecordActorStore:
		w.RecordActorStore(kind.RecordActorStore)
		// It may have the fences of an earlier registry, which a deletion of its state must be above.
		w.raiseTaskIDs()
	case *plumbing.Operation_Evict:
		w.evict(kind.Evict)
	case *plumbing.Operation_EndRebalance:
		w.endRebalance(kind.EndRebalance)
	case *plumbing.Operation_ChangeNode:
		return w.changeNode(kind.ChangeNode, outcome)
	case *plumbing.Operation_RegisterServer:
		return w.registerServer(kind.RegisterServer)
	case *plumbing.Operation_RemoveServer:
		return w.removeServer(kind.RemoveServer.GetName())
	case *plumbing.Operation_PutCredential:
		return w.putCredential(kind.PutCredential)
	case *plumbing.Operation_RevokeToken:
		return w.revoke(kind.RevokeToken.GetId())
	case *plumbing.Operation_Publish:
		return w.publish(kind.Publish)
	case *plumbing.Operation_SetForwarding:
		return w.setForwarding(kind.SetForwarding)
	case *plumbing.Operation_PutSecret:
		return w.putSecret(kind.PutSecret, outcome)
	case *plumbing.Operation_RemoveSecret:
		return w.removeSecret(kind.RemoveSecret)
	case *plumbing.Operation_RecordExec:
		return w.recordExec(kind.RecordExec, outcome)
	case *plumbing.Operation_Refuse:
		return kind.Refuse.GetRefusal()
	case *plumbing.Operation_EditEntries:
		w.editEntries(kind.EditEntries)
	case *plumbing.Operation_EditJournal:
		w.editJournal(kind.EditJournal)
	case nil:
		// An operation with no kind only confirms the version.
	default:
		return messages.Failf(messages.FailureCode_FAILURE_CODE_INVALID, "the registry has no case for %T", kind)
	}
	return nil
}

// Size estimates the encoded size of the effects so far. It is zero only if there are none.
func (w *Writer) Size() int { return w.tx.Size() + w.sectionsSize }

// EndBatch returns the batch's effects, and the snapshot that they lead to.
func (w *Writer) EndBatch(version uint64) (*plumbing.Effects, *Snapshot) {
	effects := w.takeEffects()
	return effects, &Snapshot{version, w.live.db.Freeze()}
}

// EndBatchInPlace is EndBatch without the cost of copying what the next batch changes. Its snapshot is good
// only until the next operation.
func (w *Writer) EndBatchInPlace(version uint64) (*plumbing.Effects, *Snapshot) {
	return w.takeEffects(), &Snapshot{version, w.live.db}
}

func (w *Writer) takeEffects() *plumbing.Effects {
	effects := &plumbing.Effects{}
	effects.Put, effects.Deleted = w.tx.EndBatch()
	for _, section := range slices.Sorted(maps.Keys(w.sections)) {
		nested := w.sections[section]
		changed := nested.Size() > 0
		if !changed && sections.Get(w.live.db, name{text: section}) != nil {
			continue
		}
		inner, snapshot := nested.EndBatch(0)
		sections.Set(w.live.db, name{text: section}, snapshot.db)
		if changed {
			effects.Sections = append(effects.Sections, &plumbing.SectionEffects{Name: section, Effects: inner})
		}
	}
	w.sectionsSize = 0
	return effects
}

func (w *Writer) section(section string) *Writer {
	if w.sections[section] == nil {
		w.sections[section] = NewWriter()
	}
	return w.sections[section]
}

// editMeta returns a meta record that the present operation may change.
func (w *Writer) editMeta() *plumbing.Meta {
	if w.meta == nil {
		w.meta = cmp.Or(proto.CloneOf(w.live.Meta()), &plumbing.Meta{})
		metaTable.Put(w.tx, w.meta)
	}
	return w.meta
}

// updateService puts a changed copy in place of a service.
func (w *Writer) updateService(id uint64, change func(*plumbing.Service)) {
	next := proto.CloneOf(w.live.Service(id))
	change(next)
	serviceTable.Put(w.tx, next)
}

// updateNode puts a changed copy in place of a node, and reports whether there was any difference.
func (w *Writer) updateNode(old *plumbing.Provider, change func(*plumbing.Node)) bool {
	next := proto.CloneOf(old)
	change(next.GetNode())
	if proto.Equal(old, next) {
		return false
	}
	providerTable.Put(w.tx, next)
	return true
}

// nextID advances one of the meta record's sequences, and returns its new value.
func nextID(last *uint64) uint64 {
	*last++
	return *last
}

// since words the time that has passed since a stored one.
func (w *Writer) since(then int64) string { return units.Duration(time.Duration(w.now - then)) }

const maxEvents = 10_000

// event adds a line to the cluster's history.
func (w *Writer) event(kind, namespace, subject, format string, args ...any) {
	eventTable.Put(w.tx, &messages.Event{
		Id: nextID(&w.editMeta().LastEvent), At: w.now,
		Kind: kind, Namespace: namespace, Name: subject, Message: fmt.Sprintf(format, args...),
	})
	if eventTable.Len(w.live.db) > maxEvents {
		eventTable.Delete(w.tx, eventTable.First(w.live.db))
	}
}

// namespaced is a service, a spec, a secret or a volume.
type namespaced interface {
	GetNamespace() string
	GetName() string
}

func (w *Writer) eventOf(subject namespaced, kind, format string, args ...any) {
	w.event(kind, subject.GetNamespace(), subject.GetName(), format, args...)
}

// taskEvent records what is done to a task that has a node. The text follows "slot 1 on n1".
func (w *Writer) taskEvent(kind string, task *messages.Task, format string, args ...any) {
	w.eventOf(w.live.Service(task.Service), kind, "%s on %s %s",
		describe.Slot(task), w.live.Provider(task.Node).GetName(), fmt.Sprintf(format, args...))
}
