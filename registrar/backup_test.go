package registrar

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
)

func (h *host) backup() []byte {
	h.t.Helper()
	var file bytes.Buffer
	equal(h.t, "writing a backup", WriteBackup(&file, h.Snapshot(), []byte("authority"), h.Now()), nil)
	return file.Bytes()
}

// restore starts a registrar from a backup, on a new store.
func restore(t *testing.T, file []byte, now time.Time) *host {
	t.Helper()
	_, snapshot, err := ReadBackup(bytes.NewReader(file))
	equal(t, "reading a backup", err, nil)
	r := newFixture(t)
	equal(t, "restoring", Restore(t.Context(), r.disk, snapshot, now), nil)
	return r.open()
}

func sameObjects(a, b *registry.Snapshot) bool {
	return slices.EqualFunc(slices.Collect(a.Chunks(chunkBytes)), slices.Collect(b.Chunks(chunkBytes)),
		func(a, b *plumbing.Effects) bool { return proto.Equal(a, b) })
}

func TestBackupRoundTrip(t *testing.T) {
	h := newFixture(t).open()
	h.expect(h.send(admitX, `section: "s" `+put("c"), `section: ["s", "t"] `+put("d")), "ok ok ok")
	h.expect(h.submit(putBytes("a", chunkBytes), putBytes("b", chunkBytes)), "ok ok")
	file := h.backup()
	header, snapshot, err := ReadBackup(bytes.NewReader(file))
	equal(t, "reading", err, nil)
	want := &plumbing.BackupHeader{
		Version: h.Snapshot().Version(), TakenAt: h.Now().UnixNano(), Authority: []byte("authority"),
	}
	equal(t, "the header is the same", proto.Equal(header, want), true)
	equal(t, "the objects are the same", sameObjects(snapshot, h.Snapshot()), true)

	s := restore(t, file, h.Now()).Snapshot()
	entries := fmt.Sprint([]string{
		present(s, "abcd"), present(s.Section("s"), "abcd"), present(s.Section("s").Section("t"), "abcd"),
	})
	equal(t, "entries", entries, "[ab c d]")
	equal(t, "the node", s.NodeNamed("x").GetId(), 1)
	equal(t, "the cluster's name", s.Meta().Cluster, h.Snapshot().Meta().Cluster)
}

func TestDamagedBackupIsRefused(t *testing.T) {
	h := newFixture(t).open()
	h.send(admitX, `section: "s" `+put("a"))
	file := h.backup()
	refused := func(what string, file []byte, words string) {
		t.Helper()
		_, snapshot, err := ReadBackup(bytes.NewReader(file))
		if err == nil || snapshot != nil || !strings.Contains(err.Error(), words) {
			t.Fatalf("%s: got %v, want a refusal that says %q", what, err, words)
		}
	}
	for at := range file {
		words := "damaged"
		if at < len(backupPrefix) {
			words = "not a Troupe backup"
		}
		refused(fmt.Sprint("cut at ", at), file[:at], words)
		flipped := bytes.Clone(file)
		flipped[at] ^= 1
		refused(fmt.Sprint("flipped at ", at), flipped, "")
	}
	refused("a byte more", append(bytes.Clone(file), 0), "checksum")
	refused("a later format", []byte(backupPrefix+"3\n"), "newer Troupe")
}

func TestRestoreNeedsAnEmptyStore(t *testing.T) {
	h := newFixture(t).open()
	err := Restore(t.Context(), h.disk, h.Snapshot(), h.Now())
	if err == nil || !strings.Contains(err.Error(), "holds a cluster already") {
		t.Fatalf("got %v, want a refusal", err)
	}
	h.expect(h.send(put("a")), "ok")
}

func TestEachRestoreIssuesNumbersAboveAllBeforeIt(t *testing.T) {
	h := newFixture(t).open()
	now := h.Now()
	var highest uint64
	// work has a cluster issue a version and one ID of each kind.
	work := func(what string, h *host, name string) {
		t.Helper()
		applied := h.send(fmt.Sprintf(`apply {services {spec {name: %q template {shell: "true"}}}}`, name),
			fmt.Sprintf(`register_node {name: %q node {}}`, name))
		h.expect(applied, "ok ok")
		h.expect(h.send(fmt.Sprintf(`reconcile {service: %d generation: 1 create: 0}`, applied[0].Changes[0].Id)), "ok")
		meta := h.Snapshot().Meta()
		issued := []uint64{h.Snapshot().Version(), meta.LastService, meta.LastTask, meta.LastProvider, meta.LastEvent}
		if slices.Min(issued) <= highest {
			t.Fatalf("%s issued %v, and %d was issued before", what, issued, highest)
		}
		highest, now = slices.Max(issued), now.Add(time.Minute)
	}
	first := h.backup()
	work("the original", h, "a")
	work("a restore", restore(t, first, now), "a")
	h = restore(t, first, now)
	work("a second restore of the file", h, "a")

	second := h.backup()
	work("a restore of a restored cluster", restore(t, second, now), "b")
	work("a second restore of that", restore(t, second, now), "b")
	work("a return to the first file", restore(t, first, now), "b")
}
