package registry

import (
	"fmt"
	"iter"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/fit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/internal/table"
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
	f := &fixture{t: t, writer: NewWriter(), now: time.Unix(1_000_000, 0), Snapshot: emptySnapshot()}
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
	return f.do(`register_node {name: %q node {key: %[1]q resources {cpu_millis: 4000 memory_bytes: 1000}}}`,
		node).Provider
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
	view, failure := f.FindService("", name)
	if failure != nil {
		f.t.Fatal(failure)
	}
	return view
}

func (f *fixture) task(name string, slot uint64) *messages.Task {
	return f.LastTask(f.service(name).Id, slot)
}

// pass spells a reconciler's pass over the service as it is now.
func pass(service *plumbing.Service, format string, args ...any) string {
	return fmt.Sprintf(`reconcile {service: %d generation: %d %s}`, service.Id, service.Generation,
		fmt.Sprintf(format, args...))
}

func ref(task *messages.Task) string {
	return fmt.Sprintf(`{service: %d slot: %d id: %d}`, task.GetService(), task.GetSlot(), task.GetId())
}

func placement(task *messages.Task, node uint64, extra string) string {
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
	if refusals := f.do(`place {service: %d %s}`, task.Service, placement(task, 1, extra)).Refusals; len(refusals) > 0 {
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
	equal(f.t, "totals of "+name, [3]int64{service.Succeeded, service.Failed, service.OpenSlotCount()}, [3]int64{
		letters("s"), letters("f"), letters("o"),
	})
}

func equal[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func emptySnapshot() *Snapshot { return &Snapshot{db: schema.NewDB().Freeze()} }

// frozenCopy returns a copy of a writer's snapshot that later operations do not change.
func frozenCopy(live *Snapshot) *Snapshot { return &Snapshot{db: live.db.Freeze()} }

// call calls a method of a table or an index whose types of key and value are not known.
func call(index table.AnyIndex, method string, args ...any) []reflect.Value {
	values := make([]reflect.Value, len(args))
	for i, arg := range args {
		values[i] = reflect.ValueOf(arg)
	}
	return reflect.ValueOf(index).MethodByName(method).Call(values)
}

// allTables returns the schema's tables, without its indexes.
func allTables() []table.AnyIndex {
	return slices.DeleteFunc(slices.Clone(schema.All()), func(index table.AnyIndex) bool {
		return !reflect.ValueOf(index).MethodByName("Put").IsValid()
	})
}

// rowsOf visits the keys and values of any table or index of the schema.
func rowsOf(index table.AnyIndex, s *Snapshot) iter.Seq2[reflect.Value, reflect.Value] {
	return call(index, "Rows", s.db)[0].Seq2()
}

// contents spells out every row of every table and index, sections included.
func contents(s *Snapshot) (all []string) {
	for i, index := range schema.All() {
		for at, value := range rowsOf(index, s) {
			if section, ok := value.Interface().(*table.DB); ok {
				for _, row := range contents(&Snapshot{db: section}) {
					all = append(all, fmt.Sprint(at, "/", row))
				}
			} else {
				all = append(all, fmt.Sprint(i, value.Type(), at, spell(value.Interface())))
			}
		}
	}
	return all
}

func spell(value any) string {
	switch value := value.(type) {
	case proto.Message:
		data, _ := proto.MarshalOptions{Deterministic: true}.Marshal(value)
		return string(data)
	case fit.NodeResources:
		provider, held := value.Provider, value.DevicesAndPorts
		value.Provider, value.DevicesAndPorts = nil, nil
		return fmt.Sprint(spell(provider), value, held)
	case taskSet:
		// Equal sets may differ in their logs.
		return fmt.Sprint(value.list())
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
