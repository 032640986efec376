package audit

import (
	"math"
	"slices"

	"github.com/golang/snappy"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// bodyOf returns the encoded effects in a record. They follow a format version and a checksum. If they begin with a
// zero byte, the rest is compressed.
func bodyOf(record []byte) ([]byte, error) {
	const header = 8
	if body := record[header:]; len(body) > 0 && body[0] == 0 {
		return snappy.Decode(nil, body[1:])
	}
	return record[header:], nil
}

// Version returns that of the last record stored.
func (a *Audit) Version() uint64 { return a.version }

// Stored is shown each record that the store has accepted, with the version that its writer had seen.
func (a *Audit) Stored(prev, version uint64, data []byte) {
	if a.data.restoredAt != 0 {
		return
	}
	effects := &plumbing.Effects{}
	data, err := bodyOf(data)
	if err == nil {
		err = proto.Unmarshal(data, effects)
	}
	if err != nil {
		a.Fail(Durability, "record %d cannot be read: %v", version, err)
	}
	if prev != a.version || version <= prev {
		a.Fail(Durability, "record %d was written after version %d, but the log had reached %d", version,
			prev, a.version)
	}
	if a.Violation != nil {
		return
	}
	a.version = version
	put, deleted := effects.GetPut(), effects.GetDeleted()

	a.mirrorWriter(put)
	a.mirrorProviders(put, deleted)
	a.mirrorSecrets(data, put, deleted)
	a.mirrorServices(put, deleted)
	a.mirrorResults(put, deleted)
	a.changed = a.mirrorTasks(put, deleted)
	if a.Violation != nil {
		return
	}
	for _, t := range a.changed {
		a.checkEnd(t)
	}
	a.checkReturns()
	a.checkAttempts(put, deleted)
	a.mirrorReceipts(put)
	a.reopenSlots(put)
	a.forgetVolumes(put, deleted)
	for _, t := range a.changed {
		a.checkNew(t)
		a.checkInputs(t)
		a.checkPlacement(t)
		a.checkQueued(t)
		a.checkHealth(t)
		a.checkStop(t)
		a.checkParallelism(t)
	}
	a.checkAllSeats()
	a.mirrorImageVolumes(put)
	a.checkTicks(put)
	for _, s := range a.services {
		a.checkMarks(s)
		a.checkResults(s)
	}
	for _, record := range deleted.GetServices() {
		a.services = slices.DeleteFunc(a.services, func(s *service) bool { return s.record.Id == record.Id })
	}
	a.checkPublished(put)
	a.clients.digests[version] = a.digest()
}

func (a *Audit) note(format string, args ...any) {
	if a.Note != nil {
		a.Note("v%d "+format, append([]any{a.version}, args...)...)
	}
}

func (a *Audit) mirrorWriter(put *plumbing.Objects) {
	for _, meta := range put.GetMetas() {
		if meta.Writer != a.writer {
			a.writer, a.termBegan = meta.Writer, a.Now()
			a.Seen["changes of leader"]++
			a.note("%s leads", a.writer)
		}
	}
}

func (a *Audit) mirrorProviders(put, deleted *plumbing.Objects) {
	for _, provider := range put.GetProviders() {
		if provider.GetPool() != nil {
			if a.pools[provider.Name] == nil {
				a.pools[provider.Name] = &pool{}
			}
			p := a.pools[provider.Name]
			p.changed, p.sizes = a.version, append(p.sizes, [2]uint64{a.version, sizeOf(provider.GetPool())})
			a.note("pool %s has %d", provider.Name, p.size())
			continue
		}
		n := a.node(provider.Id)
		if n == nil {
			n = &node{id: provider.Id, name: provider.Name, record: &plumbing.Node{}}
			a.nodes = append(a.nodes, n)
		}
		if deadline := n.record.DrainDeadline; deadline != 0 && a.Latest().UnixNano() >= deadline {
			n.overdrained = a.version
		}
		was := n.present()
		n.set(provider.GetNode())
		n.changed = a.version
		a.note("node %s (%d) is %s: %v, %v, draining %t, removed %t", n.name, n.id, word(n.record.State),
			n.record.Resources, n.labels, n.record.DrainDeadline != 0, n.record.Removed)
		if was && !n.present() && !n.record.Removed {
			a.checkUnreachable(n)
		}
	}
	for _, provider := range deleted.GetProviders() {
		if n := a.node(provider.Id); n != nil {
			n.gone, n.changed = true, a.version
			a.Seen["nodes removed"]++
			a.note("node %s is gone", n.name)
		}
	}
}

func (a *Audit) mirrorServices(put, deleted *plumbing.Objects) {
	for _, record := range put.GetServices() {
		s := a.service(record.Id)
		if s == nil {
			s = &service{revisions: map[uint32]*messages.ServiceSpec{}, results: map[uint64]*messages.SlotResult{}}
			a.services = append(a.services, s)
		}
		if s.record == nil || s.record.Iteration != record.Iteration {
			s.slots = map[uint64]*slot{}
		}
		if s.record != nil && s.record.Iteration != record.Iteration {
			s.reran = a.version
		}
		if s.record.GetGeneration() != record.Generation || s.record.Outcome != record.Outcome {
			s.changed = a.version
		}
		if s.record.GetOutcome() != record.Outcome {
			s.concluded = a.version
		}
		s.record = record
		if record.Rollout != nil {
			s.unproven = record.Rollout.From == 0
		}
	}
	for _, revision := range put.GetRevisions() {
		a.service(revision.Service).revisions[revision.Number] = revision.Spec
		a.note("revision %d of %s is %v", revision.Number, revision.Spec.Name, revision.Spec)
	}
	for _, record := range put.GetServices() {
		s := a.service(record.Id)
		s.spec = s.revisions[record.Revision]
		a.note("%s (%d) is at revision %d, iteration %d, outcome %s, removed %t %v %v", s, record.Id, record.Revision,
			record.Iteration, word(record.Outcome), record.Removed, record.Rollout, record.Published)
	}
	// The pages of a service that was created and deleted within this record have no service.
	for i, objects := range []*plumbing.Objects{deleted, put} {
		for _, page := range objects.GetItemPages() {
			if s := a.service(page.Service); s != nil {
				s.items = page.Items
			}
		}
		for _, page := range objects.GetProgressPages() {
			if s := a.service(page.Service); s != nil {
				s.progress = []*plumbing.ProgressPage{nil, page}[i]
			}
		}
	}
}

// mirrorTasks returns the tasks that were put.
func (a *Audit) mirrorTasks(put, deleted *plumbing.Objects) (changed []*task) {
	for _, record := range put.GetTasks() {
		t := a.tasks[record.Id]
		if t == nil {
			t = &task{service: a.service(record.Service), born: a.version, leastCPU: math.MaxInt64}
			a.tasks[record.Id], a.active = t, append(a.active, t)
		}
		t.before, t.record, t.changed = t.record, record, a.version
		t.spec, t.node = t.service.revisions[record.Revision], a.node(record.Node)
		t.leastCPU = min(t.leastCPU, t.spec.Template.Resources.CpuMillis)
		changed = append(changed, t)
		if a.Note != nil {
			a.note("%s is %s, health %s, wanted %s, attempt %d of iteration %d %v %v %s", t, word(record.State),
				word(record.Health), word(record.Desired), record.Attempt, record.Iteration, record.Grants,
				record.Handover, record.Reason)
		}
		was := t.before
		if t.reinstated() {
			a.reinstate(t)
		} else if was != nil && (t.gone || was.State > record.State ||
			was.State > running && was.State != record.State || was.Node != 0 && was.Node != record.Node) {
			a.Fail(Slots, "%s was %s on node %d, and has become %s", t, word(was.State), was.Node, word(record.State))
		}
	}
	for _, record := range deleted.GetTasks() {
		if t := a.tasks[record.Id]; t != nil {
			if t.live() && t.node.present() && t.node.changed != a.version {
				a.Fail(Observed, "%s was deleted before it had ended", t)
			}
			t.gone = true
			a.note("%s is deleted", t)
		}
	}
	a.active = slices.DeleteFunc(a.active, (*task).ended)
	return changed
}
