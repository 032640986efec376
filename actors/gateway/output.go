package gateway

import (
	"cmp"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/messages"
)

// A request for output may wait at its node, and a client may have one at each of thousands. So only a few at a time
// may return much, which bounds the bytes that are on their way through the leader.
const (
	// maxLargeReads is how many may return all that they ask for. Half of them may be requests that wait.
	maxLargeReads = 32
	// smallReadBytes is the most that any other returns.
	smallReadBytes = 8 << 10
)

func (g *gateway) readOutput(c call, request *messages.ReadOutputRequest) {
	resume := g.startWaiting(c)
	if resume == nil {
		return
	}
	answer := func(reply proto.Message) {
		resume()
		c.answer(reply)
	}
	switch {
	case !g.leading:
		g.ask(c, g.Uplink, request, answer)
	case g.largeReads >= maxLargeReads:
		g.readSmall(c, request, answer)
	case g.largeReads < maxLargeReads/2 || !request.Wait:
		g.readLarge(c, request, answer)
	default:
		// It takes what there is now, so that those who wait for quiet tasks cannot slow the reader of a busy one.
		now := proto.CloneOf(request)
		now.Wait = false
		g.readLarge(c, now, func(reply proto.Message) {
			if response, ok := reply.(*messages.ReadOutputResponse); ok && len(response.Chunks) == 0 {
				g.readSmall(c, request, answer)
			} else {
				answer(reply)
			}
		})
	}
}

func (g *gateway) readLarge(c call, request *messages.ReadOutputRequest, done func(proto.Message)) {
	g.largeReads++
	g.ask(c, g.Nodes, request, func(reply proto.Message) {
		g.largeReads--
		done(reply)
	})
}

func (g *gateway) readSmall(c call, request *messages.ReadOutputRequest, done func(proto.Message)) {
	request = proto.CloneOf(request)
	request.MaxBytes = min(cmp.Or(request.MaxBytes, smallReadBytes), smallReadBytes)
	g.ask(c, g.Nodes, request, done)
}
