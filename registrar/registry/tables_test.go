package registry

import (
	"reflect"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/internal/table"
)

// sample returns a message with a value in every field that is a number, a string, an enum or a message of those.
func sample(message protoreflect.Message, depth int) protoreflect.Message {
	for i := range message.Descriptor().Fields().Len() {
		field := message.Descriptor().Fields().Get(i)
		switch {
		case field.IsList() || field.IsMap():
		case field.Kind() == protoreflect.StringKind:
			message.Set(field, protoreflect.ValueOfString(string(field.Name())))
		case field.Kind() == protoreflect.Uint64Kind:
			message.Set(field, protoreflect.ValueOfUint64(uint64(field.Number())))
		case field.Kind() == protoreflect.Uint32Kind:
			message.Set(field, protoreflect.ValueOfUint32(uint32(field.Number())))
		case field.Kind() == protoreflect.Int64Kind:
			message.Set(field, protoreflect.ValueOfInt64(int64(field.Number())))
		case field.Kind() == protoreflect.Int32Kind:
			message.Set(field, protoreflect.ValueOfInt32(int32(field.Number())))
		case field.Enum() != nil:
			// The last state of a task is an end, so the task needs no node.
			values := field.Enum().Values()
			message.Set(field, protoreflect.ValueOfEnum(values.Get(values.Len()-1).Number()))
		case field.Message() != nil && depth > 0:
			sample(message.Mutable(field).Message(), depth-1)
		}
	}
	return message
}

// tableOf returns the one table that stores objects of this type.
func tableOf(t *testing.T, object proto.Message) table.AnyIndex {
	found := slices.DeleteFunc(allTables(), func(stored table.AnyIndex) bool {
		return reflect.ValueOf(stored).MethodByName("Put").Type().In(1) != reflect.TypeOf(object)
	})
	if len(found) != 1 {
		t.Fatalf("%d tables store a %T: declare one in tables.go", len(found), object)
	}
	return found[0]
}

// checkpointOf returns all the objects that a checkpoint or a backup of a snapshot would have.
func checkpointOf(s *Snapshot) *plumbing.Objects {
	all := &plumbing.Objects{}
	for chunk := range s.Chunks(1) {
		proto.Merge(all, chunk.Put)
	}
	return all
}

// This is the test that fails if a list of Objects has no table, or if its table's List, Key or Stub is wrong.
func TestEveryStoredKindIsLoggedReplayedCheckpointedRestoredAndDeleted(t *testing.T) {
	lists := (&plumbing.Objects{}).ProtoReflect().Descriptor().Fields()
	equal(t, "tables", len(allTables()) <= lists.Len(), true)
	for i := range lists.Len() {
		t.Run(string(lists.Get(i).Name()), func(t *testing.T) {
			want := &plumbing.Objects{}
			list := want.ProtoReflect().Mutable(lists.Get(i)).List()
			object := sample(list.AppendMutable().Message(), 1).Interface()
			stored := tableOf(t, object)
			same := func(what string, got, want *plumbing.Objects) {
				t.Helper()
				if !proto.Equal(got, want) {
					t.Fatalf("%s has %v, want %v", what, got, want)
				}
			}

			leader, follower := NewWriter(), NewWriter()
			call(stored, "Put", leader.tx, object)
			effects, snapshot := leader.EndBatch(1)
			same("the record", effects.Put, want)
			same("a checkpoint", checkpointOf(snapshot), want)
			follower.Replay(effects)
			same("the follower", checkpointOf(follower.live), want)

			restored := checkpointOf(NewWriterFrom(snapshot).BeginEpoch(1, firstEpoch))
			kept := restored.ProtoReflect().Get(lists.Get(i)).List().Len() > 0
			equal(t, "a restore keeps it", kept, stored != table.AnyIndex(serverTable))

			call(stored, "Delete", leader.tx, object)
			effects, snapshot = leader.EndBatch(2)
			follower.Replay(effects)
			sameRows(t, "the leader after the deletion", contents(snapshot), nil)
			sameRows(t, "the follower after the deletion", contents(follower.live), nil)
		})
	}
}
