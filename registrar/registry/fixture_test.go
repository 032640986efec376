package registry

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

// tester is what the tests need of a testing.T or a rapid.T.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// operation reads an operation in protobuf's text format.
func operation(t tester, format string, args ...any) *plumbing.Operation {
	t.Helper()
	op, text := &plumbing.Operation{}, fmt.Sprintf(format, args...)
	if err := prototext.Unmarshal([]byte(text), op); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	if err := validate.ApplyRequest(op.GetApply()); err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return op
}

// fixture is a registry that commits after each operation. It embeds the latest snapshot.
type fixture struct {
	*Snapshot
	t      *testing.T
	writer *Writer
	now    time.Time
	// wrote says whether the last operation had effects.
	wrote bool
}

// newFixture starts with node 1, which has 4 CPUs and 1,000 bytes.
func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, writer: NewWriter(), now: time.Unix(1_000_000, 0), Snapshot: newSnapshot()}
	f.register("n1")
	return f
}

func (f *fixture) commit(op *plumbing.Operation) *plumbing.Outcome {
	outcome := f.writer.Apply(op, f.now)
	f.wrote = f.writer.Size() > 0
	_, f.Snapshot = f.writer.EndBatch(f.Version() + 1)
	return outcome
}

func (f *fixture) do(format string, args ...any) *plumbing.Outcome {
	f.t.Helper()
	outcome := f.commit(operation(f.t, format, args...))
	if outcome.Failure != nil {
		f.t.Fatalf("%s: %v", fmt.Sprintf(format, args...), outcome.Failure)
	}
	return outcome
}

// refuses checks that an operation fails with the code and the words, and leaves no trace.
func (f *fixture) refuses(code messages.FailureCode, words, format string, args ...any) {
	f.t.Helper()
	before := contents(f.Snapshot)
	failure := f.commit(operation(f.t, format, args...)).Failure
	if failure.GetCode() != code || !strings.Contains(failure.Message, words) {
		f.t.Fatalf("got %v %q, want %v %q", failure.GetCode(), failure.GetMessage(), code, words)
	}
	equal(f.t, "the refusal wrote", f.wrote, false)
	sameRows(f.t, "after the refusal", contents(f.Snapshot), before)
}

func (f *fixture) register(node string) uint64 {
	f.t.Helper()
	return f.do(`register_node {name: %q node {key: %[1]q resources {cpu_millis: 4000 memory_bytes: 1000}}}`, node).Provider
}

// declaration runs "true" unless the template has a command.
func declaration(name, spec, template string, items ...string) string {
	if !strings.Contains(template, "shell:") && !strings.Contains(template, "argv:") {
		template += ` shell: "true"`
	}
	listed := ""
	for _, item := range items {
		listed += fmt.Sprintf(" items: %q", item)
	}
	return fmt.Sprintf(`services {spec {name: %q %s template {%s}}%s}`, name, spec, template, listed)
}

// apply returns the word for what it did.
func (f *fixture) apply(name, spec, template string, items ...string) string {
	f.t.Helper()
	return f.do(`apply {%s}`, declaration(name, spec, template, items...)).Changes[0].Action
}

func (f *fixture) act(name, verb string) string {
	f.t.Helper()
	return f.do(`act {actions {name: %q verb: VERB_%s}}`, name, verb).Changes[0].Action
}

func (f *fixture) service(name string) *ServiceView {
	f.t.Helper()
	standing, failure := f.FindService("", name)
	if failure != nil {
		f.t.Fatal(failure)
	}
	return standing
}

func (f *fixture) task(name string, slot uint64) *messages.Task {
	return f.LastTask(f.service(name).Id, slot)
}

// pass spells a reconciler's pass over the service as it is now.
func pass(service *plumbing.Service, format string, args ...any) string {
	return fmt.Sprintf(`reconcile {service: %d generation: %d %s}`, service.Id, service.Generation, fmt.Sprintf(format, args...))
}

func ref(task *messages.Task) string {
	return fmt.Sprintf(`{service: %d slot: %d id: %d}`, task.GetService(), task.GetSlot(), task.GetId())
}

func berth(task *messages.Task, node uint64, extra string) string {
	return fmt.Sprintf(`placements {slot: %d task: %d node: %d %s}`, task.GetSlot(), task.GetId(), node, extra)
}

func (f *fixture) reconcile(name, format string, args ...any) {
	f.t.Helper()
	f.do("%s", pass(f.service(name).Service, format, args...))
}

func (f *fixture) create(name string, slots ...uint64) {
	f.t.Helper()
	for _, slot := range slots {
		f.reconcile(name, `create: %d`, slot)
	}
}

// place proposes node 1 for a slot's task, and returns the refusal if there is one.
func (f *fixture) place(name string, slot uint64, extra string) *messages.Failure {
	f.t.Helper()
	task := f.task(name, slot)
	if refusals := f.do(`place {service: %d %s}`, task.Service, berth(task, 1, extra)).Refusals; len(refusals) > 0 {
		return refusals[0].Failure
	}
	return nil
}

// start has new tasks run on node 1.
func (f *fixture) start(name string, slots ...uint64) {
	f.t.Helper()
	for _, slot := range slots {
		f.create(name, slot)
		if f.task(name, slot).Desired == desireHold {
			f.reconcile(name, `release %s`, ref(f.task(name, slot)))
		}
		if failure := f.place(name, slot, ""); failure != nil {
			f.t.Fatal(failure)
		}
		f.report(name, slot, fmt.Sprintf(`RUNNING started_at: %d`, f.now.UnixNano()))
	}
}

// report takes a state, and after it any other fields of a status.
func (f *fixture) report(name string, slot uint64, status string) {
	f.t.Helper()
	task := f.task(name, slot)
	f.do(`report {node: %d statuses {task %s state: TASK_STATE_%s}}`, task.Node, ref(task), status)
}

// run starts tasks, and has each end with the status.
func (f *fixture) run(name, status string, slots ...uint64) {
	f.t.Helper()
	for _, slot := range slots {
		f.start(name, slot)
		f.report(name, slot, status)
	}
}

// expectSlots takes a letter for each slot: s for succeeded, f for failed, o for open, - for none.
func (f *fixture) expectSlots(name, want string) {
	f.t.Helper()
	service, got := f.service(name), []byte(strings.Repeat("-", int(f.service(name).SlotLimit)))
	for slot := range service.SlotLimit {
		if service.HasSlot(slot) {
			got[slot] = map[messages.ServiceState]byte{succeeded: 's', failed: 'f'}[f.SlotOutcome(service.Id, slot)]
		}
	}
	for slot := range service.OpenSlots(0) {
		got[slot] = 'o'
	}
	equal(f.t, "slots of "+name, string(got), want)
	letters := func(letter string) int64 { return int64(strings.Count(want, letter)) }
	equal(f.t, "totals of "+name, [3]int64{service.Succeeded, service.Failed, service.OpenSlotCount()}, [3]int64{letters("s"), letters("f"), letters("o")})
}

func equal[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// residentsOf spreads the rosters out by node, task and service, since equal ones may differ in their logs.
// A value is the slot plus one.
func residentsOf(s *Snapshot) index[key, uint64] {
	all := numbered[uint64]()
	for node, roster := range s.rosters.from(key{}) {
		for _, task := range roster.list() {
			all.set(key{node.a, task.id, task.service}, task.slot+1)
		}
	}
	return all
}

// contents spells out every row of every index, stored or derived, sections included.
func contents(s *Snapshot) []string {
	indexes := [][]string{
		rows("meta", s.metas), rows("service", s.services), rows("revision", s.revisions), rows("items", s.items),
		rows("progress", s.progress), rows("attempts", s.attempts), rows("task", s.tasks), rows("provider", s.providers),
		rows("tombstone", s.tombstones), rows("event", s.events), rows("receipt", s.receipts), rows("credential", s.credentials),
		rows("entry", s.entries), rows("secret", s.secrets), rows("identity", s.identities), rows("run", s.runs), rows("server", s.servers),
		rows("serviceID", s.serviceIDs), rows("providerID", s.providerIDs), rows("room", s.rooms), rows("resident", residentsOf(s)),
		rows("presence", s.presence), rows("tally", s.tallies), rows("finished", s.finished), rows("holder", s.holders),
		rows("held", s.held), rows("receiptAge", s.receiptAges), rows("muster", s.musters), rows("volume", s.volumes), rows("bound", s.bound),
		rows("mention", s.mentions), rows("departing", s.departing), rows("nodeKey", s.nodeKeys),
		rows("published", s.published), rows("unbound", s.unbound),
	}
	const versionAndSections = 2
	if len(indexes)+versionAndSections != reflect.TypeFor[Snapshot]().NumField() {
		panic("contents does not list every index of Snapshot")
	}
	all := slices.Concat(indexes...)
	for at, section := range s.sections.from(name{}) {
		for _, row := range contents(section) {
			all = append(all, at.text+"/"+row)
		}
	}
	return all
}

func rows[K, V comparable](label string, x index[K, V]) (all []string) {
	var first K
	for at, value := range x.from(first) {
		all = append(all, fmt.Sprint(label, at, spell(value)))
	}
	return all
}

func spell[V comparable](value V) string {
	switch value := any(value).(type) {
	case proto.Message:
		data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(value)
		return string(data)
	case NodeResources:
		return fmt.Sprint(spell(value.Provider), value.Reachable, value.Schedulable, value.Total, value.Used, value.Tasks, value.DevicesAndPorts)
	}
	return fmt.Sprint(value)
}

func sameRows(t tester, what string, got, want []string) {
	t.Helper()
	if !slices.Equal(got, want) {
		without := func(a, b []string) []string {
			return slices.DeleteFunc(slices.Clone(a), func(row string) bool { return slices.Contains(b, row) })
		}
		t.Fatalf("%s:\nextra   %q\nmissing %q", what, without(got, want), without(want, got))
	}
}
