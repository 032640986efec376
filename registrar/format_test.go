package registrar

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/golang/snappy"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage"
)

var newerField = protowire.AppendString(protowire.AppendTag(nil, 9999, protowire.BytesType), "from a newer Troupe")

var sampleEffects = []string{
	`put {metas {cluster: "c" last_task: 2} services {id: 1 name: "a" revision: 1 slot_limit: 2}
		revisions {service: 1 number: 1 spec {name: "a" template {shell: "true"}}}}`,
	`put {providers {id: 1 name: "n" node {key: "k" state: NODE_STATE_READY
			resources {cpu_millis: 1 device_millis {key: "gpu" value: 1000}}}}
	  tasks {service: 1 id: 1 node: 1 state: TASK_STATE_RUNNING cpu_millis: -1}
	  tasks {service: 1 slot: 1 id: 2 node: 1 item: "i" grants {pool: "p" value: "v"}
			devices {kind: "gpu" millis: 1} ports {name: "p" number: 80}}}`,
	`put {progress_pages {service: 1 succeeded: 3} item_pages {service: 1 items: "i"}
		receipts {request_id: "r"}} deleted {tasks {service: 1 id: 1}}`,
	`sections {name: "s" effects {put {entries {key: "k" value: "v"} runs {task {id: 1}}}}}`,
	`sections {name: "with no effects"}`,
}

func effectsOf(t testing.TB, text string) *plumbing.Effects {
	effects := &plumbing.Effects{}
	if err := prototext.Unmarshal([]byte(text), effects); err != nil {
		t.Fatal(err)
	}
	return effects
}

// sealed makes a record with a good checksum of any bytes.
func sealed(body []byte) []byte {
	return append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, format),
		crc32.Checksum(body, castagnoli)), body...)
}

func addSamples(f *testing.F) {
	var all []byte
	for _, text := range sampleEffects {
		body, err := proto.Marshal(effectsOf(f, text))
		if err != nil {
			f.Fatal(err)
		}
		if _, err := decode(sealed(body)); err == nil {
			all = append(all, body...)
		}
		f.Add(body, uint32(len(all)))
	}
	f.Add(all, uint32(0))
	f.Add(append([]byte{compressedMark}, snappy.Encode(nil, all)...), uint32(0))
}

func TestLargeRecordIsCompressed(t *testing.T) {
	effects := &plumbing.Effects{Put: &plumbing.Objects{}}
	for id := range uint64(5000) {
		effects.Put.Tasks = append(effects.Put.Tasks, &messages.Task{
			Service: 1, Slot: id, Id: id, Revision: 1, CreatedAt: 1 << 60,
		})
	}
	data, err := encode(effects)
	equal(t, "encoding", err, nil)
	equal(t, "it has shrunk to half", 2*len(data) < proto.Size(effects), true)
	equal(t, "it is measured uncompressed", uncompressedSize(data) > proto.Size(effects), true)
	again, err := decode(data)
	equal(t, "it reads back", err == nil && proto.Equal(again, effects), true)

	_, err = decode(sealed(binary.AppendUvarint([]byte{compressedMark}, 1<<31)))
	equal(t, "a block that claims 2 GiB is refused for that", errors.Is(err, storage.ErrUnreadable) &&
		strings.Contains(err.Error(), "claims more"), true)
}

func TestNewerKindOfObjectIsRefusedAndANewerFieldIsKept(t *testing.T) {
	for name, c := range map[string]struct {
		holder func(*plumbing.Effects) proto.Message
		kept   bool
	}{
		"a part of a record": {func(e *plumbing.Effects) proto.Message { return e }, false},
		"a kind put":         {func(e *plumbing.Effects) proto.Message { return e.Put }, false},
		"a kind deleted":     {func(e *plumbing.Effects) proto.Message { return e.Deleted }, false},
		"a section's kind":   {func(e *plumbing.Effects) proto.Message { return e.Sections[0].Effects.Put }, false},
		"a plain task's":     {func(e *plumbing.Effects) proto.Message { return e.Put.Tasks[0] }, true},
		"a service's":        {func(e *plumbing.Effects) proto.Message { return e.Put.Services[0] }, true},
	} {
		effects := effectsOf(t, `put {tasks {id: 1} services {id: 1}} deleted {} sections {effects {put {}}}`)
		c.holder(effects).ProtoReflect().SetUnknown(newerField)
		body, err := proto.Marshal(effects)
		equal(t, name, err, nil)
		read, err := decode(sealed(body))
		if !c.kept {
			equal(t, name+" is refused", errors.Is(err, storage.ErrUnreadable) &&
				strings.Contains(err.Error(), "use a newer Troupe"), true)
			continue
		}
		equal(t, name, err, nil)
		again, err := encode(read)
		equal(t, name+" is written again", err == nil && bytes.Contains(again, newerField), true)
	}
}

// flip returns data with one bit changed.
func flip(data []byte, bit uint32) []byte {
	data = bytes.Clone(data)
	data[int(bit/8)%len(data)] ^= 1 << (bit % 8)
	return data
}

func FuzzRecord(f *testing.F) {
	addSamples(f)
	f.Fuzz(func(t *testing.T, body []byte, bit uint32) {
		_, err := decode(flip(sealed(body), bit))
		equal(t, "a flipped bit is noticed", errors.Is(err, storage.ErrUnreadable), true)
		effects, err := decode(sealed(body))
		if err != nil {
			equal(t, fmt.Sprint(err, " is final"), errors.Is(err, storage.ErrUnreadable), true)
			return
		}
		data, err := encode(effects)
		equal(t, "encoding", err, nil)
		again, err := decode(data)
		equal(t, "decoding", err, nil)
		equal(t, "the effects are the same", proto.Equal(again, effects), true)
	})
}

// FuzzBackup reads backups whose checksums are good, whatever they hold.
func FuzzBackup(f *testing.F) {
	addSamples(f)
	f.Fuzz(func(t *testing.T, body []byte, bit uint32) {
		file := []byte(backupLine)
		for _, part := range [][]byte{nil, sealed(body), nil} {
			file = append(binary.BigEndian.AppendUint32(file, uint32(len(part))), part...)
		}
		sum := sha256.Sum256(file)
		file = slices.Concat(file, sum[:])
		for _, damaged := range [][]byte{flip(file, bit), file[:int(bit>>1)%len(file)]} {
			_, snapshot, err := ReadBackup(bytes.NewReader(damaged))
			equal(t, "damage is refused", err != nil && snapshot == nil, true)
		}

		_, snapshot, err := ReadBackup(bytes.NewReader(file))
		if err != nil {
			return
		}
		var second bytes.Buffer
		equal(t, "writing", WriteBackup(&second, snapshot, nil, time.Unix(1, 0)), nil)
		_, again, err := ReadBackup(&second)
		equal(t, "reading again", err, nil)
		equal(t, "the objects are the same", sameObjects(again, snapshot), true)
	})
}
