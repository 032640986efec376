package registry

import (
	"flag"
	"iter"
	"maps"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// TestRandomOperationsKeepTheInvariants runs the same histories each time. Pass -rapid.seed and -rapid.checks for
// others.
func TestRandomOperationsKeepTheInvariants(t *testing.T) {
	if flag.Lookup("rapid.seed").Value.String() == "0" {
		equal(t, "setting the seed", flag.Set("rapid.seed", "1"), nil)
	}
	equal(t, "keeping failures out of the source tree", flag.Set("rapid.nofailfile", "true"), nil)
	rapid.Check(t, func(t *rapid.T) {
		h := &history{
			t: t, writer: NewWriter(), replica: NewWriter(), followed: emptySnapshot(), now: time.Unix(1_000_000, 0),
			ceilings: make(map[uint64]fit.Amount), successes: make(map[key]bool),
		}
		a := generator{t, h.writer.live}
		h.apply(`register_node {name: "n1" node {key: "k" resources {cpu_millis: 3000 memory_bytes: 1000}}}`)
		h.apply(`register_node {name: "n2" node {key: "k" resources {cpu_millis: 3000 memory_bytes: 1000}}}`)
		h.apply(`apply {` + a.pool() + a.declaration("job") + `}`)
		for range 8 {
			for range pick(a, 8, 1, 3, 20) {
				h.now = h.now.Add(pick(a, time.Second, 0, 4*time.Minute))
				h.apply(a.operation())
			}
			h.endBatch()
			a.Snapshot = h.writer.live
		}
		h.checkCheckpoint()
		for _, old := range slices.Concat(h.published, h.thawed) {
			sameRows(t, "a published snapshot", contents(old.snapshot), old.contents)
		}
	})
}

type history struct {
	t               *rapid.T
	writer, replica *Writer
	now             time.Time
	followed        *Snapshot
	// The snapshots of the writer and of the follower.
	published, thawed []publication
	// ceilings is the most that each node has offered since its tasks last fitted on it.
	ceilings map[uint64]fit.Amount
	// successes holds the service, iteration and slot of each job's task that has succeeded.
	successes map[key]bool
}

type publication struct {
	snapshot *Snapshot
	contents []string
}

func (h *history) apply(text string) {
	h.t.Log(text)
	live := h.writer.live
	before, size := frozenCopy(live), h.writer.Size()
	if failure := h.writer.Apply(operation(h.t, "%s", text), h.now).Failure; failure != nil {
		h.t.Log("refused: ", failure.Message)
		equal(h.t, "the batch's size after a refusal", h.writer.Size(), size)
		sameRows(h.t, "after a refusal", contents(live), contents(before))
		return
	}
	h.checkNodes(before, live)
	h.checkPools(before, live)
	h.checkSlots(before, live)
}

// stored returns effects as they come back from storage, sharing nothing.
func (h *history) stored(effects *plumbing.Effects) *plumbing.Effects {
	data, err := proto.Marshal(effects)
	equal(h.t, "encoding", err, nil)
	effects = &plumbing.Effects{}
	equal(h.t, "decoding", proto.Unmarshal(data, effects), nil)
	return effects
}

func (h *history) endBatch() {
	h.t.Log("end of batch")
	effects, snapshot := h.writer.EndBatch(uint64(len(h.published) + 1))
	want := contents(snapshot)
	h.published = append(h.published, publication{snapshot, want})
	checkDerived(h.t, snapshot)

	h.replica.Replay(h.stored(effects))
	sameRows(h.t, "replaying the log", contents(view(h.replica)), want)

	// A follower thaws its last snapshot for each record, and a new leader thaws one to write to.
	follower := NewWriterFrom(h.followed)
	follower.Replay(h.stored(effects))
	_, h.followed = follower.EndBatch(snapshot.Version())
	sameRows(h.t, "following the log", contents(h.followed), want)
	h.thawed = append(h.thawed, publication{h.followed, want})
	if rapid.Bool().Draw(h.t, "the follower takes the lead") {
		h.writer = NewWriterFrom(h.followed)
	}
}

// view is what a writer holds, without ending its batch.
func view(w *Writer) *Snapshot {
	s := &Snapshot{db: w.live.db.Thaw()}
	for section, nested := range w.sections {
		sections.Set(s.db, name{text: section}, view(nested).db)
	}
	return s
}

func (h *history) checkCheckpoint() {
	from := rapid.SampledFrom(h.published).Draw(h.t, "checkpoint")
	chunks := slices.Collect(from.snapshot.Chunks(rapid.SampledFrom([]int{1, 300, 1 << 20}).Draw(h.t, "chunk size")))
	w := NewWriter()
	for _, chunk := range rapid.Permutation(chunks).Draw(h.t, "chunks") {
		w.Replay(h.stored(chunk))
	}
	_, restored := w.EndBatch(1)
	sameRows(h.t, "restoring a checkpoint", contents(restored), from.contents)
}

func waitsForVictims(s *Snapshot, task *messages.Task) bool {
	return slices.ContainsFunc(task.Handover.GetVictims(), func(ref *messages.TaskRef) bool {
		victim := s.taskAt(ref)
		return victim != nil && victim.Live()
	})
}

func (h *history) checkNodes(before, after *Snapshot) {
	for room := range after.AllNodeResources() {
		if room.Provider == nil {
			h.t.Fatalf("%d tasks are live on a node that is gone", room.Tasks)
		}
		id := room.Provider.Id
		equal(h.t, "a removed node lingers with no task", room.Provider.GetNode().Removed && room.Tasks == 0, false)
		var mayRun fit.Amount
		handover := false
		for task := range after.TasksOn(id) {
			switch {
			case !task.Live():
			case !room.Schedulable && before.Task(task.Service, task.Slot, task.Id).GetNode() == 0:
				h.t.Fatalf("task %d was placed on a node that is not ready", task.Id)
			case room.Provider.GetNode().Removed && !after.Leased(task):
				h.t.Fatalf("task %d is live on a removed node, without a lease", task.Id)
			case waitsForVictims(after, task):
				equal(h.t, "a task may run beside its victims", task.Desired == desireRun, false)
				handover = true
			default:
				equal(h.t, "a task is held for nobody", task.Desired == desireHold, false)
				mayRun = mayRun.Plus(fit.HeldBy(task))
			}
		}
		ceiling := fit.Amount{
			CPU: max(room.Total.CPU, h.ceilings[id].CPU), Memory: max(room.Total.Memory, h.ceilings[id].Memory),
		}
		if room.Total.Covers(room.Used) {
			ceiling = room.Total
		}
		h.ceilings[id] = ceiling
		was := before.NodeResources(id).Used
		grewPast := room.Used.CPU > max(was.CPU, room.Total.CPU) ||
			room.Used.Memory > max(was.Memory, room.Total.Memory)
		if !ceiling.Covers(mayRun) || grewPast && !handover {
			h.t.Fatalf("node %d offers %v, and its tasks hold %v, of which %v may run", id, room.Total,
				room.Used, mayRun)
		}
	}
}

func (h *history) checkPools(before, after *Snapshot) {
	holders, pool := make(map[string]bool), after.Pool("p").GetPool()
	for task := range taskTable.Values(after.db) {
		if !task.Live() || len(task.Grants) == 0 {
			continue
		}
		value := task.Grants[0].Value
		equal(h.t, "value "+value+" is held twice", holders[value], false)
		holders[value] = true
		granted := before.Holder("p", value) != task.Id
		if granted &&
			(!pool.Has(value) || after.HeldCount("p") > pool.Size()) {
			h.t.Fatalf("task %d was granted %q of %v, and %d are held", task.Id, value, pool, after.HeldCount("p"))
		}
	}
}

func (h *history) checkSlots(before, after *Snapshot) {
	for task := range taskTable.Values(after.db) {
		old, service := before.Task(task.Service, task.Slot, task.Id), after.ServiceView(task.Service)
		run := key{task.Service, uint64(task.Iteration), task.Slot}
		limit := int64(service.Spec.Concurrency)
		switch {
		case task.State < old.GetState() || old != nil && old.Ended() && task.State != old.State:
			h.t.Fatalf("task %d went from %v to %v", task.Id, old.State, task.State)
		case old == nil && h.successes[run]:
			h.t.Fatalf("task %d repeats a slot that has succeeded", task.Id)
		case task.Ended():
			h.successes[run] = h.successes[run] || service.Spec.IsJob() && task.State == taskSucceeded
		case after.LastTask(task.Service, task.Slot) != task:
			h.t.Fatalf("task %d shares its slot", task.Id)
		case after.Revision(task.Service, task.Revision) == nil:
			h.t.Fatalf("task %d has lost its revision", task.Id)
		case task.Node != old.GetNode() && limit > 0 && service.All.Live > limit:
			h.t.Fatalf("task %d makes %d live, with a concurrency of %d", task.Id, service.All.Live, limit)
		}
	}
}

func sameIndex[K, V comparable](t tester, label string, rows iter.Seq2[K, V], want map[K]V) {
	t.Helper()
	var none V
	maps.DeleteFunc(want, func(_ K, value V) bool { return value == none })
	if got := maps.Collect(rows); !maps.Equal(got, want) {
		t.Fatalf("%s: kept %v, and a recount gives %v", label, got, want)
	}
}

// tasksByNode visits the key of each task in the index of nodes' tasks, with its node.
func tasksByNode(s *Snapshot) iter.Seq2[key, uint64] {
	all := make(map[key]uint64)
	for node, tasks := range nodeTasks.Rows(s.db) {
		for _, task := range tasks.list() {
			all[task] = node.a
		}
	}
	return maps.All(all)
}

// checkDerived counts everything again from the stored objects, without the code that keeps count.
func checkDerived(t tester, s *Snapshot) {
	services, done := make(map[name]uint64), make(map[key]slotCounts)
	for service := range s.Services() {
		if !service.Removed {
			services[name{service.Namespace, service.Name}] = service.Id
		}
		outcomes := make(map[messages.ServiceState]int64)
		for slot := range min(service.SlotLimit, 1100) {
			outcomes[s.SlotOutcome(service.Id, slot)]++
		}
		done[key{a: service.Id}] = slotCounts{service.SlotLimit, outcomes[succeeded], outcomes[failed], 0}
		if view := s.ServiceView(service.Id); !view.Spec.IsGlobal() {
			equal(t, "open slots", view.OpenSlotCount(), int64(len(slices.Collect(view.OpenSlots(0)))))
		}
	}
	sameIndex(t, "service IDs", serviceIDs.Rows(s.db), services)
	sameIndex(t, "finished slots", finishedSlots.Rows(s.db), done)

	providers, nodes := make(map[name]uint64), make(map[key]fit.NodeResources)
	for provider := range providerTable.Values(s.db) {
		scope := poolScope
		if node := provider.GetNode(); node != nil {
			scope = nodeScope
			var resources fit.NodeResources
			resources.SetProvider(provider)
			equal(t, "the node is schedulable", resources.Schedulable,
				node.State == nodeReady && node.DrainDeadline == 0)
			nodes[key{a: provider.Id}] = resources
			if node.Removed {
				continue
			}
		}
		equal(t, "another provider named "+provider.Name, providers[name{scope, provider.Name}], 0)
		providers[name{scope, provider.Name}] = provider.Id
	}
	sameIndex(t, "provider IDs", providerIDs.Rows(s.db), providers)
	checkTaskTotals(t, s, nodes)

	equal(t, "receipts by age", receiptsByAge.Len(s.db), receiptTable.Len(s.db))
	for at, receipt := range receiptsByAge.Rows(s.db) {
		equal(t, "a receipt's place",
			at.a == uint64(receipt.At) && receiptTable.Get(s.db, name{text: receipt.RequestId}) == receipt, true)
	}
}

func checkTaskTotals(t tester, s *Snapshot, nodes map[key]fit.NodeResources) {
	placedOn, byNode, byRevision := make(map[key]uint64), make(map[key]fit.NodeCounts), make(map[key]TaskCounts)
	holders, held := make(map[name]uint64), make(map[name]int64)
	for task := range taskTable.Values(s.db) {
		node, on, of := key{a: task.Node}, key{a: task.Service, b: task.Node}, key{
			task.Service, uint64(task.Iteration), uint64(task.Revision),
		}
		room, present, counts := nodes[node], byNode[on], byRevision[of]
		if task.Node != 0 {
			placedOn[key{task.Service, task.Slot, task.Id}] = task.Node
			present.Records++
		}
		switch {
		case task.Live():
			room.Used, room.Tasks = room.Used.Plus(fit.HeldBy(task)), room.Tasks+1
			present.Live++
			present.Staying += count(task.Desired != desireStop)
			counts.HeldOnNode += count(task.Desired == desireHold)
			counts.Live++
			counts.Stopping += count(task.Desired == desireStop)
			counts.Running += count(task.Desired != desireStop && task.State == taskRunning)
			counts.Healthy += count(task.Desired != desireStop && task.Healthy())
			for _, grant := range task.Grants {
				holders[name{grant.Pool, grant.Value}] = task.Id
				held[name{text: grant.Pool}]++
			}
		case !task.Ended():
			counts.Unplaced++
			counts.HeldUnplaced += count(task.Desired == desireHold)
			counts.FirstInSlot += count(!task.Replacement)
			counts.Successors += count(task.Handover.GetPredecessor() != nil)
		}
		nodes[node], byNode[on], byRevision[of] = room, present, counts
	}
	sameIndex(t, "nodes", nodeResources.Rows(s.db), nodes)
	sameIndex(t, "placedOn", tasksByNode(s), placedOn)
	sameIndex(t, "byNode", nodeCounts.Rows(s.db), byNode)
	sameIndex(t, "byRevision", taskCounts.Rows(s.db), byRevision)
	sameIndex(t, "holders", valueHolders.Rows(s.db), holders)
	sameIndex(t, "held", heldCounts.Rows(s.db), held)
}
