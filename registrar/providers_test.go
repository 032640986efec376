package registrar

import (
	"fmt"
	"slices"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/registrar/registry"
)

const (
	// admitX is an agent that has no ID yet, and registerX is the same one once it has.
	admitX           = `register_node {name: "x" node {key: "x"}}`
	registerX        = `register_node {id: 1 name: "x" node {key: "x"}}`
	markXUnreachable = `mark_unreachable: 1`
	removeX          = `change_node {name: "x" verb: NODE_VERB_REMOVE}`
	removeY          = `change_node {name: "y" verb: NODE_VERB_REMOVE}`
)

func TestRemovedProviderLeavesATombstone(t *testing.T) {
	eachAccessPath(t, func(t *testing.T, r *fixture, f accessPath) {
		h := f.open(r)
		r.expect(h.send(registerX), "ok")
		original := f.view(h).Provider(1)
		r.expect(h.send(`register_node {id: 1 name: "x" node {key: "another"}}`), "EXISTS")
		r.expect(h.send(removeX), "ok")
		r.expect(h.send(registerX), "REMOVED")

		h = f.open(r)
		reopened := f.view(h)
		equal(t, "members", len(slices.Collect(reopened.AllNodeResources()))+len(slices.Collect(reopened.Pools())), 0)
		tombstones := slices.Collect(reopened.Tombstones())
		if len(tombstones) != 1 || original == nil || !proto.Equal(tombstones[0].Provider, original) {
			t.Errorf("tombstones %v, want one of %v", tombstones, original)
		}
		r.expect(h.send(registerX), "REMOVED")
	})
}

func TestOperationsWaitForRecovery(t *testing.T) {
	for _, stage := range []string{"load", "store"} {
		t.Run(stage, func(t *testing.T) {
			r := newFixture(t)
			r.stall(stage)
			h := r.open()
			early := h.send(admitX, markXUnreachable, registerX, removeX)
			r.expect(early, "waiting waiting waiting waiting")
			equal(t, "the snapshot before recovery", h.Snapshot(), nil)
			r.Unstall()
			r.Settle()
			r.expect(early, "ok ok ok ok")
			r.expect(h.send(`register_node {name: "y" node {}}`, `mark_unreachable: 2`,
				`register_node {name: "y" node {}}`, removeY), "ok ok ok ok")
		})
	}
}

func TestRemovedProviderStaysRemovedButItsNameIsFree(t *testing.T) {
	r := newFixture(t)
	h := r.open()
	r.expect(h.send(registerX, removeX, removeX, registerX), "ok ok NOT_FOUND REMOVED")
	equal(t, "the name's next ID", h.send(`register_node {name: "x" node {}}`)[0].GetProvider(), 2)
}

func TestMarkingReachableIsHarmlessAndAdmitsAnUnknownNode(t *testing.T) {
	r := newFixture(t)
	h := r.open()
	r.expect(h.send(admitX, registerX, registerX, `register_node {id: 7 name: "y" node {key: "y"}}`), "ok ok ok ok")
	equal(t, "both are ready", h.Snapshot().NodeResources(1).Schedulable && h.Snapshot().NodeResources(7).Schedulable,
		true)
	equal(t, "the next ID", h.send(`register_node {name: "z" node {}}`)[0].GetProvider(), 8)
}

func TestRefusalsAreTypedAndTheBatchGoesOn(t *testing.T) {
	r := newFixture(t)
	h := r.open()
	r.stall("store")
	h.send(put("a"))
	replies := h.send(`register_node {name: "x"}`, markXUnreachable, registerX, `register_node {name: "x" node {}}`,
		removeX, registerX, put("b"))
	r.Unstall()
	r.Settle()
	r.expect(replies, "INVALID NOT_FOUND ok EXISTS ok REMOVED ok")
	for _, reply := range replies {
		equal(t, "version", reply.Version, 3)
	}
}

func TestOperationThatRefusesMidwayLeavesNoTrace(t *testing.T) {
	eachAccessPath(t, func(t *testing.T, r *fixture, f accessPath) {
		h := f.open(r)
		h.send(registerX)
		meta := f.view(h).Meta()
		r.stall("store")
		h.send(put("a"))
		// This declares a pool and a service, and only then finds that the service claims another pool.
		midway := `apply {pools {name: "p" pool {count: 1}}
			services {spec {name: "s" template {shell: "true" claims: "q"}}}}`
		replies := h.send(put("b"), midway, put("c"))
		r.Unstall()
		r.Settle()
		r.expect(replies, "ok INVALID ok")

		for _, s := range []*registry.Snapshot{f.view(h), f.view(f.open(r))} {
			equal(t, "entries", present(s, "abc"), "abc")
			equal(t, "the pool", s.Pool("p"), nil)
			equal(t, "the service", s.Service(1), nil)
			equal(t, "the sequences", [3]uint64{s.Meta().LastEvent, s.Meta().LastProvider, s.Meta().LastService},
				[3]uint64{meta.LastEvent, 1, 0})
		}
	})
}

func TestOldTombstonesCollapseIntoTheFloor(t *testing.T) {
	const kept, removals = 1024, 1030
	r := newFixture(t)
	ops := []string{registerX}
	for range removals {
		ops = append(ops, `register_node {name: "y" node {}}`, removeY)
	}
	r.open().send(ops...)

	h := r.open()
	equal(t, "tombstones", len(slices.Collect(h.Snapshot().Tombstones())), kept)
	equal(t, "floor", h.Snapshot().Meta().TombstoneFloor, 1+removals-kept)
	admit := func(id int) string { return fmt.Sprintf(`register_node {id: %d name: "y" node {}}`, id) }
	r.expect(h.send(admit(2), admit(1+removals-kept), admit(1+removals), registerX, admit(2+removals)),
		"REMOVED REMOVED REMOVED ok ok")
}

func TestNestedRegistrarShowsCurrentStateAndSharesBatches(t *testing.T) {
	r := newFixture(t)
	h := r.open()
	h.PID = h.nested
	r.expect(h.send(put("a")), "ok")
	before := h.Snapshot()

	r.stall("store")
	h.send(put("b"))
	inner := h.send(put("c"), `section: "deeper" `+put("d"))
	h.PID = h.standalone
	outer := h.send(put("e"))
	r.Unstall()
	r.Settle()
	equal(t, "the versions are the same", inner[0].GetVersion() == outer[0].Version &&
		inner[1].GetVersion() == outer[0].Version, true)

	equal(t, "an older snapshot", present(before.Section("section"), "abcde"), "a")
	for _, s := range []*host{h, r.open()} {
		section := s.Snapshot().Section("section")
		equal(t, "the parent", present(s.Snapshot(), "abcde"), "e")
		equal(t, "the section", present(section, "abcde"), "abc")
		equal(t, "its own section", present(section.Section("deeper"), "abcde"), "d")
		equal(t, "its version", section.Version(), s.Snapshot().Version())
	}
}
