package sim

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// takeoverLimit is what the manual promises with the defaults.
const takeoverLimit = 5 * time.Second

type idleActor struct{}

func (idleActor) Receive(actor.Context) {}

// hostOf gives a node a version of the kind account, which runs on demand, and the kind plain, which cannot.
func hostOf(version string) func(*node) {
	return func(n *node) {
		account := troupe.Stateless{
			Name: "account", Version: version, New: func(*troupe.Self) actor.Actor { return idleActor{} },
		}
		plain := hosted.Kind{Name: "plain", Props: actor.PropsFromProducer(func() actor.Actor { return idleActor{} })}
		n.kinds = append(troupe.Kinds(account), plain)
		if n.runtime == nil {
			n.runtime = hostRuntime{runtime{n.cluster.world, &member{cluster: n.cluster}}}
		}
	}
}

// hostRuntime also freezes timers, since the actor driver is in its agent's process and has some of its own.
type hostRuntime struct{ runtime }

func (r hostRuntime) AfterFunc(delay time.Duration, fire func()) func() {
	cancelled := false
	stop := r.World.AfterFunc(delay, func() {
		r.Schedule(func() {
			if !cancelled {
				fire()
			}
		})
	})
	return func() {
		cancelled = true
		stop()
	}
}

func runsActor(spec *messages.ActorSpec) option {
	return func(d *messages.ServiceDeclaration) { d.Spec.Template.Shell, d.Spec.Template.Actor = "", spec }
}

// accounts declares the on-demand service of these tests.
func accounts(version string, options ...option) part {
	kind := runsActor(&messages.ActorSpec{Kind: "account", Version: version, OnDemand: true})
	return service("accounts", "", append(options, kind)...)
}

// process is what freezes and thaws a node that hostOf has set up.
func (n *node) process() *member { return n.runtime.(hostRuntime).member }

// kill ends a node's process, with no word to the leader.
func (n *node) kill() {
	n.isolate()
	n.stop()
}

func (n *node) restart() {
	n.cut = false
	n.start()
}

// newShardedCluster has three servers, and 64 shards on three nodes.
func newShardedCluster(t *testing.T, seed uint64) *shardChecker {
	c := &shardChecker{cluster: newThreeServers(t, seed), newest: map[uint64]uint64{}, ended: map[uint64]bool{}}
	c.addNodes(3, 1, hostOf("1"))
	c.apply(accounts("1"))
	c.wait("accounts")
	c.pass(2 * time.Minute)
	return c
}

// shardChecker is a cluster whose registry is checked after every step that its own methods let pass.
type shardChecker struct {
	*cluster
	checked *registry.Snapshot
	// newest has the highest task of each slot that was let start, and ended every task that has.
	newest map[uint64]uint64
	ended  map[uint64]bool
	// fewestServed is the lowest number of shards that were served at once.
	fewestServed int
}

func (c *shardChecker) pass(d time.Duration) {
	c.world.RunUntil(d, func() bool {
		c.check()
		return false
	})
}

// within fails the test unless the condition comes to hold in time.
func (c *shardChecker) within(limit time.Duration, what string, condition func() bool) {
	c.t.Helper()
	if !c.world.RunUntil(limit, func() bool { return c.check() && condition() }) && !condition() {
		c.t.Fatalf("not within %v: %s; the shards are at %s", limit, what, c.spread("accounts"))
	}
}

// check judges the latest registry that any server has, and reports whether that was a new one.
func (c *shardChecker) check() bool {
	last := c.checked
	for _, m := range c.members {
		if s := m.server.Snapshot(); s != nil && (c.checked == nil || s.Version() > c.checked.Version()) {
			c.checked = s
		}
	}
	if c.checked == last {
		return false
	}
	mayRun := map[uint64]bool{}
	for task := range c.checked.Tasks(c.checked.ServiceID(messages.DefaultNamespace, "accounts"), 0) {
		switch {
		case task.Ended():
			c.ended[task.Id] = true
		case c.ended[task.Id]:
			c.t.Fatalf("a shard that had ended is live again: %v", task)
		case task.Node == 0:
		case c.checked.Provider(task.Node).GetNode().GetSilent():
			c.t.Fatalf("a silent node has a shard: %v", task)
		case task.Desired != messages.DesiredState_DESIRED_STATE_RUN && task.StartedAt == 0:
		case mayRun[task.Slot]:
			c.t.Fatalf("two tasks of a shard may run, of which one is %v", task)
		case task.Id < c.newest[task.Slot]:
			c.t.Fatalf("the fence falls from %d to that of %v", c.newest[task.Slot], task)
		default:
			mayRun[task.Slot], c.newest[task.Slot] = true, task.Id
		}
	}
	c.fewestServed = min(c.fewestServed, len(c.served("accounts")))
	return true
}

// served returns the node of each task of a service that takes calls, by the task's ID.
func (c *shardChecker) served(service string) map[uint64]string {
	nodes := map[uint64]string{}
	for task := range c.checked.Tasks(c.checked.ServiceID(messages.DefaultNamespace, service), 0) {
		if task.Serving() {
			nodes[task.Id] = c.checked.Provider(task.Node).GetName()
		}
	}
	return nodes
}

// held counts the tasks of a service that each node serves.
func (c *shardChecker) held(service string) []int {
	counts := make([]int, len(c.nodes))
	for _, name := range c.served(service) {
		for i, n := range c.nodes {
			if n.name == name {
				counts[i]++
			}
		}
	}
	return counts
}

func (c *shardChecker) spread(service string) string {
	return strings.Trim(fmt.Sprint(c.held(service)), "[]")
}

// even reports whether all the shards are served, and no node has two more than another.
func (c *shardChecker) even() bool {
	total := 0
	for _, held := range c.held("accounts") {
		if share := messages.DefaultShards / len(c.nodes); held != share && held != share+1 {
			return false
		}
		total += held
	}
	return total == messages.DefaultShards
}

// replacedSince counts the tasks that served then, and do not now.
func (c *shardChecker) replacedSince(service string, before map[uint64]string) (replaced int) {
	now := c.served(service)
	for id := range before {
		if now[id] == "" {
			replaced++
		}
	}
	return replaced
}

// expectOnlyServingActors looks in the actor system for the actors that really run.
func (c *shardChecker) expectOnlyServingActors() {
	c.t.Helper()
	served := c.served("accounts")
	for node := range c.checked.AllNodeResources() {
		runs := func(task uint64) bool {
			id := messages.ActorID(node.Provider.GetNode().ActorHost().GetPrefix(), task)
			_, found := c.system.ProcessRegistry.GetLocal(id)
			return found
		}
		for id := range c.ended {
			if runs(id) {
				c.t.Fatalf("%s still runs the ended task %d", node.Provider.Name, id)
			}
		}
		for id, name := range served {
			if name == node.Provider.Name && !runs(id) {
				c.t.Fatalf("%s does not run its task %d", name, id)
			}
		}
	}
}
