package registrar

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

// remote is one server's way to a shared store.
type remote struct {
	storage.Shared
	loads int
	// down fails each read of the records, and deaf loses each notice of an append.
	down, deaf bool
	// afterRead runs once, when a read has its result and has yet to return it.
	afterRead func()
}

func (s *remote) Load(ctx context.Context, visit func(storage.Part) error) (storage.Head, error) {
	s.loads++
	return s.Shared.Load(ctx, visit)
}

func (s *remote) Since(ctx context.Context, after uint64, visit func(storage.Part) error) (storage.Head, error) {
	if s.down {
		return storage.Head{}, errDisk
	}
	head, err := s.Shared.Since(ctx, after, visit)
	if run := s.afterRead; run != nil {
		s.afterRead = nil
		run()
	}
	return head, err
}

func (s *remote) Watch(notify func()) func() {
	return s.Shared.Watch(func() {
		if !s.deaf {
			notify()
		}
	})
}

// standby is the parent of a replica, and sends it operations.
type standby struct {
	*host
	store    *remote
	servings int
	// outcomes holds those that answer no Submit.
	outcomes []*plumbing.Outcome
}

func (r *fixture) standby() *standby {
	s := &standby{
		host:  &host{fixture: r, Client: Client{Handle: &registry.Handle{}}},
		store: &remote{Shared: r.disk.Storage.(storage.Shared)},
	}
	kit.StartTree(r.system, r.World, nil, "standby", func() kit.Actor { return s })
	r.Settle()
	return s
}

func (s *standby) Start(c *kit.Context) {
	s.c, s.PID = c, c.Spawn("replica", func() kit.Actor { return NewReplica(s.store, s.Handle) })
	c.SendAs(c.Self(), s.PID, &plumbing.Subscribe{})
}

func (s *standby) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Serving:
		s.servings++
	case *plumbing.Outcome:
		s.outcomes = append(s.outcomes, message)
	default:
		s.host.Receive(c, message)
	}
}

// appendEntry writes to the log behind every registrar's back.
func (r *fixture) appendEntry(key string) {
	head, err := r.disk.Head(r.t.Context())
	equal(r.t, "reading the head", err, nil)
	data, err := encode(&plumbing.Effects{Put: &plumbing.Objects{Entries: []*messages.Entry{{Key: key}}}})
	equal(r.t, "encoding", err, nil)
	equal(r.t, "appending", r.disk.Append(r.t.Context(), head.Version, storage.Head{Version: head.Version + 1}, data),
		nil)
}

func TestReplicaFollowsTheLogAndTakesNoWrites(t *testing.T) {
	r := newFixture(t)
	s := r.standby()
	equal(t, "servings of an empty log", s.servings, 0)
	leader := r.open()
	loads := s.store.loads
	leader.send(admitX, put("a"), `section: "s" `+put("b"))
	leader.send(removeX, `section: "s" `+put("c"))

	equal(t, "it has the leader's objects", sameObjects(s.Snapshot(), leader.Snapshot()), true)
	equal(t, "the last version announced", s.changes[len(s.changes)-1].To, leader.Snapshot().Version())
	equal(t, "servings", s.servings, 1)
	equal(t, "loads", s.store.loads, loads)
	r.expect(s.send(put("d")), "UNAVAILABLE")
	equal(t, "timers at rest", r.Timers(), 0)
}

func TestReplicaConfirmsOnlyByAReadThatBeganAfterTheRequest(t *testing.T) {
	r := newFixture(t)
	r.open()
	s := r.standby()
	s.store.deaf = true
	var late *plumbing.Outcome
	s.store.afterRead = func() {
		r.appendEntry("a")
		r.system.Root.RequestWithCustomSender(s.PID, &plumbing.Operation{}, s.c.Self())
	}
	early := s.send(``)
	r.expect(early, "ok")
	if len(s.outcomes) == 1 {
		late = s.outcomes[0]
	}
	equal(t, "versions", [2]uint64{early[0].Version, late.GetVersion()}, [2]uint64{1, 2})
	equal(t, "entries", present(s.Snapshot(), "a"), "a")
}

func TestReplicaSaysThatThereIsNoQuorumAndResumes(t *testing.T) {
	for name, cut := range map[string]func(*standby){
		"reads fail": func(s *standby) { s.store.down = true },
		"reads hang": func(s *standby) { s.stall("follow") },
	} {
		t.Run(name, func(t *testing.T) {
			r := newFixture(t)
			leader, s := r.open(), r.standby()
			cut(s)
			leader.send(put("a"))
			read := s.send(``)
			r.Advance(confirmTimeout - 1)
			r.expect(read, "waiting")
			r.Advance(time.Minute)
			r.expect(read, "UNAVAILABLE")
			equal(t, "it names the quorum", strings.Contains(read[0].Failure.Message, "no quorum"), true)

			// The reads that hung never return.
			s.store.down, r.Stalled = false, nil
			r.Advance(followIdleTimeout + time.Second)
			equal(t, "entries", present(s.Snapshot(), "a"), "a")
			r.expect(s.send(``), "ok")
			equal(t, "aborts", len(s.aborts), 0)
		})
	}
}

func TestReplicaThatStopsAnswersEachReaderOnce(t *testing.T) {
	r := newFixture(t)
	r.open()
	s := r.standby()
	r.stall("follow")
	ask := func(c *kit.Context) { c.SendAs(c.Self(), s.PID, &plumbing.Operation{}) }
	s.in(ask)
	r.Advance(confirmTimeout)
	s.in(ask)
	s.in(func(c *kit.Context) { c.StopChild(s.PID) })
	equal(t, "answers", len(s.outcomes), 2)
	equal(t, "the last", s.outcomes[1].Failure.GetMessage(), "the replica has stopped")
}

func TestReplicaLoadsAgainAfterCompaction(t *testing.T) {
	r := newFixture(t)
	r.checkpointBytes = 1
	leader := r.open()
	leader.send(put("a"))
	s := r.standby()
	s.store.deaf = true
	leader.send(`edit_entries {delete: "a"}`, put("b"))
	for i := range 300 {
		leader.send(fmt.Sprintf(`edit_entries {put {key: "c" value: "%d"}}`, i))
	}
	r.expect(s.send(``), "ok")
	equal(t, "loads", s.store.loads, 2)
	equal(t, "entries", present(s.Snapshot(), "abc"), "bc")
	equal(t, "version", s.Snapshot().Version(), leader.Snapshot().Version())
}

func TestReplicaAbortsOnAnUnreadableRecord(t *testing.T) {
	r := newFixture(t)
	r.open()
	s := r.standby()
	equal(t, "appending", r.disk.Append(t.Context(), 1, storage.Head{Version: 2}, []byte("?")), nil)
	r.Settle()
	s.expectAbort(messages.FailureCode_FAILURE_CODE_UNREADABLE, "cut short")
	equal(t, "version", s.Snapshot().Version(), 1)
}

func TestRegistrarRecoversFromItsReplicasSnapshot(t *testing.T) {
	r := newFixture(t)
	old, s := r.open(), r.standby()
	old.send(put("a"))
	s.store.deaf = true
	old.send(put("b"))
	known := s.Snapshot()

	s.in(func(c *kit.Context) {
		s.PID = c.Spawn("registrar", func() kit.Actor {
			return New(Config{Writer: "next", Storage: s.store, Handle: s.Handle})
		})
	})
	r.expect(s.send(put("c")), "ok")
	equal(t, "loads", s.store.loads, 1)
	equal(t, "entries", present(s.Snapshot(), "abc"), "abc")
	equal(t, "the snapshot that it began with", present(known, "abc"), "a")
	r.expect(old.send(put("d")), "OUTCOME_UNKNOWN")
}
