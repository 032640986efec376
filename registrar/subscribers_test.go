package registrar

import (
	"fmt"
	"strings"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
)

// formatChanges writes changes as their versions and the keys that they put, such as "1-2a".
func formatChanges(all ...*plumbing.Changes) string {
	var words []string
	for _, changes := range all {
		word := fmt.Sprint(changes.From, "-", changes.To)
		for _, entry := range changes.Effects.GetPut().GetEntries() {
			word += entry.Key
		}
		words = append(words, word)
	}
	return strings.Join(words, " ")
}

func (h *host) subscribe() {
	h.in(func(c *kit.Context) { c.SendAs(c.Self(), h.PID, &plumbing.Subscribe{}) })
}

func TestSubscriberHearsOfRecoveryAndThenOfEachCommitOnce(t *testing.T) {
	eachAccessPath(t, func(t *testing.T, r *fixture, f accessPath) {
		r.stall("load")
		h := f.open(r)
		h.subscribe()
		equal(t, "before recovery", formatChanges(h.changes...), "")
		r.Unstall()
		h.send(put("a"))
		h.send(put("a"))
		h.subscribe()
		h.send(put("b"), put("d"), put("c"))
		equal(t, "changes", formatChanges(h.changes...), "1-1 1-2a 2-2 2-3b 3-4cd")
	})
}

func TestSubscriberToASectionHearsOnlyOfItAndSeesNoGap(t *testing.T) {
	r := newFixture(t)
	h := r.open()
	h.PID = h.nested
	h.subscribe()
	h.PID = h.standalone
	for _, op := range []string{put("a"), `section: "other" ` + put("b"), `section: "section" ` + put("c")} {
		h.send(op)
	}
	equal(t, "changes", formatChanges(h.changes...), "1-1 1-4c")
}

func TestSubscriberHasTheChangesBeforeTheReply(t *testing.T) {
	r := newFixture(t)
	h := r.open()
	h.subscribe()
	heard := ""
	h.in(func(c *kit.Context) {
		h.Submit(c, putBytes("a", 1), func(*plumbing.Outcome) { heard = formatChanges(h.changes...) })
	})
	equal(t, "changes at the reply", heard, "1-1 1-2a")
}

// follower notes what its feed shows it.
type follower struct {
	client Client
	feed   *Feed
	// interfere, if set, chooses what is delivered in place of each message.
	interfere func(*plumbing.Changes) []*plumbing.Changes
	shown     []string
}

func (f *follower) Start(c *kit.Context) { f.feed = f.client.Subscribe(c, f) }

func (f *follower) Receive(c *kit.Context, message proto.Message) {
	delivered := []*plumbing.Changes{message.(*plumbing.Changes)}
	if f.interfere != nil {
		delivered = f.interfere(delivered[0])
	}
	for _, changes := range delivered {
		f.feed.Deliver(c, changes)
	}
}

func (f *follower) Rebuild(_ *kit.Context, s *registry.Snapshot) {
	f.shown = append(f.shown, fmt.Sprint("rebuild@", s.Version()))
}

func (f *follower) Update(_ *kit.Context, changes *plumbing.Changes) {
	f.shown = append(f.shown, formatChanges(changes))
}

func (h *host) follow(f *follower) (pid *actor.PID) {
	f.client = h.Client
	h.in(func(c *kit.Context) { pid = c.Spawn("follower", func() kit.Actor { return f }) })
	return pid
}

func TestFeedShowsEachCommitOnceAndRebuildsAcrossAGap(t *testing.T) {
	type run = []*plumbing.Changes
	var held run
	for _, test := range []struct {
		name      string
		interfere func(*plumbing.Changes) run
		want      string
	}{
		{"in order", nil, "rebuild@1 1-2a 2-3b 3-4c 4-5d"},
		{"repeated", func(c *plumbing.Changes) run { return run{c, c} }, "rebuild@1 1-2a 2-3b 3-4c 4-5d"},
		{"one lost", func(c *plumbing.Changes) run {
			if c.To == 3 {
				return nil
			}
			return run{c}
		}, "rebuild@1 1-2a rebuild@4 4-5d"},
		{"a rebuild ahead of the mailbox", func(c *plumbing.Changes) run {
			held = append(held, c)
			if c.To < 5 {
				return nil
			}
			return held[2:]
		}, "rebuild@1 rebuild@5"},
	} {
		t.Run(test.name, func(t *testing.T) {
			h, f := newFixture(t).open(), &follower{interfere: test.interfere}
			h.follow(f)
			for _, key := range []string{"a", "b", "c", "d"} {
				h.send(put(key))
			}
			equal(t, "shown", strings.Join(f.shown, " "), test.want)
		})
	}
}

func TestFeedCatchesACommitThatCameBeforeItsSubscription(t *testing.T) {
	h, f := newFixture(t).open(), &follower{}
	// The follower's handle is one commit behind when it first looks.
	behind := &registry.Handle{}
	behind.Publish(h.Snapshot())
	h.send(put("a"))
	current := h.Snapshot()
	h.Handle = behind
	f.interfere = func(c *plumbing.Changes) []*plumbing.Changes {
		behind.Publish(current)
		return []*plumbing.Changes{c}
	}
	h.follow(f)
	equal(t, "shown", strings.Join(f.shown, " "), "rebuild@1 rebuild@2")
}

func TestStoppedSubscriberIsForgotten(t *testing.T) {
	r := newFixture(t)
	h := r.open()
	pid := h.follow(&follower{})
	h.in(func(c *kit.Context) { c.StopChild(pid) })
	deadLetters := 0
	r.system.EventStream.Subscribe(func(event any) {
		if _, dead := event.(*actor.DeadLetterEvent); dead {
			deadLetters++
		}
	})
	r.expect(h.send(put("a")), "ok")
	equal(t, "dead letters", deadLetters, 0)
}
