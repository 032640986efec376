package registry

import (
	"bytes"
	"fmt"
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

// rewrites visits each object that the batch has replaced, and its replacement.
func (t *table[K, V]) rewrites(visit func(old, next proto.Message)) {
	var none V
	for _, e := range t.log {
		if e.old != none && e.next != none {
			visit(e.old, e.next)
		}
	}
}

func TestRewritingAnObjectKeepsTheFieldsOfANewerTroupe(t *testing.T) {
	rewritten := map[protoreflect.Name]bool{}
	check := func(t tester, op string, old, next proto.Message) {
		if was := old.ProtoReflect(); was.IsValid() && len(was.GetUnknown()) > 0 {
			rewritten[was.Descriptor().Name()] = true
			equal(t, fmt.Sprintf("%s keeps the field of %T", op, old), bytes.Equal(next.ProtoReflect().GetUnknown(), newerField), true)
		}
	}
	histories := rapid.Custom(func(r *rapid.T) bool {
		w, now := NewWriter(), time.Unix(1_000_000, 0)
		w.Apply(operation(t, `register_node {name: "n1" node {key: "k" resources {cpu_millis: 9000 memory_bytes: 9000}}}`), now)
		for range 8 {
			_, snapshot := w.EndBatch(1)
			w = asIfNewer(snapshot)
			for range 12 {
				op := author{r, w.live}.operation()
				w.Apply(operation(t, "%s", op), now)
				for _, table := range w.tables {
					table.(interface {
						rewrites(func(_, _ proto.Message))
					}).rewrites(func(old, next proto.Message) {
						check(t, op, old, next)
						if provider, ok := old.(*plumbing.Provider); ok {
							check(t, op, provider.GetNode(), next.(*plumbing.Provider).GetNode())
						}
					})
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
