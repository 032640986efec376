package embed

import (
	"fmt"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

func TestAStreamEndsWithItsReader(t *testing.T) {
	t.Parallel()
	h := newHost(t, newSystem(), supervisor.ServerConfig{})
	h.apply(service("s", "idler"))

	const mostStreams = 256
	for range 2 * mostStreams {
		first := make(chan proto.Message, 1)
		reader := h.system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
			switch message := c.Message().(type) {
			case *actor.Started:
				c.Request(h.server.Gateway(), &messages.LogsRequest{Name: "s", Follow: true})
			case *messages.LogsResponse, *messages.Failure:
				first <- message.(proto.Message)
			}
		}))
		h.same(fmt.Sprint(next(h, first)), fmt.Sprint(&messages.LogsResponse{}))
		h.check(h.system.Root.PoisonFuture(reader).Wait())
	}
}
