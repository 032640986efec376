package registrar

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/sim"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/memory"
)

// disk is a store that counts its calls, and fails when it is told to.
type disk struct {
	storage.Storage
	reads, checkpoints int
	// records holds the size of each one stored.
	records []int
	// The next Append fails with beforeAppend, or with afterAppend once it has taken effect.
	beforeAppend, afterAppend error
	// Each Checkpoint fails with this after its chunks.
	checkpointErr error
}

func take(fault *error) (err error) {
	err, *fault = *fault, nil
	return err
}

func (d *disk) Head(ctx context.Context) (storage.Head, error) {
	d.reads++
	return d.Storage.Head(ctx)
}

func (d *disk) Append(ctx context.Context, prev uint64, next storage.Head, data []byte) error {
	if err := take(&d.beforeAppend); err != nil {
		return err
	}
	if err := d.Storage.Append(ctx, prev, next, data); err != nil {
		return err
	}
	d.records = append(d.records, uncompressedSize(data))
	return take(&d.afterAppend)
}

func (d *disk) Checkpoint(ctx context.Context, version uint64, chunks iter.Seq2[[]byte, error]) error {
	d.checkpoints++
	return d.Storage.Checkpoint(ctx, version, func(yield func([]byte, error) bool) {
		chunks(yield)
		if d.checkpointErr != nil {
			yield(nil, d.checkpointErr)
		}
	})
}

// fixture is a simulated world in which registrars share one disk.
type fixture struct {
	*sim.World
	t               *testing.T
	system          *actor.ActorSystem
	disk            *disk
	checkpointBytes int
}

func newFixture(t *testing.T) *fixture {
	return &fixture{
		World: sim.New(1), t: t, system: logbridge.NewActorSystem(hclog.NewNullLogger()),
		disk: &disk{Storage: memory.New()},
	}
}

// stall holds up the I/O with the label, until Unstall.
func (r *fixture) stall(label string) { r.Stalled = func(other string) bool { return other == label } }

// host is the parent of a standalone registrar and of one nested in it, and sends them operations.
type host struct {
	*fixture
	Client
	standalone, nested *actor.PID
	c                  *kit.Context
	aborts             []*messages.Failure
	changes            []*plumbing.Changes
}

// open starts a registrar, which recovers unless its I/O is stalled.
func (r *fixture) open() *host {
	h := &host{fixture: r, Client: Client{Handle: &registry.Handle{}}}
	kit.StartTree(r.system, r.World, nil, "host", func() kit.Actor { return h })
	r.Settle()
	return h
}

func (h *host) Start(c *kit.Context) {
	config := Config{Writer: c.Self().Id, Storage: h.disk, Handle: h.Handle, CheckpointBytes: h.checkpointBytes}
	h.standalone = c.Spawn("registrar", func() kit.Actor { return New(config) })
	h.nested = c.Spawn("nested", func() kit.Actor { return Nested(h.standalone, "section") })
	h.c, h.PID = c, h.standalone
}

func (h *host) Receive(_ *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Aborted:
		h.aborts = append(h.aborts, message.Failure)
	case *plumbing.Changes:
		h.changes = append(h.changes, message)
	}
}

// in runs a function inside the host, and then all that follows at once.
func (h *host) in(run func(*kit.Context)) {
	h.c.Post("test", func() { run(h.c) })
	h.Settle()
}

// reply has no Outcome until one has come.
type reply struct{ *plumbing.Outcome }

// String is "waiting", "ok" or the failure's code.
func (r *reply) String() string {
	switch {
	case r.Outcome == nil:
		return "waiting"
	case r.Failure == nil:
		return "ok"
	}
	return strings.TrimPrefix(r.Failure.Code.String(), "FAILURE_CODE_")
}

func (h *host) submit(ops ...*plumbing.Operation) (replies []*reply) {
	h.in(func(c *kit.Context) {
		for _, op := range ops {
			r := &reply{}
			replies = append(replies, r)
			h.Submit(c, op, func(outcome *plumbing.Outcome) { r.Outcome = outcome })
		}
	})
	return replies
}

// send submits operations that are written in protobuf's text format.
func (h *host) send(texts ...string) []*reply {
	h.t.Helper()
	ops := make([]*plumbing.Operation, len(texts))
	for i, text := range texts {
		ops[i] = &plumbing.Operation{}
		if err := prototext.Unmarshal([]byte(text), ops[i]); err != nil {
			h.t.Fatal(err)
		}
	}
	return h.submit(ops...)
}

func put(key string) string { return fmt.Sprintf(`edit_entries {put {key: %q value: "v"}}`, key) }

func putBytes(key string, size int) *plumbing.Operation {
	edit := &plumbing.EditEntries{Put: []*messages.Entry{{Key: key, Value: make([]byte, size)}}}
	return &plumbing.Operation{Kind: &plumbing.Operation_EditEntries{EditEntries: edit}}
}

// expect takes what each reply should be, separated by spaces.
func (r *fixture) expect(replies []*reply, want string) {
	r.t.Helper()
	if got := fmt.Sprint(replies); got != "["+want+"]" {
		r.t.Fatalf("got %s, want [%s]", got, want)
	}
}

func (h *host) expectAbort(code messages.FailureCode, words string) {
	h.t.Helper()
	if len(h.aborts) != 1 || h.aborts[0].Code != code || !strings.Contains(h.aborts[0].Message, words) {
		h.t.Fatalf("aborts: got %v, want one that is %v and says %q", h.aborts, code, words)
	}
}

// present returns those of the one-letter keys that have entries.
func present(s *registry.Snapshot, keys string) string {
	return strings.Join(slices.DeleteFunc(strings.Split(keys, ""), func(key string) bool {
		return s.Entry(key) == nil
	}), "")
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// accessPath is one way to reach a registry.
type accessPath struct {
	open func(*fixture) *host
	view func(*host) *registry.Snapshot
}

func eachAccessPath(t *testing.T, test func(*testing.T, *fixture, accessPath)) {
	t.Run("standalone", func(t *testing.T) { test(t, newFixture(t), accessPath{(*fixture).open, (*host).Snapshot}) })
	t.Run("nested", func(t *testing.T) {
		test(t, newFixture(t), accessPath{
			open: func(r *fixture) *host {
				h := r.open()
				h.PID = h.nested
				return h
			},
			view: func(h *host) *registry.Snapshot { return h.Snapshot().Section("section") },
		})
	})
}
