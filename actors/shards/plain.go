package shards

import (
	"strconv"
	"strings"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// A plain task is one whose actor the driver has made from the user's own Props. The host knows nothing of it until it
// is called. It is then a shard with one entity, whose activation is that actor.

// shardOf returns nil if the node does not have a call's task.
func (h *host) shardOf(call *plumbing.Call) *shard {
	task := call.Task
	if s := h.shards[task]; s != nil {
		return s
	}
	id := messages.ActorID(h.prefix, task)
	if _, exists := h.System.ProcessRegistry.GetLocal(id); !exists {
		return nil
	}
	pid := h.System.NewLocalPID(id)
	s := &shard{task: task, pid: pid, acquired: true, entities: map[string]*entity{}}
	s.usage = h.usageOf(call.Namespace, call.Service)
	h.shards[task] = s
	own := h.entityOf(s, "")
	own.activation = &activation{host: h.Host, shard: s, entity: own, pid: pid}
	h.c.Watch(pid)
	return s
}

// Abandoned implements [named.Host].
func (h *Host) Abandoned(task *actor.PID) { h.post(func(h *host) { h.taskEnded(task) }) }

func (h *host) taskEnded(pid *actor.PID) {
	task, _ := strconv.ParseUint(pid.Id[strings.LastIndex(pid.Id, "/")+1:], 10, 64)
	if s := h.shards[task]; s != nil && s.kind == nil {
		h.remove(s)
	}
}

// Unwrap implements [named.Host].
func (h *Host) Unwrap(next actor.ReceiverFunc) actor.ReceiverFunc {
	return func(c actor.ReceiverContext, envelope *actor.MessageEnvelope) {
		sent, isCall := envelope.Message.(*parcel)
		if !isCall {
			next(c, envelope)
			return
		}
		if !sent.to.beginDelivery() {
			return
		}
		result := &turn{from: sent.to, delivery: sent.delivery}
		received, failure := named.Unpack(sent.delivery.payload, h.reader)
		if failure == nil {
			next(c, &actor.MessageEnvelope{Message: received, Sender: sent.delivery.replyPID()})
		}
		result.failure = failure
		h.inbox.Put(event{turn: result})
	}
}

// replyProcess takes the replies that are sent to the sender of a delivery, from any goroutine.
type replyProcess struct{ host *host }

func (p replyProcess) SendUserMessage(to *actor.PID, sent any) {
	number := to.RequestId
	// It is encoded at once, since its sender may go on to change it.
	result := outcomeOf(actor.UnwrapEnvelopeMessage(sent))
	p.host.post(func(h *host) {
		d := h.open[number]
		if h != p.host || d == nil {
			return
		}
		if !d.entity.shard.durable() {
			h.replyLate(d, result)
			return
		}
		h.withTurn(d.entity, func(t *turn) {
			if t.undone {
				result = replyLost("it came with changes that were then undone")
			}
			h.replyLate(d, result)
		})
	})
}

func (replyProcess) SendSystemMessage(*actor.PID, any) {}
func (replyProcess) Stop(*actor.PID)                   {}

// inEncodingOf returns an outcome whose reply is JSON just if the call's message is.
func (h *host) inEncodingOf(call *plumbing.Call, result outcome) outcome {
	json := call.Message.GetJson()
	if result.reply == nil || result.reply.Json == json || !call.WantsReply {
		return result
	}
	reply, failure := named.Unpack(result.reply, h.reader)
	if failure == nil {
		result.reply, failure = named.PackAs(reply, json)
	}
	if failure != nil {
		return replyLost(failure.Message)
	}
	return result
}
