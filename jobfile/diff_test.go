package jobfile

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/messages"
)

func specOf(t *testing.T, section, body string) *messages.ServiceSpec {
	t.Helper()
	request, _ := mustRead(t, fmt.Sprintf("{troupe: 1, %s: {a: %s}}", section, body), Options{})
	return request.Services[0].Spec.WithDefaults()
}

func TestDifferencesAreSpelledAsInTheFile(t *testing.T) {
	before := specOf(t, "services", `{command: ./web -v, env: {A: "1", B: same}, resources: {memory: 1g}, ports: {http: }}`)
	after := specOf(t, "services", `{command: [./web, "a, b"], env: {B: same, C: ""}, resources: {memory: 1.5g, devices: {gpu: .25}},
		ports: {http: {static: 80}}, state: loaded, stop: {grace: 3600s}, placement: {constraints: "labels.z in (b,a)"}}`)
	same(t, DiffSpecs(before, after), []Difference{
		{"command", "./web -v", `[./web, "a, b"]`},
		{"env.A", "1", ""},
		{"env.C", "", `""`},
		{"placement.constraints", "", `["labels.z in (a, b)"]`},
		{"ports.http", "{}", "{static: 80}"},
		{"resources.devices.gpu", "", "0.25"},
		{"resources.memory", "1GiB", "1536MiB"},
		{"state", "running", "loaded"},
		{"stop.grace", "10s", "1h"},
	})
	same(t, DiffSpecs(after, after), nil)
	same(t, DiffSpecs(nil, specOf(t, "jobs", "{command: x, completions: 2, priority: 50}")), []Difference{{"command", "", "x"}, {"completions", "", "2"}})
}

func TestDifferencesOfPools(t *testing.T) {
	request, _ := mustRead(t, load(t, "testdata/every-key.yaml"), Options{Vars: map[string]string{"tag": "1"}})
	var before *messages.Pool
	var got []Difference
	for _, declared := range request.Pools {
		got, before = append(got, DiffPools(before, declared.Pool)...), declared.Pool
	}
	same(t, got, []Difference{
		{"count", "", "20"},
		{"cidr", "", "192.0.2.0/24"}, {"count", "20", ""},
		{"cidr", "192.0.2.0/24", ""}, {"ports", "", "9000-9099"},
		{"ports", "9000-9099", ""}, {"values", "", "[007, no]"},
	})
}

func TestWhatIsSpelledReadsBackTheSame(t *testing.T) {
	request, _ := mustRead(t, load(t, "testdata/every-key.yaml"), Options{Vars: map[string]string{"tag": "a: #b\n\x1b"}})
	for _, declared := range request.Services {
		want := declared.Spec.WithDefaults()
		text := fmt.Sprintf("troupe: 1\nnamespace: shop\n%ss:\n %s:\n", want.Noun(), want.Name)
		var previous []string
		for _, d := range diff(nil, spellSpec(want)) {
			if d.Key == "(directory)" {
				continue
			}
			path := strings.Split(d.Key, ".")
			for depth, key := range path {
				if depth >= len(previous) || !slices.Equal(path[:depth+1], previous[:depth+1]) {
					text += fmt.Sprintf("\n  %*s%s:", depth, "", key)
				}
			}
			text, previous = text+" "+d.New, path
		}
		got, _ := mustRead(t, text, Options{})
		same(t, got.Services[0].Spec.WithDefaults(), want)
	}
}

// A field that is added to the protocol fails this test until it is spelled.
func TestNoFieldOfASpecIsMissed(t *testing.T) {
	spec := specOf(t, "jobs", `{command: x, image: a, volumes: ["v:/a"], ports: {p: {publish: 80}}, timeout: 1s, restart: {window: 1s}, placement: {constraints: node.name == n}}`)
	process := specOf(t, "jobs", `{command: x, files: {a: {content: b}}, sidecars: {s: {command: x}}, hooks: {pre_start: x, post_start: x, stop: x, post_stop: x}}`).Template
	spec.Template.Files, spec.Template.Sidecars, spec.Template.Hooks = process.Files, process.Sidecars, process.Hooks
	// One more than unset would be the default.
	spec.Update = &messages.UpdatePolicy{Parallelism: proto.Uint32(1), OnFailure: messages.UpdateFailure_UPDATE_FAILURE_ROLLBACK}
	var visit func(message protoreflect.Message)
	visit = func(message protoreflect.Message) {
		for i := range message.Descriptor().Fields().Len() {
			field := message.Descriptor().Fields().Get(i)
			switch {
			case field.FullName() == "troupe.v1.ServiceSpec.name" || field.FullName() == "troupe.v1.ServiceSpec.namespace":
				// These say which service it is, and cannot change.
			case field.FullName() == "troupe.v1.ActorSpec.keep_on_disconnect":
				// The defaults set it from leased, which shows.
			case field.FullName() == "troupe.v1.TaskTemplate.process_mounts":
				// They are spelled by the code that spells this container's mounts.
			case field.IsList() && field.Message() != nil:
				visit(message.Mutable(field).List().Get(0).Message())
			case !field.IsMap() && field.Message() != nil:
				visit(message.Mutable(field).Message())
			default:
				before, saved := proto.CloneOf(spec), proto.Clone(message.Interface())
				alter(message, field)
				if len(DiffSpecs(before, spec)) == 0 {
					t.Errorf("a change of %s does not show", field.FullName())
				}
				proto.Reset(message.Interface())
				proto.Merge(message.Interface(), saved)
			}
		}
	}
	visit(spec.ProtoReflect())
}

func alter(message protoreflect.Message, field protoreflect.FieldDescriptor) {
	switch {
	case field.IsMap():
		entries := message.Mutable(field).Map()
		entries.Set(next(field.MapKey().Default()).MapKey(), next(entries.NewValue()))
	case field.IsList():
		list := message.Mutable(field).List()
		list.Append(next(list.NewElement()))
	default:
		message.Set(field, next(message.Get(field)))
	}
}

// next returns the nearest other value, so that rounding would be caught too.
func next(value protoreflect.Value) protoreflect.Value {
	switch v := value.Interface().(type) {
	case bool:
		return protoreflect.ValueOf(!v)
	case string:
		return protoreflect.ValueOf(v + "x")
	case int32:
		return protoreflect.ValueOf(v + 1)
	case int64:
		return protoreflect.ValueOf(v + 1)
	case uint32:
		return protoreflect.ValueOf(v + 1)
	case uint64:
		return protoreflect.ValueOf(v + 1)
	case []byte:
		return protoreflect.ValueOf([]byte(string(v) + "x"))
	case protoreflect.EnumNumber:
		return protoreflect.ValueOf(v + 1)
	}
	panic(fmt.Sprintf("no next value of a %T", value.Interface()))
}
