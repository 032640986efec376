package registrar

import (
	"encoding/binary"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// Nearly all that is stored is tasks with nothing but numbers in them, and the library spends most of its
// time on the fields that they do not have. These are written here instead, in the same wire format.

const usualTaskBytes = 64

var (
	deterministic = proto.MarshalOptions{Deterministic: true}

	putField   = (&plumbing.Effects{}).ProtoReflect().Descriptor().Fields().ByName("put").Number()
	tasksField = (&plumbing.Objects{}).ProtoReflect().Descriptor().Fields().ByName("tasks").Number()
)

// appendEffects relies on a decoder merging a message field that comes more than once.
func appendEffects(data []byte, effects *plumbing.Effects) (_ []byte, err error) {
	tasks := effects.GetPut().GetTasks()
	if len(tasks) == 0 {
		return deterministic.MarshalAppend(data, effects)
	}
	// The length comes first, in as many bytes as the longest could need: a varint may be padded.
	const lengthBytes = 5
	data = slices.Grow(protowire.AppendTag(data, putField, protowire.BytesType), usualTaskBytes*len(tasks))
	data = append(data, make([]byte, lengthBytes)...)
	start := len(data)
	for i, task := range tasks {
		if plain(task) {
			data = appendPlain(data, task)
		} else if data, err = deterministic.MarshalAppend(data, &plumbing.Objects{Tasks: tasks[i : i+1]}); err != nil {
			return nil, err
		}
	}
	for i := range lengthBytes {
		data[start-lengthBytes+i] = byte((len(data)-start)>>(7*i)) | 0x80
	}
	data[start-1] &^= 0x80

	others := &plumbing.Objects{}
	into := others.ProtoReflect()
	for field, value := range effects.Put.ProtoReflect().Range {
		if field.Number() != tasksField {
			into.Set(field, value)
		}
	}
	return deterministic.MarshalAppend(data, &plumbing.Effects{Put: others, Deleted: effects.Deleted, Sections: effects.Sections})
}

func plain(task *messages.Task) bool {
	return task.Item == "" && task.Reason == "" && task.ExitCode == nil && task.Handover == nil && task.GangPlacement == nil &&
		len(task.Grants)+len(task.Devices)+len(task.Ports)+len(task.Volumes) == 0 && !task.Refreshed && len(task.ProtoReflect().GetUnknown()) == 0
}

func appendPlain(data []byte, t *messages.Task) []byte {
	var room [256]byte
	fields := room[:0]
	add := func(number, value uint64) {
		if value != 0 {
			fields = binary.AppendUvarint(binary.AppendUvarint(fields, number<<3), value)
		}
	}
	add(1, t.Service)
	add(2, t.Slot)
	add(3, t.Id)
	add(4, uint64(t.Revision))
	add(5, uint64(t.Iteration))
	add(6, uint64(t.Attempt))
	add(7, uint64(t.State))
	add(8, uint64(t.Desired))
	add(9, protowire.EncodeBool(t.Replacement))
	add(11, t.Node)
	add(12, uint64(t.CpuMillis))
	add(13, uint64(t.MemoryBytes))
	add(15, uint64(t.CreatedAt))
	add(16, uint64(t.StartedAt))
	add(17, uint64(t.EndedAt))
	add(21, uint64(t.Restarts))
	add(24, uint64(t.PlacedAt))
	add(27, uint64(t.Health))
	return protowire.AppendBytes(protowire.AppendTag(data, tasksField, protowire.BytesType), fields)
}
