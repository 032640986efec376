package registrar

import (
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// A field that is added to Task fails this until the encoder knows of it.
func TestEveryFieldOfATaskSurvivesEncoding(t *testing.T) {
	unknown := &messages.Task{Id: 1}
	unknown.ProtoReflect().SetUnknown([]byte{0xf8, 0x07, 1})
	tasks := []*messages.Task{{}, unknown}
	fields := (&messages.Task{}).ProtoReflect().Descriptor().Fields()
	for i := range fields.Len() {
		task, field := &messages.Task{}, fields.Get(i)
		switch into := task.ProtoReflect(); {
		case field.IsList():
			into.Mutable(field).List().AppendMutable()
		case field.Message() != nil:
			into.Mutable(field)
		default:
			into.Set(field, protoreflect.ValueOf(map[protoreflect.Kind]any{
				protoreflect.BoolKind: true, protoreflect.StringKind: "x", protoreflect.EnumKind: protoreflect.EnumNumber(50),
				protoreflect.Int32Kind: int32(-3), protoreflect.Int64Kind: int64(-1 << 60),
				protoreflect.Uint32Kind: uint32(1 << 31), protoreflect.Uint64Kind: uint64(1 << 63),
			}[field.Kind()]))
		}
		tasks = append(tasks, task)
	}

	effects := &plumbing.Effects{
		Put:      &plumbing.Objects{Metas: []*plumbing.Meta{{LastTask: 9}}, Tasks: tasks, Events: []*messages.Event{{Id: 2}}},
		Deleted:  &plumbing.Objects{Tasks: tasks[1:3]},
		Sections: []*plumbing.SectionEffects{{Name: "s", Effects: &plumbing.Effects{}}},
	}
	data, err := encode(effects)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := decode(data); err != nil || !proto.Equal(got, effects) {
		t.Errorf("got %v, and %v", got, err)
	}
}
