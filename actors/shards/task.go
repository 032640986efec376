package shards

import (
	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/messages"
)

// Props implements [named.Host].
func (h *Host) Props(kind *named.Kind) *actor.Props {
	return actor.PropsFromProducer(func() actor.Actor { return &task{host: h, kind: kind} })
}

// task is the actor that the driver runs for a task of a named kind. It passes on to the host what it is told.
type task struct {
	host  *Host
	kind  *named.Kind
	shard *shard
}

func (t *task) Receive(c actor.Context) {
	s := t.shard
	switch received := c.Message().(type) {
	case *messages.ActorStart:
		s = &shard{task: received.Fence, pid: c.Self(), driver: c.Parent(), kind: t.kind, start: received}
		t.shard = s
		t.host.post(func(h *host) { h.begin(s) })
	case *messages.ActorStop:
		t.whileHosted(func(h *host) { h.drain(s, received) })
	case *actor.Stopping:
		t.whileHosted(func(h *host) { h.remove(s) })
	case *actor.Started, *actor.Stopped, *parcel:
	default:
		// Somebody has its PID, as from a locator.
		forwarded := &actor.MessageEnvelope{Message: received, Sender: c.Sender()}
		t.whileHosted(func(h *host) {
			if own := s.entities[""]; own != nil && !s.stopping {
				h.deliver(h.newDelivery(own, message{own: forwarded}))
			}
		})
	}
}

func (t *task) whileHosted(run func(*host)) {
	s := t.shard
	t.host.post(func(h *host) {
		if s != nil && h.shards[s.task] == s {
			run(h)
		}
	})
}

// parentProcess is the parent of a shard's activations. It has no mailbox.
type parentProcess struct {
	host  *Host
	shard *shard
}

// SendUserMessage passes on the reports of a slot's actor, once what it has changed by then is stored.
func (p parentProcess) SendUserMessage(_ *actor.PID, sent any) {
	report, _ := actor.UnwrapEnvelopeMessage(sent).(proto.Message)
	s := p.shard
	switch report.(type) {
	case *messages.ActorOutput:
		p.host.System.Root.Send(s.driver, report)
	case *messages.ActorDone, *messages.ActorFailed, *messages.ActorHealthy, *messages.ActorUnhealthy:
		p.host.post(func(h *host) {
			if own := s.entities[""]; own != nil && h.shards[s.task] == s {
				h.afterTurn(own, func() { h.hold(own, held{report: report}) })
			}
		})
	}
}

// SendSystemMessage stops an activation that has failed outside a turn. It then tells the host itself.
func (p parentProcess) SendSystemMessage(_ *actor.PID, sent any) {
	switch sent := sent.(type) {
	case *actor.Failure:
		p.host.System.Root.Stop(sent.Who)
	case *actor.Terminated:
		p.host.releaseParent(p.shard)
	}
}

func (parentProcess) Stop(*actor.PID) {}

// releaseParent removes a shard's parent once nobody uses it. Any sooner, an activation's end would be a dead letter.
func (h *Host) releaseParent(s *shard) {
	if s.parentUsers.Add(-1) == 0 {
		h.System.ProcessRegistry.Remove(s.parent)
	}
}
