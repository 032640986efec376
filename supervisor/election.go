package supervisor

import (
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
)

// election tells its parent whether to lead.
type election struct {
	source Election
	cancel func()
}

func (e *election) Start(c *kit.Context) {
	tell := func(leading bool) { c.Send(c.Parent(), &plumbing.Leadership{Leading: leading}) }
	if e.source == nil {
		tell(true)
		return
	}
	e.cancel = e.source.Observe(func(leading bool) { c.Post("election", func() { tell(leading) }) })
}

func (*election) Receive(*kit.Context, proto.Message) {}

func (e *election) Stop(*kit.Context) {
	if e.cancel != nil {
		e.cancel()
	}
}
