package sim

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/sim"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/supervisor"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

const (
	gib = 1 << 30
	// waitLimit is in simulated time, and is far more than any test needs.
	waitLimit = time.Hour
)

// injected marks the panics that a test raises. Any other fails the test.
const injected = "injected fault"

type cluster struct {
	t      *testing.T
	world  *sim.World
	system *actor.ActorSystem
	logger hclog.Logger
	log    strings.Builder

	store storage.Storage
	// server is the server that requests go to. members is empty unless there are several.
	server   *supervisor.Server
	members  []*member
	nodes    []*node
	runLog   *runLog
	requests int
}

type node struct {
	cluster *cluster
	name    string
	cpus    int64
	gpus    int64
	labels  map[string]string
	journal storage.Storage
	driver  *fakedriver.Driver
	drivers map[string]driver.Driver
	kinds   []hosted.Kind
	// newStager, if set, makes each of its agents one.
	newStager func() driver.Stager
	agent     *supervisor.Agent
	// conn is the last link that it dialled, and dialled has all since it was last isolated.
	conn    link.Conn
	dialled []link.Conn
	cut     bool
	// tap, if set, wraps each link that it dials to a single server.
	tap func(link.Conn) link.Conn
	// peer is what a certificate would prove, in a cluster of several servers.
	peer link.Peer
	// seeds are addresses that it is given beside the first server's.
	seeds []string
	// runtime, if set, is what the agent runs on instead of the world.
	runtime kit.Runtime
}

// newCluster returns a cluster with a server and no nodes. Nothing has run yet.
func newCluster(t *testing.T, seed uint64) *cluster {
	t.Helper()
	c := newWorld(t, seed)
	c.startServer()
	return c
}

func newWorld(t *testing.T, seed uint64) *cluster {
	t.Helper()
	c := &cluster{t: t, world: sim.New(seed), store: memory.New(), runLog: newRunLog(t)}
	c.logger = hclog.New(&hclog.LoggerOptions{Output: &c.log, Level: hclog.Warn, DisableTime: true})
	c.system = logbridge.NewActorSystem(c.logger)
	t.Cleanup(func() {
		for line := range strings.Lines(c.log.String()) {
			if strings.Contains(line, "[ERROR]") && !strings.Contains(line, injected) {
				t.Errorf("an error was logged: %s", line)
			}
		}
		if t.Failed() {
			t.Logf("seed %d logged:\n%.4000s", seed, c.log.String())
		}
	})
	return c
}

func (c *cluster) startServer() {
	server, err := supervisor.StartServer(c.system, supervisor.ServerConfig{
		Storage: c.store, Logger: c.logger, Planners: 2, Runtime: c.world,
	})
	if err != nil {
		c.t.Fatal(err)
	}
	c.server = server
}

// stopAsync tells a tree to stop but does not wait, since only this goroutine can run the tree.
func stopAsync(stop func(context.Context) error) {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	_ = stop(ctx)
}

// restartServer starts the next server while the last may still be writing.
func (c *cluster) restartServer() {
	stopAsync(c.server.Stop)
	c.startServer()
}

func (c *cluster) addNode(cpus int64, traits ...func(*node)) *node {
	n := &node{cluster: c, name: fmt.Sprintf("n%d", len(c.nodes)+1), cpus: cpus, journal: memory.New()}
	n.driver = fakedriver.New(c.world, c.runLog.begin)
	for _, set := range traits {
		set(n)
	}
	c.nodes = append(c.nodes, n)
	if len(c.members) > 0 {
		admitted := call[*plumbing.AdmitNodeResponse](c, &plumbing.AdmitNodeRequest{Name: n.name, Key: n.name})
		n.peer = link.Peer{Role: messages.Role_ROLE_AGENT, Key: n.name, Node: admitted.Node}
	}
	n.start()
	return n
}

func (n *node) start() {
	c := n.cluster
	var stager driver.Stager
	if n.newStager != nil {
		stager = n.newStager()
	}
	agent, err := supervisor.StartAgent(c.system, supervisor.AgentConfig{
		Name: n.name, Labels: n.labels,
		Resources: &messages.Resources{
			CpuMillis: n.cpus * 1000, MemoryBytes: 4 * gib, DeviceMillis: map[string]int64{"gpu": n.gpus * 1000},
		},
		Journal: n.journal, Driver: n.driver, Drivers: n.drivers, Stager: stager, Dialer: n, Kinds: n.kinds,
		Servers: append([]string{"s1"}, n.seeds...), Logger: c.logger,
		Runtime: cmp.Or[kit.Runtime](n.runtime, c.world),
	})
	if err != nil {
		c.t.Fatal(err)
	}
	n.agent = agent
}

// stop stops the agent, and leaves the driver's tasks running.
func (n *node) stop() {
	stopAsync(n.agent.Stop)
	n.cluster.world.Settle()
}

func (n *node) Dial(ctx context.Context, address string) (conn link.Conn, err error) {
	if n.cut {
		return nil, errors.New("cut off")
	}
	if len(n.cluster.members) > 0 {
		n.conn, err = n.cluster.connect(address, n.peer)
	} else {
		n.conn, err = n.cluster.server.Dialer().Dial(ctx, address)
		if err == nil && n.tap != nil {
			n.conn = n.tap(n.conn)
		}
	}
	if err == nil {
		n.dialled = append(n.dialled, n.conn)
	}
	return n.conn, err
}

func (n *node) disconnect() {
	if n.conn != nil {
		n.conn.Close()
	}
}

// try sends one request to the gateway, and returns nil if no answer comes.
func (c *cluster) try(request proto.Message) proto.Message {
	var reply proto.Message
	probe := c.system.Root.Spawn(actor.PropsFromFunc(func(ctx actor.Context) {
		if message, ok := ctx.Message().(proto.Message); ok && reply == nil {
			reply = message
		}
	}, actor.WithDispatcher(c.world)))
	defer c.system.Root.Stop(probe)
	c.system.Root.RequestWithCustomSender(c.server.Gateway(), request, probe)
	c.world.RunUntil(time.Minute, func() bool { return reply != nil })
	if _, gone := reply.(*actor.DeadLetterResponse); gone {
		return nil
	}
	return reply
}

// send repeats a request as a client would, until it gets a response or a final failure.
func (c *cluster) send(request proto.Message) proto.Message {
	c.t.Helper()
	for range 1000 {
		reply := c.try(request)
		if failure, failed := reply.(*messages.Failure); reply != nil && (!failed || !failure.Retryable()) {
			return reply
		}
		c.world.Advance(10 * time.Millisecond)
	}
	c.t.Fatalf("%T was never answered", request)
	return nil
}

func call[T proto.Message](c *cluster, request proto.Message) T {
	c.t.Helper()
	reply := c.send(request)
	response, ok := reply.(T)
	if !ok {
		c.t.Fatalf("%T: %v", request, reply)
	}
	return response
}

func (c *cluster) requestID() string {
	c.requests++
	return fmt.Sprint("request-", c.requests)
}

func (c *cluster) apply(parts ...part) {
	c.t.Helper()
	call[*messages.ApplyResponse](c, requestOf(c.requestID(), parts...))
}

func (c *cluster) act(verb messages.Verb, name string) {
	c.t.Helper()
	call[*messages.ActResponse](c, &messages.ActRequest{
		RequestId: c.requestID(), Actions: []*messages.Action{{Name: name, Verb: verb}},
	})
}

func (c *cluster) status(name string) *messages.ServiceStatus {
	c.t.Helper()
	return call[*messages.ListServicesResponse](c, &messages.ListServicesRequest{Names: []string{name}}).Services[0]
}

func (c *cluster) tasks(name string) []*messages.TaskInfo {
	c.t.Helper()
	var tasks []*messages.TaskInfo
	for request := (&messages.ListTasksRequest{Name: name}); ; {
		page := call[*messages.ListTasksResponse](c, request)
		tasks = append(tasks, page.Tasks...)
		if page.NextPageToken == "" {
			return tasks
		}
		request = &messages.ListTasksRequest{Name: name, PageToken: page.NextPageToken}
	}
}

// wait returns the status once the service is ready, or never will be.
func (c *cluster) wait(name string) *messages.ServiceStatus {
	c.t.Helper()
	pause := 10 * time.Millisecond
	for deadline := c.world.Now().Add(waitLimit); c.world.Now().Before(deadline); pause += pause / 4 {
		if status := c.status(name); status.Readiness != messages.Readiness_READINESS_NOT_YET {
			return status
		}
		c.world.Advance(pause)
	}
	c.t.Fatalf("%s is stuck: %v", name, c.status(name))
	return nil
}

func (c *cluster) until(what string, condition func() bool) {
	c.t.Helper()
	if !c.world.RunUntil(waitLimit, condition) {
		c.t.Fatalf("never happened: %s", what)
	}
}

// summary is the part of a status that tests compare.
func summary(status *messages.ServiceStatus) string {
	state := strings.ToLower(strings.TrimPrefix(status.State.String(), "SERVICE_STATE_"))
	return fmt.Sprintf("%s: %d running, %d waiting, %d succeeded, %d failed", state, status.Running, status.Waiting,
		status.Succeeded, status.Failed)
}

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func expectText(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Fatalf("%q does not contain %q", got, want)
	}
}
