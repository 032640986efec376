package rig

import (
	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
)

// Probe is an actor that keeps what it is sent, and answers nothing.
type Probe struct {
	PID *actor.PID
	// Sender is that of the last message.
	Sender *actor.PID
	inbox  []proto.Message
}

// Probe starts a probe.
func (r *Rig) Probe(name string) *Probe {
	p := &Probe{}
	p.PID = r.Spawn(name, func() kit.Actor { return p })
	return p
}

// Start implements kit.Actor.
func (*Probe) Start(*kit.Context) {}

// Receive implements kit.Actor.
func (p *Probe) Receive(c *kit.Context, message proto.Message) {
	p.inbox, p.Sender = append(p.inbox, message), c.Sender()
}

// Take removes the messages of one type from a probe, and returns them in order.
func Take[T proto.Message](p *Probe) []T {
	var taken []T
	var rest []proto.Message
	for _, message := range p.inbox {
		if wanted, ok := message.(T); ok {
			taken = append(taken, wanted)
		} else {
			rest = append(rest, message)
		}
	}
	p.inbox = rest
	return taken
}

// One takes the message of a type from a probe, and fails the test unless there is exactly one.
func One[T proto.Message](r *Rig, p *Probe) T {
	r.T.Helper()
	taken := Take[T](p)
	if len(taken) != 1 {
		r.T.Fatalf("%s has %d messages of the type in %T, want 1", p.PID.Id, len(taken), taken)
	}
	return taken[0]
}
