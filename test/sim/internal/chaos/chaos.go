package chaos

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	cmap "github.com/orcaman/concurrent-map"

	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/internal/sim"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/test/sim/internal/audit"
)

const (
	serverCount = 3
	nodeTimeout = 15 * time.Second
	// history is the number of task records kept for each slot. It is small, so that slots exceed it.
	history = 3
)

// With the default of 32 shards, making an actor system takes longer than starting all of a seed's actors.
func init() { cmap.SHARD_COUNT = 1 }

// Detail is how much of a run is written down.
type Detail int

// The levels of detail. Each includes the one before.
const (
	Nothing Detail = iota
	// Events records the requests, the faults, what was stored and what ran.
	Events
	// Deliveries is every message that an actor handled.
	Deliveries
)

// Result is what came of one seed.
type Result struct {
	Seed uint64
	// Trace is a hash of every delivery to an actor, with its time.
	Trace uint64
	Steps int
	// Faults counts those injected by kind, and Seen the situations that the audit met.
	Faults, Seen map[string]int
	Violation    *audit.Violation
	History      []string
}

type cluster struct {
	world  *sim.World
	random *rand.Rand
	system *actor.ActorSystem
	logger hclog.Logger
	audit  *audit.Audit
	detail Detail
	result Result

	store           *memory.Store
	servers, nodes  []*machine
	network         network
	election        election
	injector        injector
	workload        workload
	followers       []*follower
	checkpointBytes int
	// restores is set for a run that ends by going back to the backup.
	restores bool
	backup   *registry.Snapshot
	// planning is the process whose planner is evaluating during the current turn.
	planning *process
	// All wall clocks start offset by skew. mostSkew is the largest offset that any has had.
	skew, mostSkew   time.Duration
	requests, inHand int
}

// Run simulates one seed. It may be called for several seeds at once.
func Run(seed uint64, detail Detail) Result {
	c := &cluster{
		world: sim.New(seed), store: memory.New(), detail: detail, result: Result{Seed: seed, Faults: map[string]int{}},
	}
	defer c.world.Close()
	c.network = c.newNetwork()
	c.random = rand.New(rand.NewPCG(seed, 1))
	// The clocks are set so that a minute ends during the fault phase, which makes cron schedules fire.
	c.skew = time.Minute - c.upTo(20*time.Second)
	c.mostSkew = c.skew
	c.logger = hclog.New(&hclog.LoggerOptions{Output: productLog{c}, Level: hclog.Warn, DisableTime: true})
	c.system = logbridge.NewActorSystem(c.logger)
	c.system.Root = c.system.Root.WithSenderMiddleware(c.delayPlans)
	config := audit.Config{
		Now: c.world.Elapsed, NodeTimeout: nodeTimeout, Ticks: ticks, Clock: c.clockOf, Latest: c.latest,
	}
	if detail >= Events {
		config.Note = c.note
	}
	c.audit = audit.New(config)

	phases := []func(){c.bootstrap, c.injectFaults, c.stopReading, c.heal, c.converge, c.finishReading, c.checkRelease}
	c.restores = c.oneIn(6)
	if c.restores {
		phases = []func(){
			c.bootstrap, c.planBackup, c.injectFaults, c.stopReading, c.heal, c.restore, c.recoverFromRestore,
		}
	}
	for _, phase := range phases {
		if c.audit.Violation == nil {
			phase()
		}
	}
	c.result.Violation, c.result.Seen = c.audit.Violation, c.audit.Seen
	return c.result
}

func (c *cluster) note(format string, args ...any) {
	if c.detail >= Events {
		c.result.History = append(c.result.History,
			fmt.Sprintf("%9.4f ", c.world.Elapsed().Seconds())+fmt.Sprintf(format, args...))
	}
}

func (c *cluster) clockOf(server string) time.Time { return c.serverNamed(server).Now() }

func (c *cluster) latest() time.Time { return c.world.Now().Add(c.mostSkew) }

func (c *cluster) serverNamed(name string) *machine {
	for _, m := range c.servers {
		if m.name == name {
			return m
		}
	}
	return nil
}

// until runs the world until the condition holds, a checker fails or the time is up. It reports whether the condition
// was met.
func (c *cluster) until(limit time.Duration, condition func() bool) bool {
	defer func() {
		if reason := recover(); reason != nil {
			c.audit.Fail(audit.ProductError, "%v", reason)
		}
	}()
	return c.world.RunUntil(limit, func() bool {
		return c.audit.Violation != nil || condition()
	}) && c.audit.Violation == nil
}

func (c *cluster) pass(d time.Duration) { c.until(d, func() bool { return false }) }

// productLog takes what the actors log. An error that was not injected is a violation.
type productLog struct{ *cluster }

func (l productLog) Write(entry []byte) (int, error) {
	switch {
	case bytes.Contains(entry, []byte(injectedPanic)):
	case bytes.HasPrefix(entry, []byte("[ERROR]")):
		l.audit.Fail(audit.ProductError, "%s", entry)
	case l.detail >= Events:
		l.note("%s", strings.TrimSpace(string(entry)))
	}
	return len(entry), nil
}

func (c *cluster) oneIn(n int) bool { return c.random.IntN(n) == 0 }

func (c *cluster) upTo(limit time.Duration) time.Duration {
	return time.Duration(c.random.Int64N(int64(limit) + 1))
}

func oneOf[T any](c *cluster, choices ...T) T { return choices[c.random.IntN(len(choices))] }
