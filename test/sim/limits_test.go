package sim

import (
	"fmt"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

const callsInHand, callsIdle = 4096, 8192

// asyncClient sends requests without waiting, and counts the answers as they come.
type asyncClient struct {
	c                           *cluster
	pid                         *actor.PID
	served, overloaded, refused int
}

func (c *cluster) newAsyncClient() *asyncClient {
	r := &asyncClient{c: c}
	r.pid = c.system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		switch reply := ctx.Message().(type) {
		case *messages.Failure:
			if reply.Code == messages.FailureCode_FAILURE_CODE_OVERLOADED {
				r.overloaded++
			} else {
				r.refused++
			}
		case proto.Message:
			r.served++
		}
	}, actor.WithDispatcher(c.world)))
	return r
}

func (r *asyncClient) send(count int, request func(int) proto.Message) {
	for i := range count {
		r.c.system.Root.RequestWithCustomSender(r.c.server.Gateway(), request(i), r.pid)
		if i%1000 == 999 {
			r.c.world.Settle()
		}
	}
	r.c.world.Settle()
}

func (r *asyncClient) String() string {
	return fmt.Sprintf("%d served, %d overloaded, %d refused", r.served, r.overloaded, r.refused)
}

func TestAFloodOfWritesIsShedWhileHeartbeatsGetThrough(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	n := c.addNode(1)
	c.apply(service("web", ""))
	c.wait("web")
	link, flood := n.conn, c.newAsyncClient()

	// The gateway stays full for longer than a node may be silent.
	c.world.Stalled = func(label string) bool { return label == "store" }
	flood.send(callsInHand, func(i int) proto.Message {
		return &messages.ApplyRequest{Pools: []*messages.PoolDeclaration{
			{Name: fmt.Sprint("p", i), Pool: &messages.Pool{Kind: &messages.Pool_Count{Count: 1}}},
		}}
	})
	for range 17 {
		flood.send(100, func(int) proto.Message { return &messages.RemovePoolRequest{Name: "p0"} })
		c.world.Advance(time.Second)
	}
	expect(t, "during the flood", flood.String(), "0 served, 1700 overloaded, 0 refused")

	c.world.Stalled = nil
	c.world.Advance(3 * time.Second)
	expect(t, "after it", flood.String(), "4096 served, 1700 overloaded, 0 refused")
	expect(t, "the pools", len(call[*messages.ListPoolsResponse](c, &messages.ListPoolsRequest{}).Pools), callsInHand)
	expect(t, "the agent has kept its link", n.conn == link, true)
	expect(t, "the service's runs", c.runLog.text("web"), "0/1:running")
}

func TestWatchersTakeNoRoomFromOtherRequests(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	n := c.addNode(1)
	c.apply(service("web", ""))
	web := c.wait("web")
	node := call[*messages.ListNodesResponse](c, &messages.ListNodesRequest{}).Nodes[0].Id
	// The link stays open, and nothing answers on it.
	n.conn.Notify(nil)

	for round := range 2 {
		watchers := c.newAsyncClient()
		watchers.send(callsIdle+5, func(i int) proto.Message {
			if i%2 == 0 && round == 0 {
				return &plumbing.ReadLogsRequest{Node: node, Request: &plumbing.LogRequest{Stream: uint64(i + 1)}}
			}
			return &plumbing.LocateLogsRequest{Service: web.Id, Known: []uint64{node}, Wait: true}
		})
		expect(t, "while they wait", watchers.String(), "0 served, 5 overloaded, 0 refused")
		_, written := c.try(requestOf(c.requestID(),
			service(fmt.Sprint("other", round), "", count(0)))).(*messages.ApplyResponse)
		expect(t, "a write is served", written, true)
		c.world.Advance(21 * time.Second)
		expect(t, "those answered in the end", watchers.served+watchers.refused, callsIdle)
	}
}
