package sim

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// pipeline takes work through every actor, and returns all that a user could tell of how it went.
func pipeline(c *cluster) string {
	// The pool comes first, so that the node's ID, which is a global task's slot, is always the same.
	c.apply(pool("licences", countOf(3)))
	c.addNode(4)
	c.apply(
		service("db", "", count(2)),
		job("prepare", "takes=20ms", global, after("db")),
		job("render", "takes=100ms fails=5 until=2", count(24), concurrency(4), attempts(2), claims("licences"),
			after("prepare"), priority(60)),
		job("doomed", "takes=50ms fails=3", count(6), cpus(2), attempts(3)),
	)
	outcome := ""
	for _, name := range []string{"db", "prepare", "render", "doomed"} {
		status := c.wait(name)
		outcome += fmt.Sprintf("%s is %s; it ran %s\n", name, summary(status), c.runLog.text(name))
	}
	for node := range call[*plumbing.LocateLogsResponse](c, &plumbing.LocateLogsRequest{
		Service: c.status("render").Id,
	}).Nodes {
		request := &plumbing.LogRequest{Stream: 1, Query: &messages.LogQuery{Service: 1}}
		for range 100 {
			if _, read := c.try(&plumbing.ReadLogsRequest{Node: node, Request: request}).(*plumbing.LogReply); read {
				outcome += "logs can be read\n"
				break
			}
			c.world.Advance(time.Second)
		}
	}

	c.world.Advance(time.Minute)
	held := call[*messages.ListPoolsResponse](c, &messages.ListPoolsRequest{}).Pools[0].Held
	return outcome + fmt.Sprintf("db ran %s; at most 3 rendered: %t; %d licences are held", c.runLog.text("db"),
		c.runLog.most["render"] <= 3, held)
}

func traceOf(t *testing.T, seed uint64) string {
	c, hash, steps := newCluster(t, seed), sha256.New(), 0
	c.world.OnDelivery = func(path, label string, message proto.Message) {
		body, err := proto.MarshalOptions{Deterministic: true}.Marshal(message)
		if err != nil {
			t.Errorf("%T: %v", message, err)
		}
		steps++
		fmt.Fprintf(hash, "%d %s %s %T %x\n", c.world.Now().UnixNano(), path, label, message, body)
	}
	pipeline(c)
	return fmt.Sprintf("%d steps, %x", steps, hash.Sum(nil))
}

func TestASeedGivesTheSameTraceTwice(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(5) {
		trace := traceOf(t, seed)
		t.Logf("seed %d: %s", seed, trace)
		expect(t, "the second trace", traceOf(t, seed), trace)
		if seen[trace] {
			t.Fatalf("seed %d has the trace of another, so the seed decides nothing", seed)
		}
		seen[trace] = true
	}
}

var numbers = regexp.MustCompile(`-\d+`)

// roleOf strips the numbers from an actor's path, so that all reconcilers have one role, as do all runners.
func roleOf(path string) string { return numbers.ReplaceAllString(path, "") }

func TestAPanicInAnyActorLeavesTheOutcomeTheSame(t *testing.T) {
	calm, deliveries := newCluster(t, 1), map[string]int{}
	calm.world.OnDelivery = func(path, _ string, _ proto.Message) { deliveries[roleOf(path)]++ }
	want := pipeline(calm)
	expectText(t, want, "render is succeeded: 0 running, 0 waiting, 24 succeeded, 0 failed")
	expectText(t, want,
		"doomed is failed: 0 running, 0 waiting, 4 succeeded, 2 failed; it ran 0/1:failed 0/2:failed 0/3:failed 1/1:ok")
	expectText(t, want,
		"logs can be read\ndb ran 0/1:running 1/1:running; at most 3 rendered: true; 0 licences are held")

	roles := slices.Sorted(maps.Keys(deliveries))
	expect(t, "the actors", fmt.Sprint(roles), fmt.Sprint([]string{
		"actors", "actors/courier", "actors/uplink",
		"agent", "agent/execs", "agent/link", "agent/link/bulk", "agent/logs", "agent/registrar", "agent/routes",
		"agent/tasks", "agent/tasks/runner",
		"server", "server/actor-routes", "server/courier",
		"server/election", "server/gateway", "server/leader", "server/leader/arbiter",
		"server/leader/ballot", "server/leader/ballot/voter-after", "server/leader/ballot/voter-pools",
		"server/leader/ballot/voter-ports",
		"server/leader/ballot/voter-restore", "server/leader/ballot/voter-secrets",
		"server/leader/broker", "server/leader/broker/planner", "server/leader/evictor", "server/leader/nodes",
		"server/leader/registrar",
		"server/leader/services", "server/leader/services/reconciler", "server/leader/usage", "server/link",
	}))

	for _, role := range roles {
		t.Run(role, func(t *testing.T) {
			t.Parallel()
			// Each run is identical to the one without faults until its panic, so the panic is sure to happen.
			for at := 1; at <= deliveries[role]; at += max(1, deliveries[role]/pointsPerActor) {
				c, seen := newCluster(t, 1), 0
				c.world.OnDelivery = func(path, _ string, _ proto.Message) {
					if roleOf(path) == role {
						seen++
						if seen == at {
							panic(injected)
						}
					}
				}
				expect(t, fmt.Sprint("the outcome with a panic at delivery ", at), pipeline(c), want)
				expectText(t, c.log.String(), injected)
			}
		})
	}
}

func TestPanicsEverywhereLeaveTheOutcomeTheSame(t *testing.T) {
	want := pipeline(newCluster(t, 1))
	for seed := range uint64(seeds) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			c, left := newCluster(t, seed), 8
			c.world.OnDelivery = func(string, string, proto.Message) {
				if left > 0 && c.world.Random()%200 == 0 {
					left--
					panic(injected)
				}
			}
			expect(t, "the outcome", pipeline(c), want)
		})
	}
}
