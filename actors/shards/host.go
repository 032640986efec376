package shards

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/stacks"
	"github.com/troupe/troupe/messages"
)

const (
	unavailable = messages.FailureCode_FAILURE_CODE_UNAVAILABLE
	unknown     = messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN
	refused     = messages.FailureCode_FAILURE_CODE_CONFLICT
	noRoom      = messages.FailureCode_FAILURE_CODE_NO_ROOM
)

// Config is what a host needs of its node.
type Config struct {
	System  *actor.ActorSystem
	Runtime kit.Runtime
	// Courier carries the messages that the node's actors send.
	Courier named.Courier
	Node    string
}

// Host implements [named.Host]. Its tasks wait until its actor runs.
type Host struct {
	Config
	// prefix begins the ID of each of its actors, and of its tasks' own.
	prefix string
	// reader names the node in the error for a message that it cannot decode.
	reader string
	inbox  kit.Inbox[event]
	// These go on rising through restarts of its actor, and of a task that keeps its ID.
	lastActivation, lastCommit atomic.Uint64
}

var _ named.Host = (*Host)(nil)

// event is the result of a turn, or else something to do inside the host's actor.
type event struct {
	turn *turn
	run  func(*host)
}

// New returns a host that has no tasks.
func New(config Config) *Host {
	return &Host{Config: config, reader: "the node " + config.Node}
}

// SetPrefix implements [named.Host].
func (h *Host) SetPrefix(prefix string) { h.prefix = prefix }

func (h *Host) post(run func(*host)) { h.inbox.Put(event{run: run}) }

// Accept takes over a connection from a courier.
func (h *Host) Accept(conn named.Conn) { h.post(func(h *host) { h.serve(conn) }) }

// Actor returns a new incarnation of the host's actor, which reaches the store through the uplink.
func (h *Host) Actor(uplink *actor.PID) kit.Actor {
	return &host{
		Host: h, uplink: uplink,
		shards: map[uint64]*shard{}, open: map[uint32]*delivery{}, couriers: map[uint64]*client{},
		owners: map[shardName]*shard{}, usage: map[serviceKey]*plumbing.ActorUsage{},
	}
}

type serviceKey struct{ namespace, name string }

type host struct {
	*Host
	c      *kit.Context
	uplink *actor.PID
	// now is when it began on what it is handling.
	now time.Time

	// shards is by task. owners has those with state that have not ended.
	shards map[uint64]*shard
	owners map[shardName]*shard
	// open has the deliveries that are not over, by number. A reply to the PID replies has that as its request ID.
	open         map[uint32]*delivery
	lastDelivery uint32
	replies      *actor.PID
	spawner      spawner

	// clients has the open connections, and couriers the latest of each courier, which may be closed.
	clients  []*client
	couriers map[uint64]*client
	// unflushed has the clients whose frames have answers.
	unflushed []*client

	commits commits
	loads   loads
	// stopping has the shards that are to stop once they have no work.
	stopping []*shard
	// ticks counts the seconds for which it has had entities.
	ticks  uint64
	ticker *kit.Pending
	// stacks is set during a tick, so that its hung actors share one dump.
	stacks func() stacks.Dump
	usage  map[serviceKey]*plumbing.ActorUsage
}

func (h *host) Start(c *kit.Context) {
	h.c = c
	h.spawner.init(h.Runtime)
	h.replies = h.register("replies", replyProcess{h})
	h.inbox.Serve(c, "turns", func(events iter.Seq[event]) {
		h.handle(func() {
			for next := range events {
				if next.turn != nil {
					h.applyTurn(next.turn)
					*next.turn = turn{}
					spareTurns.Put(next.turn)
				} else {
					next.run(h)
				}
			}
		})
	})
}

// register gives a process an ID that no earlier incarnation has used.
func (h *host) register(what string, process actor.Process) *actor.PID {
	id := h.c.Self().Id + "#" + what + "-" + strconv.FormatUint(h.c.Random(), 36)
	pid, _ := h.System.ProcessRegistry.Add(process, id)
	return pid
}

// handle surrounds all that the actor does. What that leads to goes out together at its end.
func (h *host) handle(work func()) {
	h.now = h.c.Now()
	work()
	h.startLoad()
	h.startCommit()
	h.stopIdleShards()
	h.flush()
}

func (h *host) after(delay time.Duration, work func()) *kit.Pending {
	return h.c.After(delay, func() { h.handle(work) })
}

func (h *host) Receive(c *kit.Context, message proto.Message) {
	h.handle(func() {
		switch message := message.(type) {
		case *actor.Terminated:
			h.taskEnded(message.Who)
		case *plumbing.Resend:
			h.commits.request.repeatNow()
			h.loads.request.repeatNow()
		case *plumbing.ActorUsageRequest:
			c.Respond(h.reportUsage())
		}
	})
}

func (h *host) Stop(*kit.Context) {
	for _, open := range h.clients {
		open.conn.Close()
	}
	h.System.ProcessRegistry.Remove(h.replies)
	for _, s := range h.allShards() {
		if s.kind != nil && !s.ended {
			h.report(s, &messages.ActorFailed{Reason: "its node's host of actors has stopped"})
			h.stopActivations(s)
		}
	}
}

func (h *host) allShards() []*shard {
	return slices.SortedFunc(maps.Values(h.shards), func(a, b *shard) int { return cmp.Compare(a.task, b.task) })
}
