package registrar

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

const (
	// confirmTimeout outlasts an election, and is how long a reader waits to hear that there is no quorum.
	confirmTimeout = 2 * time.Second
	// followIdleTimeout gives up on a read of the log that has brought nothing.
	followIdleTimeout = 3 * time.Second
)

var replicaBackoff = backoff.Policy{First: 10 * time.Millisecond, Cap: 250 * time.Millisecond}

// NewReplica returns an actor that keeps a handle up with a log that another server writes. Like a
// registrar it takes Subscribe, and an Operation that has no kind. Its Changes may leave gaps. Its
// parent gets Serving once there is a registry to read, and Aborted if the log is unreadable.
func NewReplica(store storage.Shared, handle *registry.Handle) kit.Actor {
	return &replica{store: store, handle: handle}
}

type replica struct {
	store   storage.Shared
	handle  *registry.Handle
	unwatch func()

	subscribers subscribers
	// readers wait for a read of the log that begins after they came.
	readers  []*reader
	reading  *kit.Pending
	behind   bool
	failures int
	serving  bool
}

type reader struct {
	// sender is nil once it has been told that there is no quorum.
	sender   *actor.PID
	deadline *kit.Pending
}

func (r *replica) Start(c *kit.Context) {
	var told atomic.Bool
	r.unwatch = r.store.Watch(func() {
		if !told.Swap(true) {
			c.Post("appended", func() {
				told.Store(false)
				r.catchUp(c)
			})
		}
	})
	// Those who followed an earlier incarnation subscribe again when they hear this.
	r.announce(c)
	r.catchUp(c)
}

func (r *replica) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Operation:
		r.confirm(c, message)
	case *plumbing.Subscribe:
		r.subscribers.add(c, nil, r.version())
	case *actor.Terminated:
		r.subscribers.remove(message.Who)
	}
}

func (r *replica) Stop(c *kit.Context) {
	if r.unwatch != nil {
		r.unwatch()
	}
	for _, waiting := range r.readers {
		c.Send(waiting.sender, unavailable("the replica has stopped"))
	}
}

func unavailable(message string) *plumbing.Outcome {
	return &plumbing.Outcome{Failure: messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, "%s", message)}
}

func (r *replica) version() uint64 {
	if snapshot := r.handle.Snapshot(); snapshot != nil {
		return snapshot.Version()
	}
	return 0
}

func (r *replica) announce(c *kit.Context) {
	if !r.serving && r.version() > 0 {
		r.serving = true
		c.Send(c.Parent(), &plumbing.Serving{Following: true})
	}
}

func (r *replica) confirm(c *kit.Context, op *plumbing.Operation) {
	if op.Kind != nil {
		c.Respond(unavailable("this server does not lead"))
		return
	}
	waiting := &reader{sender: c.Sender()}
	waiting.deadline = c.After(confirmTimeout, func() {
		c.Send(waiting.sender, unavailable("no quorum: it cannot reach a majority of the registry's store"))
		waiting.sender = nil
	})
	r.readers = append(r.readers, waiting)
	r.catchUp(c)
}

func (r *replica) catchUp(c *kit.Context) {
	r.behind = r.reading.Waiting()
	if r.behind {
		return
	}
	store, known := r.store, r.handle.Snapshot()
	// This read answers only the readers who came before it began.
	covered := len(r.readers)
	// It is read only by the callback that follows the work.
	var commits []*plumbing.Changes
	read := func(ctx context.Context, progress func()) (*registry.Snapshot, error) {
		got, err := load(ctx, store, known, progress)
		if err != nil || known != nil && got.head.Version == known.Version() {
			return known, err
		}
		commits = got.commits
		_, snapshot := got.ensureWriter().EndBatch(got.head.Version)
		return snapshot, nil
	}
	done := func(snapshot *registry.Snapshot, err error) {
		if err != nil {
			r.failed(c, err)
			return
		}
		r.caughtUp(c, snapshot, commits, covered)
	}
	r.reading = readWhileProgressing(c, "follow", followIdleTimeout, read, done)
}

func (r *replica) failed(c *kit.Context, err error) {
	if failure := storageFailure("follow the log", err); !failure.Retryable() {
		c.Send(c.Parent(), &plumbing.Aborted{Failure: failure})
		c.Fail(failure)
	}
	c.Log().Debug("cannot follow the log", "error", err)
	for len(r.readers) > 0 && !r.readers[0].deadline.Waiting() {
		r.readers = r.readers[1:]
	}
	r.reading = c.After(replicaBackoff.Delay(r.failures, c.Random()), func() { r.catchUp(c) })
	r.failures++
}

func (r *replica) caughtUp(c *kit.Context, snapshot *registry.Snapshot, commits []*plumbing.Changes, covered int) {
	r.failures = 0
	if snapshot.Version() > 0 {
		r.handle.Publish(snapshot)
		r.announce(c)
		r.subscribers.replay(c, commits)
		r.subscribers.wake(c, snapshot.Version())
	}
	for _, waiting := range r.readers[:covered] {
		if waiting.deadline.Waiting() {
			waiting.deadline.Cancel()
			c.Send(waiting.sender, &plumbing.Outcome{Version: snapshot.Version()})
		}
	}
	r.readers = r.readers[covered:]
	if r.behind {
		r.catchUp(c)
	}
}
