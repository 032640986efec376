package messages_test

import (
	"fmt"
	"reflect"
	"slices"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/prototest"
	"github.com/troupe/troupe/messages"
)

// Edit lists the fields by name, so this is what notices one that is added to the message.
func TestEditCopiesEveryField(t *testing.T) {
	for field := range reflect.TypeFor[messages.Task]().Fields() {
		if !field.IsExported() {
			continue
		}
		task := &messages.Task{}
		switch value := reflect.ValueOf(task).Elem().FieldByIndex(field.Index); value.Kind() {
		case reflect.Bool:
			value.SetBool(true)
		case reflect.String:
			value.SetString("x")
		case reflect.Pointer:
			value.Set(reflect.New(field.Type.Elem()))
		case reflect.Slice:
			value.Set(reflect.MakeSlice(field.Type, 1, 1))
		default:
			value.Set(reflect.ValueOf(1).Convert(field.Type))
		}
		if edited := task.ShallowCopy(); edited == task || proto.Size(edited) == 0 || !proto.Equal(edited, task) {
			t.Errorf("Edit does not copy %s", field.Name)
		}
	}
}

func TestEditKeepsUnknownFields(t *testing.T) {
	newer := protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 7)
	task := &messages.Task{}
	if err := proto.Unmarshal(newer, task); err != nil {
		t.Fatal(err)
	}
	if got, err := proto.Marshal(task.ShallowCopy()); err != nil || !slices.Equal(got, newer) {
		t.Errorf("got %x, %v; want %x", got, err, newer)
	}
}

func TestTaskPredicates(t *testing.T) {
	type predicates struct{ placeable, live, ended bool }
	for text, want := range map[string]predicates{
		`state: TASK_STATE_NEW desired: DESIRED_STATE_RUN`:              {placeable: true},
		`state: TASK_STATE_NEW desired: DESIRED_STATE_HOLD`:             {},
		`state: TASK_STATE_ASSIGNED desired: DESIRED_STATE_RUN node: 1`: {live: true},
		`state: TASK_STATE_RUNNING desired: DESIRED_STATE_STOP node: 1`: {live: true},
		`state: TASK_STATE_SUCCEEDED node: 1`:                           {ended: true},
		`state: TASK_STATE_LOST node: 1`:                                {ended: true},
	} {
		task := prototest.Parse[messages.Task](t, text)
		if got := (predicates{task.Placeable(), task.Live(), task.Ended()}); got != want {
			t.Errorf("%s: got %+v", text, got)
		}
	}
}

func TestByServiceVisitsRuns(t *testing.T) {
	var got []string
	for service, run := range messages.ByService([]*messages.Task{
		{Service: 1}, {Service: 1}, {Service: 4}, {Service: 5},
	}) {
		got = append(got, fmt.Sprint(service, "×", len(run)))
		if service == 4 {
			break
		}
	}
	if want := []string{"1×2", "4×1"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
