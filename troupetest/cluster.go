package troupetest

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/sim"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/memory"
)

const (
	// seedVariable names the one seed to run, whatever the test asks for.
	seedVariable = "TROUPE_SEED"

	defaultMembers = 3
	defaultLatency = 2 * time.Millisecond
)

// Config describes a cluster. Its zero value is one of three members that have no kinds.
type Config struct {
	// Kinds are what every member can run, until it is restarted with others.
	Kinds []hosted.Kind
	// Members is how many there are, by default 3. The first Servers of them also run a server, by default up to 3.
	Members, Servers int
	// Seed decides every choice of the run. The default is 1, and the variable TROUPE_SEED overrides it.
	Seed uint64
	// WrapStore is for Troupe's own tests, which plant bugs in the store of actors' state. Leave it nil.
	WrapStore func(actorstate.Store) actorstate.Store
}

// Cluster is a simulated cluster. Its methods fail the test if it cannot do what they ask.
type Cluster struct {
	t     testing.TB
	seed  uint64
	world *sim.World
	// random makes the cluster's own choices, and forTest those of the test.
	random, forTest *rand.Rand

	members []*Member
	// servers are the first of the members.
	servers []*Member
	network sim.Network[*Member]
	latency time.Duration
	// leader is the server that was last elected. electing is set while an election is due.
	leader   *Member
	electing bool
	registry *memory.Store
	state    stateStore

	// clients counts those that have yet to return.
	clients  int
	requests int
	// stepping is set while the test's goroutine runs the world.
	stepping, closed bool
	history          history
}

// Start starts a cluster, and returns once all its members have joined. It is closed when the test ends.
func Start(t testing.TB, config Config) *Cluster {
	t.Helper()
	config.Members = cmp.Or(config.Members, max(defaultMembers, config.Servers))
	config.Servers = cmp.Or(config.Servers, min(config.Members, defaultMembers))
	if config.Servers < 1 || config.Servers > config.Members {
		t.Fatalf("troupetest: a cluster of %d members cannot have %d servers", config.Members, config.Servers)
	}
	seed := cmp.Or(seedToReplay(t), config.Seed, 1)
	c := &Cluster{
		t: t, seed: seed, world: sim.New(seed), latency: defaultLatency, registry: memory.New(),
		random: rand.New(rand.NewPCG(seed, 1)), forTest: rand.New(rand.NewPCG(seed, 2)),
	}
	c.history.verbose = os.Getenv(traceVariable) != ""
	c.network = sim.Network[*Member]{
		World:   c.world,
		Pipe:    func() (sim.Conn, sim.Conn) { return link.Pipe() },
		Latency: func(_, _ *Member) time.Duration { return c.upTo(c.latency) },
	}
	c.state.Store = c.registry.ActorState()
	if config.WrapStore != nil {
		c.state.Store = config.WrapStore(c.state.Store)
	}
	t.Cleanup(c.Close)

	for i := range config.Members {
		name := fmt.Sprint("member-", i)
		c.members = append(c.members, &Member{cluster: c, name: name, kinds: config.Kinds, journal: memory.New()})
	}
	c.servers = c.members[:config.Servers]
	c.bootstrap()
	return c
}

// Search runs a test on a new cluster for each of so many seeds, from the config's on, until one fails.
func Search(t *testing.T, seeds int, config Config, test func(*testing.T, *Cluster)) {
	t.Helper()
	if seeds < 1 {
		t.Fatalf("troupetest: a search of %d seeds tests nothing", seeds)
	}
	config.Seed = cmp.Or(config.Seed, 1)
	if only := seedToReplay(t); only != 0 {
		config.Seed, seeds = only, 1
	}
	for range seeds {
		if !t.Run(fmt.Sprint(seedPrefix, config.Seed), func(t *testing.T) { test(t, Start(t, config)) }) {
			return
		}
		config.Seed++
	}
}

// seedToReplay returns zero if none was asked for.
func seedToReplay(t testing.TB) uint64 {
	t.Helper()
	text := os.Getenv(seedVariable)
	seed, err := strconv.ParseUint(text, 10, 64)
	if text != "" && (err != nil || seed == 0) {
		t.Fatalf("troupetest: %s is %q, and must be a number from 1 up", seedVariable, text)
	}
	return seed
}

// bootstrap registers the servers, admits the nodes, and waits until they can take tasks.
func (c *Cluster) bootstrap() {
	c.t.Helper()
	for _, m := range c.members {
		m.startProcess()
	}
	c.elect()
	for _, m := range c.servers {
		server := &plumbing.Server{Key: m.name, Name: m.name, Address: m.name, Level: plumbing.CurrentLevel}
		_, err := c.leader.Call(c.t.Context(), &plumbing.RegisterServerRequest{Server: server})
		c.must(err)
	}
	for _, m := range c.members {
		reply, err := c.leader.Call(c.t.Context(), &plumbing.AdmitNodeRequest{Name: m.name, Key: m.name})
		c.must(err)
		m.node = reply.(*plumbing.AdmitNodeResponse).Node
		m.process.startAgent()
	}
	waiting := func(m *Member) bool { return !m.hasJoined() }
	if !c.Until(time.Minute, func() bool { return !slices.ContainsFunc(c.members, waiting) }) {
		c.t.Fatal("troupetest: the members have not joined")
	}
}

func (c *Cluster) must(err error) {
	if err != nil {
		c.t.Helper()
		c.t.Fatalf("troupetest: %v", err)
	}
}

// Close ends the cluster and its clients ahead of the test. If that has failed, it says how to replay it.
func (c *Cluster) Close() {
	if c.closed {
		return
	}
	c.closed = true
	c.report()
	for _, m := range c.members {
		if m.process != nil {
			m.process.Dead = true
		}
	}
	c.world.Close()
	// The test's list of cleanups holds on to the cluster, and a test may start many.
	*c = Cluster{t: c.t, seed: c.seed, closed: true, history: history{trace: c.history.trace}}
}

// Members returns all of them, whether or not they run.
func (c *Cluster) Members() []*Member { return slices.Clone(c.members) }

// Member returns one by its number, which counts from 0.
func (c *Cluster) Member(number int) *Member { return c.members[number] }

// Leader returns the member whose server was last elected. For a moment after that fails, it is still that one.
func (c *Cluster) Leader() *Member { return c.leader }

// Seed returns the seed of the run.
func (c *Cluster) Seed() uint64 { return c.seed }

// Rand returns random numbers that follow from the seed.
func (c *Cluster) Rand() *rand.Rand { return c.forTest }

func (c *Cluster) upTo(limit time.Duration) time.Duration {
	return time.Duration(c.random.Int64N(int64(limit) + 1))
}

func (c *Cluster) oneIn(n int) bool { return c.random.IntN(n) == 0 }

func oneOf[T any](c *Cluster, choices ...T) T { return choices[c.random.IntN(len(choices))] }

func unavailable(format string, args ...any) *messages.Failure {
	return messages.Failf(messages.FailureCode_FAILURE_CODE_UNAVAILABLE, format, args...)
}
