package registrar

import (
	"cmp"
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/meter"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

const (
	// maxBatchBytes cuts a batch. A single operation may be larger, and storage then stages it.
	maxBatchBytes = 384 << 10
	// maxWaiting bounds the operations that are not yet being stored.
	maxWaiting = 16_384

	defaultCheckpointBytes = 4 << 20
)

// Config describes a standalone registrar.
type Config struct {
	// Writer names it in the registry.
	Writer  string
	Storage storage.Storage
	// Handle gets each snapshot once it is durable.
	Handle *registry.Handle
	// CheckpointBytes is how far the log grows before a checkpoint, unless the last one was larger.
	CheckpointBytes int
	// Meter may be nil.
	Meter *meter.Registrar
}

// New returns a standalone registrar.
func New(config Config) kit.Actor {
	config.CheckpointBytes = cmp.Or(config.CheckpointBytes, defaultCheckpointBytes)
	return &registrar{Config: config}
}

type request struct {
	sender  *actor.PID
	op      *plumbing.Operation
	outcome *plumbing.Outcome
}

type registrar struct {
	Config
	writer *registry.Writer
	head   storage.Head
	// serving is set once the first write has fenced the writer before.
	serving bool
	aborted *messages.Failure

	// An operation is queued, then applied in the open batch, and then in flight.
	queued, open []request
	inFlight     *batch

	subscribers subscribers
	checkpoints checkpoints
}

func (r *registrar) Start(c *kit.Context) { r.recover(c) }

func (r *registrar) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Operation:
		r.submit(c, request{sender: c.Sender(), op: message})
	case *plumbing.Subscribe:
		var version uint64
		if r.serving {
			version = r.head.Version
		}
		r.subscribers.add(c, message.Section, version)
	case *actor.Terminated:
		r.subscribers.remove(message.Who)
	}
}

// Stop spares callers the wait for their deadlines.
func (r *registrar) Stop(c *kit.Context) {
	r.failAll(c, "the registrar has stopped")
}

func (r *registrar) submit(c *kit.Context, req request) {
	switch {
	case r.aborted != nil:
		c.Send(req.sender, &plumbing.Outcome{Failure: r.aborted})
	case len(r.queued)+len(r.open) >= maxWaiting:
		const code = messages.FailureCode_FAILURE_CODE_OVERLOADED
		overloaded := messages.Failf(code, "%d operations are waiting to be stored", maxWaiting)
		c.Send(req.sender, &plumbing.Outcome{Failure: overloaded})
	default:
		r.queued = append(r.queued, req)
		r.advance(c)
	}
}

// advance applies what is queued, also while the last batch is being stored, and stores the open
// batch if nothing is in flight.
func (r *registrar) advance(c *kit.Context) {
	if !r.serving {
		return
	}
	r.applyQueued(c)
	if r.inFlight == nil && len(r.open) > 0 {
		r.commit(c)
		r.applyQueued(c)
	}
}

func (r *registrar) applyQueued(c *kit.Context) {
	for len(r.queued) > 0 && r.writer.Size() < maxBatchBytes {
		req := r.queued[0]
		r.queued[0], r.queued = request{}, r.queued[1:]
		req.outcome = r.writer.Apply(req.op, c.Now())
		r.open = append(r.open, req)
	}
}

// abort gives up for good. The working snapshot rests on a batch that may not have been stored, so
// nothing applied after it can be trusted either.
func (r *registrar) abort(c *kit.Context, cause *messages.Failure) {
	c.Log().Warn("aborted", "error", cause)
	r.failAll(c, cause.Message)
	r.serving, r.writer = false, nil
	c.Send(c.Parent(), &plumbing.Aborted{Failure: cause})
}

func (r *registrar) failAll(c *kit.Context, cause string) {
	if r.inFlight != nil {
		unknown := messages.Failf(messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN,
			"the write may or may not have been stored: %s", cause)
		for _, req := range r.inFlight.requests {
			c.Send(req.sender, &plumbing.Outcome{Failure: unknown})
		}
	}
	r.aborted = messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "nothing was stored: %s", cause)
	for _, req := range append(r.open, r.queued...) {
		c.Send(req.sender, &plumbing.Outcome{Failure: r.aborted})
	}
	r.inFlight, r.open, r.queued = nil, nil, nil
}

// Nested returns a registrar for a named section of its parent's registry. It keeps nothing, so it
// recovers, batches and aborts exactly as the parent does.
func Nested(parent *actor.PID, section string) kit.Actor { return &nested{parent, section} }

type nested struct {
	parent  *actor.PID
	section string
}

func (*nested) Start(*kit.Context) {}

func (n *nested) Receive(c *kit.Context, message proto.Message) {
	within := func(path []string) []string { return slices.Concat([]string{n.section}, path) }
	switch message := message.(type) {
	case *plumbing.Operation:
		c.SendAs(c.Sender(), n.parent, &plumbing.Operation{Section: within(message.Section), Kind: message.Kind})
	case *plumbing.Subscribe:
		c.SendAs(c.Sender(), n.parent, &plumbing.Subscribe{Section: within(message.Section)})
	}
}
