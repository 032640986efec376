package shards

import (
	"bytes"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/chain"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// entity is an actor of a shard that has been used lately. There may be millions, so most have no work.
type entity struct {
	shard    *shard
	identity string
	inUse    chain.Link[entity]
	// usedAt is the tick of its last turn, or of the last delivery that found it with none to do.
	usedAt uint64
	// loaded is set once stored is known, which is its record as of the last commit that began.
	loaded     bool
	stored     []byte
	activation *activation
	work       *work
	// spare is its last work, until the next tick. So one that is called often need not decode its record each time.
	spare *work
}

// work is what an entity has only while something is under way.
type work struct {
	// early has the calls that came before the record was loaded.
	early []waiter
	// queue has the deliveries that no turn has handled yet, in order, and unanswered those that await a late reply.
	queue, unanswered chain.List[delivery]
	// barriers run in order after the next turn.
	barriers []func(*turn)

	// record is nil until it is needed. size is at least its encoded size.
	record *plumbing.ActorRecord
	size   int
	// dirty is set if the record has changes that no commit has taken, and held has what waits for the next.
	dirty bool
	held  []held
	// pending is set while it waits for a commit to begin, and committing has what waits for the one that has.
	pending    bool
	committing *written
	// tries has the state of the outbox's entries that are being sent, by number.
	tries map[uint64]*try
}

func (e *entity) busy() *work {
	if e.work != nil {
		return e.work
	}
	if e.spare == nil {
		e.spare = &work{}
		e.shard.withSpares = append(e.shard.withSpares, e)
	}
	e.work = e.spare
	return e.work
}

// settle lets go of an entity's work if there is none.
func (e *entity) settle() {
	w := e.work
	if w == nil || w.pending || w.committing != nil || len(w.early)+len(w.barriers)+len(w.record.GetOutbox()) > 0 {
		return
	}
	if w.queue.Front() == nil && w.unanswered.Front() == nil {
		*w = work{record: w.record, size: w.size}
		e.work = nil
	}
}

// dropSpares frees the work of the entities that have settled. The others free theirs as they do.
func (s *shard) dropSpares() {
	for _, e := range s.withSpares {
		e.spare = nil
	}
	s.withSpares = nil
}

// message is what an activation is given: a caller's payload, or else a value from this process.
type message struct {
	payload *plumbing.Payload
	own     any
}

// delivery is a message on its way through an activation. That reads only the fields up to reminder.
type delivery struct {
	message
	number     uint32
	replies    *actor.PID
	wantsReply bool
	// reminder is set if it is one.
	reminder *plumbing.Reminder

	entity *entity
	link   chain.Link[delivery]
	// call is the first try that got here, if it is a call. waiters are those that have not been answered.
	call    *plumbing.Call
	courier uint64
	waiters []waiter
	first   [1]waiter
	// handled is set once it is among the unanswered.
	handled bool
}

// parcel carries a delivery to one activation.
type parcel struct {
	to       *activation
	delivery *delivery
	// remindersApplied is that of the activation as it is sent.
	remindersApplied uint64
}

// IgnoreDeadLetterLogging keeps a user's message out of the log. The host delivers it again, or bounces it.
func (*parcel) IgnoreDeadLetterLogging() {}

// replyPID is the sender that the actor sees.
func (d *delivery) replyPID() *actor.PID {
	return &actor.PID{Address: d.replies.Address, Id: d.replies.Id, RequestId: d.number}
}

func (d *delivery) deadline() (latest time.Time) {
	for _, w := range d.waiters {
		timeout := min(time.Duration(w.call.TimeoutMillis)*time.Millisecond, named.MaxTimeout)
		if end := w.arrived.Add(timeout); end.After(latest) {
			latest = end
		}
	}
	return latest
}

func (h *host) entityOf(s *shard, identity string) *entity {
	e := s.entities[identity]
	if e == nil {
		e = &entity{shard: s, identity: identity, loaded: !s.durable()}
		s.entities[identity] = e
		h.touch(e)
		h.tickLater()
		if !e.loaded && s.acquired {
			h.load(e)
		}
	}
	return e
}

func (h *host) touch(e *entity) {
	if e.usedAt != h.ticks || e.inUse.Value == nil {
		e.usedAt = h.ticks
		e.shard.byUse.PushBack(&e.inUse, e)
	}
}

// admit delivers a call, unless an earlier try of it has been.
func (h *host) admit(e *entity, w waiter) {
	defer e.settle()
	if !e.loaded {
		e.busy().early = append(e.busy().early, w)
		e.shard.running++
		return
	}
	if earlier := e.deliveryOf(w); earlier != nil {
		earlier.waiters = append(earlier.waiters, w)
		return
	}
	switch {
	case e.shard.durable():
		if result := h.recall(e, w); result != nil {
			h.hold(e, held{to: w, outcome: *result})
			return
		}
	case w.call.Key.GetRelease():
		h.answer(e.shard, w, outcome{})
		return
	case w.call.Repeat:
		const text = "the message may have reached the actor before it moved or its connection broke, " +
			"and an actor without state cannot tell"
		h.answer(e.shard, w, outcome{failure: messages.Failf(unknown, text)})
		return
	}
	d := h.newDelivery(e, message{payload: w.call.Message})
	d.call, d.courier, d.wantsReply = w.call, w.client.hello.Courier, w.call.WantsReply
	d.waiters = append(d.first[:0], w)
	h.deliver(d)
}

// deliveryOf finds an earlier try of a call that is still under way.
func (e *entity) deliveryOf(w waiter) *delivery {
	key := w.call.Key
	if e.work == nil || !w.call.Repeat && key == nil || key.GetRelease() {
		return nil
	}
	for _, list := range []*chain.List[delivery]{&e.work.queue, &e.work.unanswered} {
		for link := list.Front(); link != nil; link = link.Next() {
			d := link.Value
			sameCall := d.courier == w.client.hello.Courier && d.call.GetNumber() == w.call.Number
			other := d.call.GetKey()
			sameKey := key != nil && key.Number == other.GetNumber() && bytes.Equal(key.Sender, other.GetSender())
			if (sameCall || sameKey) && len(d.waiters) > 0 {
				return d
			}
		}
	}
	return nil
}

func (h *host) newDelivery(e *entity, content message) *delivery {
	// The numbers go round, and skip those that are in use.
	for h.lastDelivery++; h.lastDelivery == 0 || h.open[h.lastDelivery] != nil; {
		h.lastDelivery++
	}
	d := &delivery{message: content, number: h.lastDelivery, replies: h.replies, entity: e}
	h.open[d.number] = d
	return d
}

func (h *host) deliver(d *delivery) {
	e := d.entity
	if e.busy().queue.Front() == nil {
		h.touch(e)
	}
	e.work.queue.PushBack(&d.link, d)
	e.shard.running++
	e.shard.runningBytes += payloadSize(d.payload)
	e.shard.usage.Mailbox++
	if e.activation != nil {
		h.sendParcel(e.activation, d)
	} else if e.loaded {
		h.activate(e)
	}
}

func (h *host) sendParcel(to *activation, d *delivery) {
	h.System.Root.Send(to.pid, &parcel{to, d, to.remindersApplied})
}

// renewQueue replaces the deliveries of an activation that has ended with others, so that its replies answer nobody.
func (h *host) renewQueue(e *entity) {
	queue := &e.work.queue
	for _, old := range queue.Members() {
		if h.isStale(old) {
			h.finish(old, outcome{})
			continue
		}
		d := h.newDelivery(e, old.message)
		d.call, d.courier, d.waiters = old.call, old.courier, old.waiters
		d.wantsReply, d.reminder = old.wantsReply, old.reminder
		delete(h.open, old.number)
		queue.Remove(&old.link)
		queue.PushBack(&d.link, d)
	}
}

// unlist takes a delivery out of its entity's queue, or of the unanswered.
func (d *delivery) unlist() {
	s, w := d.entity.shard, d.entity.work
	if d.handled {
		w.unanswered.Remove(&d.link)
		s.unanswered--
	} else {
		w.queue.Remove(&d.link)
		s.running--
		s.runningBytes -= payloadSize(d.payload)
		s.usage.Mailbox--
	}
}

// finish ends a delivery, and has its waiters told the outcome.
func (h *host) finish(d *delivery, result outcome) {
	d.unlist()
	delete(h.open, d.number)
	h.tell(d, result)
}

func (h *host) tell(d *delivery, result outcome) {
	for _, w := range d.waiters {
		h.hold(d.entity, held{to: w, outcome: result})
	}
	d.waiters = nil
}

// activate starts an entity's actor, and gives it the deliveries that wait.
func (h *host) activate(e *entity) {
	s := e.shard
	a := &activation{host: h.Host, shard: s, entity: e, identity: e.identity}
	if s.durable() {
		a.saved = h.recordOf(e).State
	}
	e.activation = a
	s.usage.Active++
	s.usage.Activations++
	h.spawner.spawn(a)
	if e.work != nil {
		for link := e.work.queue.Front(); link != nil; link = link.Next() {
			h.sendParcel(a, link.Value)
		}
	}
}

// deactivate ends an entity's activation, if it has one. Whatever that goes on to do is ignored. It returns how many
// deliveries at the front of the queue the activation had begun.
func (h *host) deactivate(e *entity) (begun int) {
	a := e.activation
	if a == nil {
		return 0
	}
	e.activation = nil
	begun = a.fence()
	if e.shard.kind != nil {
		e.shard.usage.Active--
	}
	if e.shard.kind != nil && !a.hasStopped {
		h.System.Root.Stop(a.pid)
	}
	return begun
}

// replace starts an entity's actor afresh, from its record. The culprit, if there is one, gets the failure.
func (h *host) replace(e *entity, culprit *delivery, failure *messages.Failure) {
	s, w := e.shard, e.busy()
	begun := w.queue.Members()[:h.deactivate(e)]
	w.barriers = nil
	inDoubt := outcome{failure: withDoubt(failure)}
	for _, d := range w.unanswered.Members() {
		h.finish(d, inDoubt)
	}
	if culprit != nil && (s.durable() || !slices.Contains(begun, culprit)) {
		h.reject(culprit, failure)
	}
	if s.durable() {
		// Those that it had begun have changed nothing that lasts.
		h.renewQueue(e)
	} else {
		for _, d := range begun {
			h.finish(d, inDoubt)
		}
	}
	h.touch(e)
	if w.queue.Front() != nil || !s.onDemand() {
		h.activate(e)
	}
}

// reject ends a delivery that has not changed its entity.
func (h *host) reject(d *delivery, failure *messages.Failure) {
	if d.reminder != nil {
		h.postponeReminder(d, failure)
	}
	h.finish(d, outcome{failure: failure, certain: d.entity.shard.durable()})
}

// bounceAll is for an entity whose shard has ended.
func (h *host) bounceAll(e *entity) {
	begun := h.deactivate(e)
	w := e.work
	if w == nil {
		return
	}
	for _, waiting := range w.waiters() {
		h.bounce(waiting, reasonStopping, true)
	}
	for i, d := range slices.Concat(w.queue.Members(), w.unanswered.Members()) {
		d.unlist()
		delete(h.open, d.number)
		for _, waiting := range d.waiters {
			h.bounce(waiting, reasonStopping, d.handled || i < begun)
		}
	}
	for _, waiting := range w.early {
		h.bounce(waiting, reasonStopping, false)
	}
	for _, sending := range w.tries {
		sending.pause.Cancel()
	}
	e.work, e.spare = nil, nil
}
