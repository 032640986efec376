// Package chaos runs whole clusters under faults that are drawn from a seed.
//
// The servers and agents are the production trees. Beneath them, the dispatcher, the clocks, the
// network, the election, the stores and the driver are simulated, on one thread. A run has clients
// change a workload while faults strike, then heals the faults and wants the cluster to settle, and
// then wants it to give everything back. Some runs restore an older backup in place of settling.
// The audit judges every step.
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
	// history is short, so that slots outgrow it.
	history = 3
)

// At the default of 32, an actor system takes longer to make than a seed's actors take to start.
func init() { cmap.SHARD_COUNT = 1 }

// Detail is how much of a run is written down.
type Detail int

// Each includes the one before.
const (
	Nothing Detail = iota
	// Story is the requests, the faults, what was stored and what ran.
	Story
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
	dice   *rand.Rand
	system *actor.ActorSystem
	logger hclog.Logger
	audit  *audit.Audit
	detail Detail
	result Result

	store           *memory.Store
	servers, nodes  []*machine
	network         network
	election        election
	storm           storm
	workload        workload
	checkpointBytes int
	// restores is set for a run that ends by going back to the backup.
	restores bool
	backup   *registry.Snapshot
	// planning is the process whose planner has an evaluation in hand, in the present turn.
	planning *process
	// The wall clocks begin with the skew, and none has had more than mostSkew.
	skew, mostSkew   time.Duration
	requests, inHand int
}

// Run simulates one seed. It may be called for several seeds at once.
func Run(seed uint64, detail Detail) Result {
	c := &cluster{world: sim.New(seed), store: memory.New(), detail: detail, result: Result{Seed: seed, Faults: map[string]int{}}}
	defer c.world.Close()
	c.dice = rand.New(rand.NewPCG(seed, 1))
	// A minute ends during the storm, for the schedules.
	c.skew = time.Minute - c.upTo(20*time.Second)
	c.mostSkew = c.skew
	c.logger = hclog.New(&hclog.LoggerOptions{Output: productLog{c}, Level: hclog.Warn, DisableTime: true})
	c.system = logbridge.NewActorSystem(c.logger)
	c.system.Root = c.system.Root.WithSenderMiddleware(c.ponder)
	config := audit.Config{Now: c.world.Elapsed, NodeTimeout: nodeTimeout, Ticks: ticks, Clock: c.clockOf, Latest: c.latest}
	if detail >= Story {
		config.Note = c.note
	}
	c.audit = audit.New(config)

	phases := []func(){c.found, c.rage, c.heal, c.converge, c.vacate}
	c.restores = c.oneIn(6)
	if c.restores {
		phases = []func(){c.found, c.planBackup, c.rage, c.heal, c.restore, c.recoverFromRestore}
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
	if c.detail >= Story {
		c.result.History = append(c.result.History, fmt.Sprintf("%9.4f ", c.world.Elapsed().Seconds())+fmt.Sprintf(format, args...))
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

// until runs the world until the condition holds, a checker fails or the time is up, and reports the first.
func (c *cluster) until(limit time.Duration, condition func() bool) bool {
	defer func() {
		if reason := recover(); reason != nil {
			c.audit.Fail(audit.ProductError, "%v", reason)
		}
	}()
	return c.world.RunUntil(limit, func() bool { return c.audit.Violation != nil || condition() }) && c.audit.Violation == nil
}

func (c *cluster) pass(d time.Duration) { c.until(d, func() bool { return false }) }

// productLog takes what the actors log. An error that was not injected is a violation.
type productLog struct{ *cluster }

func (l productLog) Write(entry []byte) (int, error) {
	switch {
	case bytes.Contains(entry, []byte(injectedPanic)):
	case bytes.HasPrefix(entry, []byte("[ERROR]")):
		l.audit.Fail(audit.ProductError, "%s", entry)
	case l.detail >= Story:
		l.note("%s", strings.TrimSpace(string(entry)))
	}
	return len(entry), nil
}

func (c *cluster) oneIn(n int) bool { return c.dice.IntN(n) == 0 }

func (c *cluster) upTo(limit time.Duration) time.Duration {
	return time.Duration(c.dice.Int64N(int64(limit) + 1))
}

func oneOf[T any](c *cluster, choices ...T) T { return choices[c.dice.IntN(len(choices))] }
