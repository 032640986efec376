package shards

import (
	"maps"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/chain"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const (
	// replyGrace is how long a shard that is to stop waits for the replies that its actors have put off.
	replyGrace = 2 * time.Second
	// A shard takes no calls while so many wait for its actors, or so many bytes. Couriers limit only the calls that
	// their callers still wait for.
	maxRunning, maxRunningBytes = 1 << 14, 64 << 20

	reasonStopping = "its task is stopping"
)

// shard is a task that takes calls.
type shard struct {
	task uint64
	// pid is the task's actor. The next four are nil if that is the user's own. Activations read them.
	pid *actor.PID
	// driver takes the task's reports, and parent is what its activations see as theirs.
	driver, parent *actor.PID
	kind           *named.Kind
	start          *messages.ActorStart
	// parentUsers counts the activations that have yet to tell the parent of their end, and the shard until its own.
	parentUsers atomic.Int32

	usage    *plumbing.ActorUsage
	entities map[string]*entity
	// byUse has them all, with the one that was used longest ago first.
	byUse chain.List[entity]
	// withSpares has those whose spare is set.
	withSpares []*entity
	// running counts the deliveries that no turn has handled yet, unanswered those that await a late reply, and
	// uncommitted the entities that await a commit.
	running, unanswered, uncommitted int
	// runningBytes is the size of the messages that no turn has handled yet.
	runningBytes int

	// key is nil unless its actors have state. Nothing is read until it has acquired the fence.
	key      *plumbing.ShardKey
	acquired bool
	wakes    wakes

	// stopping is set once it takes no more calls, and ended once it has no entities.
	stopping, ended bool
	replyGrace      *kit.Pending
}

func (s *shard) durable() bool { return s.key != nil }

// onDemand is false if the shard has one entity, with an empty identity, that lives as long as it does.
func (s *shard) onDemand() bool { return s.start.GetShards() > 0 }

// nameOf is what callers name an entity by.
func (s *shard) nameOf(identity string) string {
	switch {
	case s.onDemand():
		return identity
	case s.start.GetItem() != "":
		return s.start.Item
	}
	return strconv.FormatUint(s.start.GetSlot(), 10)
}

// begin takes on a task of a named kind.
func (h *host) begin(s *shard) {
	if early := h.shards[s.task]; early != nil {
		// Either a call came before this news, or the task has been restarted in place.
		h.end(early)
	}
	h.shards[s.task] = s
	s.usage = h.usageOf(s.start.Namespace, s.start.Service)
	s.entities = map[string]*entity{}
	s.parent = h.register("parent", parentProcess{h.Host, s})
	s.parentUsers.Add(1)
	if s.kind.NewState != nil {
		name := named.ShardName(s.onDemand(), s.start.Item, s.start.Slot)
		s.key = &plumbing.ShardKey{Namespace: s.start.Namespace, Service: s.start.Service, Shard: name}
		h.acquire(s)
	} else {
		h.ready(s)
	}
}

// shardName is a ShardKey that can be compared.
type shardName struct {
	serviceKey
	shard string
}

func (s *shard) name() shardName {
	return shardName{serviceKey{s.key.Namespace, s.key.Service}, s.key.Shard}
}

// acquire has a shard raise its fence. A node that was silent may be given a shard again while its old task still runs.
// A commit can have only one of the two, and the older is fenced anyway.
func (h *host) acquire(s *shard) {
	const reason = "a later task has its actors"
	other := h.owners[s.name()]
	if other != nil && other.task > s.task {
		h.fail(s, reason, 1)
		return
	}
	if other != nil {
		h.fail(other, reason, 1)
	}
	h.owners[s.name()] = s
	h.commits.acquiring = append(h.commits.acquiring, s)
}

// ready is called once a shard may run its actors.
func (h *host) ready(s *shard) {
	s.acquired = true
	if s.durable() {
		h.loadAll(s)
		h.listWakes(s, nil)
	}
	if s.onDemand() {
		h.report(s, &messages.ActorHealthy{})
	} else if own := h.entityOf(s, ""); own.loaded {
		h.activate(own)
	}
}

// whyClosed is empty if a shard, which may be nil, takes calls.
func (h *host) whyClosed(s *shard) string {
	switch {
	case s == nil:
		return "its task is not on its node"
	case s.stopping:
		return reasonStopping
	case s.running >= maxRunning || s.runningBytes >= maxRunningBytes:
		return "its task has too many messages waiting"
	case s.durable():
		return h.storeProblem()
	}
	return ""
}

// check refuses what no courier should send.
func (s *shard) check(call *plumbing.Call) *messages.Failure {
	const maxKeyBytes = 32
	switch {
	case s.onDemand() && call.Identity == "":
		return named.Invalid("an actor of %s needs an identity that is not empty", s.start.Service)
	case s.onDemand() && named.ShardOf(call.Identity, s.start.Shards) != s.start.Slot,
		!s.onDemand() && call.Identity != "":
		return named.Invalid("the task %d does not have that actor", s.task)
	case call.Key != nil && (len(call.Key.Sender) == 0 || len(call.Key.Sender) > maxKeyBytes):
		return named.Invalid("the request's key is malformed")
	}
	if failure := named.CheckName("an identity", call.Identity); failure != nil {
		return failure
	}
	return named.CheckSize(call.Message)
}

func (h *host) report(s *shard, report proto.Message) { h.System.Root.Send(s.driver, report) }

func (h *host) print(s *shard, text string) {
	h.report(s, &messages.ActorOutput{Text: text, Error: true})
}

// drain lets a shard finish what it has taken, and then stops it.
func (h *host) drain(s *shard, stop *messages.ActorStop) {
	if s.stopping {
		return
	}
	s.stopping = true
	h.stopping = append(h.stopping, s)
	s.replyGrace = h.after(replyGrace, func() {})
	if own := s.entities[""]; own != nil && own.activation != nil {
		h.deliver(h.newDelivery(own, message{own: stop}))
	}
}

func (h *host) stopIdleShards() {
	h.stopping = slices.DeleteFunc(h.stopping, func(s *shard) bool {
		busy := s.running+s.uncommitted > 0 || s.unanswered > 0 && s.replyGrace.Waiting()
		if !s.ended && (!busy || !s.acquired) {
			h.end(s)
			h.System.Root.Stop(s.pid)
		}
		return s.ended
	})
}

// fail ends a shard whose task cannot go on.
func (h *host) fail(s *shard, reason string, exitCode int32) {
	h.report(s, &messages.ActorFailed{Reason: reason, ExitCode: exitCode})
	h.end(s)
}

// end drops all that a shard has not stored, and bounces the calls that it has not answered.
func (h *host) end(s *shard) {
	if s.ended {
		return
	}
	s.stopping, s.ended = true, true
	if s.durable() && h.owners[s.name()] == s {
		delete(h.owners, s.name())
	}
	s.replyGrace.Cancel()
	s.wakes.pending.Cancel()
	for _, e := range s.byUse.Members() {
		h.bounceAll(e)
	}
	s.dropSpares()
	s.entities, s.byUse = nil, chain.List[entity]{}
	if s.parent != nil {
		h.releaseParent(s)
	}
}

// remove forgets a shard whose task's actor is gone.
func (h *host) remove(s *shard) {
	h.end(s)
	if h.shards[s.task] == s {
		delete(h.shards, s.task)
	}
}

// stopActivations is for a host that is itself stopping, perhaps after a panic.
func (h *host) stopActivations(s *shard) {
	for _, identity := range slices.Sorted(maps.Keys(s.entities)) {
		h.deactivate(s.entities[identity])
	}
	h.releaseParent(s)
}
