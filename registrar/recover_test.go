package registrar

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

// parts counts the checkpoint's chunks and the records that a recovery would read.
func (r *fixture) parts() (chunks, records int) {
	_, err := r.disk.Load(r.t.Context(), func(part storage.Part) error {
		if part.Checkpoint {
			chunks++
		} else {
			records++
		}
		return nil
	})
	equal(r.t, "loading", err, nil)
	return chunks, records
}

// expectRecovers checks that a new registrar finds every object of the snapshot, and no other.
func (r *fixture) expectRecovers(want *registry.Snapshot) {
	r.t.Helper()
	objects := func(s *registry.Snapshot) *plumbing.Effects {
		all := &plumbing.Effects{}
		for chunk := range s.Chunks(chunkBytes) {
			proto.Merge(all, chunk)
		}
		all.Put.Metas[0].Writer = ""
		return all
	}
	got := r.open().Snapshot()
	equal(r.t, "version", got.Version(), want.Version()+1)
	equal(r.t, "the objects are the same", proto.Equal(objects(got), objects(want)), true)
}

func TestCheckpointRunsBesideCommitsAndCompactsTheLog(t *testing.T) {
	r := newFixture(t)
	r.checkpointBytes = 2 * chunkBytes
	h := r.open()
	h.send(admitX, put("a"), `section: "s" `+put("b"))
	h.submit(putBytes("c", chunkBytes))
	equal(t, "checkpoints of a short log", r.disk.checkpoints, 0)

	r.stall("checkpoint")
	h.submit(putBytes("d", chunkBytes))
	r.expect(h.send(removeX, `edit_entries {delete: "a"}`), "ok ok")
	r.expect(h.submit(putBytes("e", 2*chunkBytes)), "ok")
	r.Unstall()
	r.Settle()
	equal(t, "checkpoints at one time", r.disk.checkpoints, 1)
	chunks, records := r.parts()
	equal(t, "chunks and records", [2]int{chunks, records}, [2]int{3, 3})
	r.expectRecovers(h.Snapshot())
}

func TestLogGrowsAsLargeAsTheLastCheckpoint(t *testing.T) {
	r := newFixture(t)
	r.checkpointBytes = 1000
	r.open().submit(putBytes("a", 100_000))
	equal(t, "checkpoints", r.disk.checkpoints, 1)
	r.open().submit(putBytes("b", 60_000))
	equal(t, "checkpoints with a log that is smaller", r.disk.checkpoints, 1)
	r.open().submit(putBytes("b", 60_001))
	equal(t, "checkpoints with one that is larger", r.disk.checkpoints, 2)
}

func TestFailedCheckpointLosesNothingAndAnotherIsTried(t *testing.T) {
	for name, fail := range map[string]func(*fixture){
		"with an error": func(r *fixture) { r.disk.checkpointErr = errDisk },
		"in silence":    func(r *fixture) { r.stall("checkpoint") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			r.checkpointBytes = 1000
			h := r.open()
			fail(r)
			r.expect(h.submit(putBytes("a", 1000)), "ok")
			r.Advance(checkpointTimeout)
			r.Unstall()
			r.Settle()
			chunks, records := r.parts()
			equal(t, "tries, chunks and records", [3]int{r.disk.checkpoints, chunks, records}, [3]int{1, 0, 2})

			r.disk.checkpointErr = nil
			r.expect(h.submit(putBytes("b", 1000)), "ok")
			chunks, records = r.parts()
			equal(t, "tries, chunks and records", [3]int{r.disk.checkpoints, chunks, records}, [3]int{2, 1, 0})
			r.expectRecovers(h.Snapshot())
		})
	}
}

func TestUnreadableDataIsRefusedAndNothingIsWritten(t *testing.T) {
	for words, spoil := range map[string]func([]byte) []byte{
		"cut short":          func(data []byte) []byte { return data[:headerSize-1] },
		"fails its checksum": func(data []byte) []byte { return slices.Concat(data[:len(data)-1], []byte("b")) },
		"use a newer Troupe": func(data []byte) []byte {
			return append(binary.BigEndian.AppendUint32(nil, format+1), data[4:]...)
		},
		"wire-format": func(data []byte) []byte {
			body := []byte{0xff}
			return append(binary.BigEndian.AppendUint32(data[:4], crc32.Checksum(body, castagnoli)), body...)
		},
	} {
		for _, part := range []string{"record", "checkpoint"} {
			t.Run(words+"/"+part, func(t *testing.T) {
				r := newFixture(t)
				r.open()
				data, err := encode(&plumbing.Effects{Put: &plumbing.Objects{Entries: []*messages.Entry{{Key: "a"}}}})
				equal(t, "encoding", err, nil)
				data = spoil(data)
				if part == "record" {
					err = r.disk.Append(t.Context(), 1, storage.Head{Version: 2}, data)
				} else {
					err = r.disk.Checkpoint(t.Context(), 1, func(yield func([]byte, error) bool) { yield(data, nil) })
				}
				equal(t, "storing", err, nil)
				writes := len(r.disk.records) + r.disk.checkpoints

				h := r.open()
				h.expectAbort(messages.FailureCode_FAILURE_CODE_UNREADABLE, words)
				r.expect(h.send(put("b")), "UNAVAILABLE")
				equal(t, "writes", len(r.disk.records)+r.disk.checkpoints, writes)
				equal(t, "the snapshot", h.Snapshot(), nil)
			})
		}
	}
}
