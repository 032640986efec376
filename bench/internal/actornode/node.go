// Package actornode is one process of a cluster whose actors are called by name: a member of Troupe, or of
// Proto.Actor's own cluster. Both get the same actors and the same callers. The benchmark commands it through [Node],
// by net/rpc on its standard input and output.
package actornode

import (
	"errors"
	"io"
	"log/slog"
	"net/rpc"
	"os"
	"runtime"
	"runtime/pprof"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// Argument makes the benchmark's program run Serve.
const Argument = "actor-node"

// The kinds of actor, which are also the names of their services. Both take a number and reply with one.
const (
	// Echo has no state. It replies with the sum of the number and that of its identity.
	Echo = "echo"
	// Counter adds the number to its stored count, and replies with that. Zero only reads.
	Counter = "counter"
)

type number = wrapperspb.UInt64Value

// requester calls an actor, and waits for its reply.
type requester func(identity string, message *number) (*number, error)

// Config says which process to be.
type Config struct {
	// Stock chooses Proto.Actor's cluster.
	Stock bool
	// Hosts gives it the kinds. Without them it only calls.
	Hosts bool
	// Join is an Invitation of a process that runs, or empty for the first.
	Join string

	// These are Troupe's.
	Name, Dir string
	AgentOnly bool

	// These are for the stock cluster's counters.
	RedisAddress, RedisPassword string
}

// None stands for no argument, or no result.
type None struct{}

// Node has the commands. Start comes first, and they come one at a time.
type Node struct {
	cluster cluster
	// activations counts the actors that this process has started, and stopped those that have stopped since.
	activations, stopped atomic.Int64
	profile              *os.File
}

// cluster is what differs between Troupe and its peer.
type cluster interface {
	invitation(agentOnly bool) (string, error)
	// open returns once the actors of a kind can be called.
	open(kind string) (requester, error)
	leader() (string, error)
}

// Pipes joins a reader and a writer into a connection for net/rpc.
type Pipes struct {
	io.Reader
	io.WriteCloser
}

// Serve obeys commands until the end of its input.
func Serve() error {
	server := rpc.NewServer()
	if err := server.Register(&Node{}); err != nil {
		return err
	}
	server.ServeConn(Pipes{os.Stdin, os.Stdout})
	return nil
}

// Start founds or joins the cluster.
func (n *Node) Start(config Config, _ *None) (err error) {
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	}))
	if config.Stock {
		n.cluster, err = n.startStock(system, config)
	} else {
		n.cluster, err = n.startTroupe(system, config)
	}
	return err
}

// Invitation returns what another process needs to join.
func (n *Node) Invitation(agentOnly bool, join *string) (err error) {
	*join, err = n.cluster.invitation(agentOnly)
	return err
}

// Leader returns the name of the member that leads.
func (n *Node) Leader(_ None, name *string) (err error) {
	*name, err = n.cluster.leader()
	return err
}

// Census is what a process holds.
type Census struct {
	// Activations counts the actors that it has started, and Active those that have not stopped.
	Activations, Active int
	// LiveBytes is its heap after a collection, and its stacks.
	LiveBytes int64
}

// Census collects the garbage and counts what is left.
func (n *Node) Census(_ None, census *Census) error {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	started := n.activations.Load()
	*census = Census{
		Activations: int(started), Active: int(started - n.stopped.Load()),
		LiveBytes: int64(stats.HeapAlloc + stats.StackInuse),
	}
	return nil
}

// StartProfile begins to write a CPU profile to a file.
func (n *Node) StartProfile(path string, _ *None) (err error) {
	n.profile, err = os.Create(path)
	if err != nil {
		return err
	}
	return pprof.StartCPUProfile(n.profile)
}

// EndProfile ends the CPU profile, and writes one of the heap to a file.
func (n *Node) EndProfile(path string, _ *None) error {
	pprof.StopCPUProfile()
	heap, err := os.Create(path)
	if err != nil {
		return err
	}
	return errors.Join(pprof.WriteHeapProfile(heap), heap.Close(), n.profile.Close())
}

// countLife counts the start or the end of an actor, if the message is one of those.
func (n *Node) countLife(message any) {
	switch message.(type) {
	case *actor.Started:
		n.activations.Add(1)
	case *actor.Stopped:
		n.stopped.Add(1)
	}
}
