package nodes

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// These bound the cache, which starts again when it is full. Until then it keeps the revisions of removed
// services alive, and each of those is many times its encoded size.
const maxEncodedBytes, maxEncoded = 8 << 20, 1024

// encodedRevisions keeps revisions as they are in a frame. One goes to every node with a task of its
// service, and encoding it each time would cost more than encoding the task.
type encodedRevisions struct {
	fields map[*messages.Revision][]byte
	bytes  int
}

// inline moves a frame's revisions to its unknown fields, which are sent as they are. The agent reads
// them as revisions again.
func (e *encodedRevisions) inline(frame *plumbing.Assignments) {
	fields := make([][]byte, len(frame.Revisions))
	for i, revision := range frame.Revisions {
		fields[i] = e.fields[revision]
		if fields[i] != nil {
			continue
		}
		field, err := proto.MarshalOptions{Deterministic: true}.Marshal(&plumbing.Assignments{Revisions: frame.Revisions[i : i+1]})
		if err != nil {
			// The link will say so.
			return
		}
		e.bytes += len(field)
		if e.fields == nil || e.bytes > maxEncodedBytes || len(e.fields) == maxEncoded {
			e.fields, e.bytes = make(map[*messages.Revision][]byte), len(field)
		}
		fields[i], e.fields[revision] = field, field
	}
	frame.Revisions = nil
	frame.ProtoReflect().SetUnknown(slices.Concat(fields...))
}
