package troupetest_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/troupetest"
)

type Number = wrapperspb.Int64Value

// counter adds each number that it gets to its total, and replies with that.
var counter = troupe.Kind[*Number]{Name: "counter", New: func(total *troupe.State[*Number]) actor.Actor {
	return actor.ReceiveFunc(func(c actor.Context) {
		if number, ok := c.Message().(*Number); ok {
			total.Value.Value += number.Value
			c.Respond(total.Value)
		}
	})
}}

func TestEachAdditionCountsOnce(t *testing.T) {
	config := troupetest.Config{Kinds: troupe.Kinds(counter)}
	troupetest.Search(t, 5, config, func(t *testing.T, c *troupetest.Cluster) {
		ctx, cluster := t.Context(), troupe.On(c.Member(0))
		if err := cluster.Apply(ctx, troupe.Service("counters").OnDemand(counter).Shards(4)); err != nil {
			t.Fatal(err)
		}

		for _, member := range c.Members() {
			c.Go(func() {
				counters := troupe.On(member).Actors("counters")
				for i := range 20 {
					id := troupe.RequestID(fmt.Sprint(member.Name(), "/", i))
					for troupe.Send(c.Timeout(5*time.Second), counters, "visits", &Number{Value: 1}, id) != nil {
						c.Advance(time.Second)
					}
					c.Advance(time.Second)
				}
			})
		}
		c.InjectFaults(30 * time.Second)
		c.Join()

		total, err := troupe.Request[*Number](ctx, cluster.Actors("counters"), "visits", &Number{})
		if err != nil || total.Value != 60 {
			t.Errorf("the total is %d, with the error %v", total.GetValue(), err)
		}
	})
}
