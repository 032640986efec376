package registrar

import (
	"slices"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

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
