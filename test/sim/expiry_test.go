package sim

import (
	"fmt"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

func keptFor(keep time.Duration) option {
	return func(d *messages.ServiceDeclaration) { d.Spec.Keep = durationpb.New(keep) }
}

func keepingOutput(n *node) {
	n.driver.Writing = &fakedriver.Writing{
		Wrote: func(uint64, messages.LogStream, string) {}, Await: n.cluster.world.Await,
	}
}

// iterationsKept lists the runs of a job of which a node has output.
func (n *node) iterationsKept(job uint64) string {
	iterations := map[uint32]bool{}
	for request := (&messages.ReadOutputRequest{Service: job}); ; {
		response, err := n.driver.ReadOutput(n.cluster.t.Context(), request)
		if err != nil {
			n.cluster.t.Fatal(err)
		}
		for _, chunk := range response.Chunks {
			iterations[chunk.Iteration] = true
		}
		if request.Position = response.Position; response.CaughtUp {
			return fmt.Sprint(len(iterations), " runs")
		}
	}
}

func TestANodeKeepsEachRunsOutputForItsKeepAndNoLonger(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 1)
	n := c.addNode(2, keepingOutput)
	c.apply(job("work", "takes=1s", count(3), keptFor(time.Hour)))
	id := c.wait("work").Id
	c.world.Advance(30 * time.Minute)
	c.act(messages.Verb_VERB_RERUN, "work")
	c.wait("work")
	c.world.Advance(29 * time.Minute)
	expect(t, "just before the first run expires", n.iterationsKept(id), "2 runs")
	c.world.Advance(2 * time.Minute)
	expect(t, "just after", n.iterationsKept(id), "1 runs")
	c.world.Advance(30 * time.Minute)
	expect(t, "after the second", n.iterationsKept(id), "0 runs")
}

func TestANodeDeletesTheOutputOfARemovedJobWhateverItMissed(t *testing.T) {
	t.Parallel()
	for name, remove := range map[string]func(c *cluster, n *node, remove func()){
		"at once": func(_ *cluster, _ *node, remove func()) { remove() },
		"under a new leader": func(c *cluster, _ *node, remove func()) {
			c.restartServer()
			c.world.Advance(time.Minute)
			remove()
		},
		"while its agent is down": func(c *cluster, n *node, remove func()) {
			n.stop()
			remove()
			c.world.Advance(time.Hour)
			n.start()
		},
		"while it is cut off": func(c *cluster, n *node, remove func()) {
			n.cut = true
			n.disconnect()
			remove()
			c.world.Advance(time.Hour)
			n.cut = false
		},
	} {
		c := newCluster(t, 1)
		n := c.addNode(4, keepingOutput)
		c.apply(job("ended", "takes=1s"), job("running", "takes=100h"), job("other", "takes=1s"))
		ended, running, other := c.wait("ended").Id, c.status("running").Id, c.wait("other").Id
		c.world.Advance(time.Minute)
		expect(t, "before", n.iterationsKept(ended)+", "+n.iterationsKept(running), "1 runs, 1 runs")
		remove(c, n, func() {
			c.act(messages.Verb_VERB_REMOVE, "ended")
			c.act(messages.Verb_VERB_REMOVE, "running")
		})
		c.world.Advance(5 * time.Minute)
		kept, _ := n.driver.ServicesWithOutput(t.Context())
		expect(t, name, fmt.Sprint(kept), fmt.Sprint([]uint64{other}))
	}
}
