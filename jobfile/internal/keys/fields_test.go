package keys

import (
	"fmt"
	"maps"
	"slices"
	"testing"

	"go.yaml.in/yaml/v4"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/messages"
)

// withoutKey lists the fields that no key is for, and whether a plan shows a change in them even so.
var withoutKey = map[protoreflect.FullName]bool{
	// These say which service it is.
	"troupe.v1.ServiceSpec.name":      false,
	"troupe.v1.ServiceSpec.namespace": false,
	// This follows from on_disconnect.
	"troupe.v1.ActorSpec.keep_on_disconnect": false,
	// These are set from where the file is, by the defaults, and by the registry.
	"troupe.v1.TaskTemplate.source_dir":     true,
	"troupe.v1.TaskTemplate.cpu_assumed":    true,
	"troupe.v1.TaskTemplate.secret_changes": true,
	// These are set from the file of items, and by whoever sends the inputs.
	"troupe.v1.ItemFormat.columns":   true,
	"troupe.v1.ItemFormat.any_bytes": true,
	"troupe.v1.Input.tree":           true,
}

// baseSpec has what some fields need before a change in them means anything.
const baseSpec = `mode: MODE_REPLICATED update {parallelism: 1 on_failure: UPDATE_FAILURE_ROLLBACK}
template {
	resources {cpu_millis: 1000} health {port: "p"} ports {publications {protocol: PROTOCOL_TCP}}
	sidecars {env {key: "A"}}
}`

func TestEveryFieldOfASpecHasAKey(t *testing.T) {
	base := &messages.ServiceSpec{}
	if err := prototext.Unmarshal([]byte(baseSpec), base); err != nil {
		t.Fatal(err)
	}
	converted := func(spec *messages.ServiceSpec) string {
		text, err := yaml.Marshal((&Service{Spec: spec}).Write())
		if err != nil {
			t.Fatal(err)
		}
		return string(text)
	}
	changeEachField(base, func(field protoreflect.FullName, before, after *messages.ServiceSpec) {
		if before.Template.Attachment != nil {
			return // Only `troupe run -- CMD` has one.
		}
		planned, listed := withoutKey[field]
		if hasKey := converted(before) != converted(after); hasKey == listed {
			t.Errorf("%s needs either a descriptor or an entry in withoutKey", field)
		} else if maps.Equal(FlattenSpec(before), FlattenSpec(after)) && (planned || hasKey) {
			t.Errorf("a plan does not show a change of %s", field)
		}
	})
}

func TestEveryFieldOfAPoolHasAKey(t *testing.T) {
	changeEachField(&messages.Pool{}, func(field protoreflect.FullName, before, after *messages.Pool) {
		if maps.Equal(FlattenPool(before), FlattenPool(after)) {
			t.Errorf("%s needs a descriptor", field)
		}
	})
}

// changeEachField passes on, for each field at any depth, two messages that differ only in that field.
func changeEachField[M proto.Message](base M, check func(field protoreflect.FullName, before, after M)) {
	var visit func(message protoreflect.MessageDescriptor, path []protoreflect.FieldDescriptor)
	visit = func(message protoreflect.MessageDescriptor, path []protoreflect.FieldDescriptor) {
		for i := range message.Fields().Len() {
			field := message.Fields().Get(i)
			if field.Message() != nil && !field.IsMap() {
				visit(field.Message(), append(slices.Clip(path), field))
				continue
			}
			before, after := proto.CloneOf(base), proto.CloneOf(base)
			descend(before.ProtoReflect(), path)
			alter(descend(after.ProtoReflect(), path), field)
			if message.FullName() == "google.protobuf.Duration" {
				field = path[len(path)-1]
			}
			check(field.FullName(), before, after)
		}
	}
	visit(base.ProtoReflect().Descriptor(), nil)
}

// descend returns the message at a path, and makes those that are missing. Of a list it takes the first.
func descend(message protoreflect.Message, path []protoreflect.FieldDescriptor) protoreflect.Message {
	for _, field := range path {
		value := message.Mutable(field)
		if field.IsList() {
			if value.List().Len() == 0 {
				value.List().AppendMutable()
			}
			value = value.List().Get(0)
		}
		message = value.Message()
	}
	return message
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
	case float64:
		return protoreflect.ValueOf(v + 1)
	case []byte:
		return protoreflect.ValueOf([]byte(string(v) + "x"))
	case protoreflect.EnumNumber:
		return protoreflect.ValueOf(v + 1)
	}
	panic(fmt.Sprintf("no next value of a %T", value.Interface()))
}
