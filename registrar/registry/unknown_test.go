package registry

import (
	"bytes"
	"fmt"
	"iter"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
	"pgregory.net/rapid"

	"github.com/troupe/troupe/internal/plumbing"
)

var newerField = protowire.AppendString(protowire.AppendTag(nil, 9999, protowire.BytesType), "from a newer Troupe")

// asIfNewer returns a snapshot in which every object, and every provider's node, has a field more.
func asIfNewer(s *Snapshot) *Writer {
	w := NewWriter()
	for chunk := range s.Chunks(1 << 30) {
		chunk = proto.CloneOf(chunk)
		for _, column := range chunk.GetPut().ProtoReflect().Range {
			for i := range column.List().Len() {
				column.List().Get(i).Message().SetUnknown(newerField)
			}
		}
		for _, provider := range chunk.GetPut().GetProviders() {
			if node := provider.GetNode(); node != nil {
				node.ProtoReflect().SetUnknown(newerField)
			}
		}
		w.Replay(chunk)
	}
	return w
}

// rewrites visits each object that differs between two snapshots, and its replacement.
func rewrites(before, after *Snapshot) iter.Seq2[proto.Message, proto.Message] {
	return func(yield func(old, next proto.Message) bool) {
		for _, stored := range allTables() {
			for at, old := range rowsOf(stored, before) {
				next := call(stored, "Get", after.db, at.Interface())[0]
				if !next.IsNil() && !next.Equal(old) &&
					!yield(old.Interface().(proto.Message), next.Interface().(proto.Message)) {
					return
				}
			}
		}
	}
}

func TestRewritingAnObjectKeepsTheFieldsOfANewerTroupe(t *testing.T) {
	rewritten := map[protoreflect.Name]bool{}
	check := func(t tester, op string, old, next proto.Message) {
		if was := old.ProtoReflect(); was.IsValid() && len(was.GetUnknown()) > 0 {
			rewritten[was.Descriptor().Name()] = true
			equal(t, fmt.Sprintf("%s keeps the field of %T", op, old),
				bytes.Equal(next.ProtoReflect().GetUnknown(), newerField), true)
		}
	}
	histories := rapid.Custom(func(r *rapid.T) bool {
		w, now := NewWriter(), time.Unix(1_000_000, 0)
		w.Apply(operation(t,
			`register_node {name: "n1" node {key: "k" resources {cpu_millis: 9000 memory_bytes: 9000}}}`), now)
		for range 8 {
			_, snapshot := w.EndBatch(1)
			w = asIfNewer(snapshot)
			for range 12 {
				op := generator{r, w.live}.operation()
				before := frozenCopy(w.live)
				w.Apply(operation(t, "%s", op), now)
				for old, next := range rewrites(before, w.live) {
					// A new iteration deletes a service's pages of items, and those that it then stores are new.
					page, ok := old.(*plumbing.ItemPage)
					if ok && before.Service(page.Service).Iteration != w.live.Service(page.Service).Iteration {
						continue
					}
					check(t, op, old, next)
					if provider, ok := old.(*plumbing.Provider); ok {
						check(t, op, provider.GetNode(), next.(*plumbing.Provider).GetNode())
					}
				}
				w.EndBatch(1)
			}
		}
		return true
	})
	for seed := range 20 {
		histories.Example(seed)
	}
	for _, kind := range []protoreflect.Name{"Meta", "Service", "Task", "Provider", "Node", "Server"} {
		equal(t, fmt.Sprint("a ", kind, " was rewritten"), rewritten[kind], true)
	}
}
