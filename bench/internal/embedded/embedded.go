// Package embedded measures Troupe as a library, inside the benchmark's own process.
package embedded

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"runtime/pprof"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/bolt"
	"github.com/troupe/troupe/supervisor"
)

// Benchmarks start a service of actors: with the zero configs, and with the registry and the journal on bbolt.
var Benchmarks = []lab.Benchmark{
	{Name: "actors", Aliases: []string{"actors_started", "actors_cpu", "actors_memory"},
		Run: func(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
			return actors(ctx, l, "actors", supervisor.ServerConfig{}, supervisor.AgentConfig{})
		}},
	{Name: "actors_durable", Extra: true, Run: durable},
}

func durable(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	registry, err := bolt.Open(filepath.Join(l.Dir, "registry.db"))
	if err != nil {
		return nil, err
	}
	defer registry.Close()
	journal, err := bolt.Open(filepath.Join(l.Dir, "journal.db"))
	if err != nil {
		return nil, err
	}
	defer journal.Close()
	return actors(ctx, l, "actors_durable", supervisor.ServerConfig{Storage: registry},
		supervisor.AgentConfig{Journal: journal})
}

// actors measures the time from the request until every actor has started and the server has stored that it runs.
func actors(
	ctx context.Context, l *lab.Lab, name string, serverConfig supervisor.ServerConfig,
	agentConfig supervisor.AgentConfig,
) (_ []lab.Row, err error) {
	count, system := l.Size(100_000, 2000), logbridge.NewActorSystem(hclog.NewNullLogger())
	starts := make([]atomic.Int32, count)
	var left atomic.Int64
	left.Store(int64(count))
	agentConfig.Kinds = []hosted.Kind{{Name: "idler", Props: actor.PropsFromFunc(func(c actor.Context) {
		if start, ok := c.Message().(*messages.ActorStart); ok {
			starts[start.Slot].Add(1)
			left.Add(-1)
		}
	})}}
	server, err := supervisor.StartServer(system, serverConfig)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, server.Stop(ctx)) }()
	agent, err := supervisor.StartAgent(system, agentConfig)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, agent.Stop(ctx)) }()
	if err := agent.Ready(ctx); err != nil {
		return nil, err
	}

	heap := liveHeap()
	endProfile := profile(l, name)
	began, spent := time.Now(), cpuTime()
	spec := &messages.ServiceSpec{Name: "idlers", Count: proto.Uint32(uint32(count)), Template: &messages.TaskTemplate{
		Actor: &messages.ActorSpec{Kind: "idler"},
	}}
	_, err = server.Call(ctx, &messages.ApplyRequest{
		Services: []*messages.ServiceDeclaration{{Spec: spec}},
	})
	if err != nil {
		return nil, err
	}
	err = lab.Until(ctx, 5*time.Millisecond, "the actors to run", func() (bool, error) {
		if left.Load() > 0 {
			return false, nil
		}
		list, err := server.Call(ctx, &messages.ListServicesRequest{})
		return err == nil && list.(*messages.ListServicesResponse).Services[0].Running == uint64(count), err
	})
	took, spent := time.Since(began), cpuTime()-spent
	grown := liveHeap() - heap
	endProfile()
	if err != nil {
		return nil, err
	}
	for slot := range starts {
		if times := starts[slot].Load(); times != 1 {
			return nil, fmt.Errorf("slot %d started %d times", slot, times)
		}
	}
	return []lab.Row{
		{Name: name + "_started", Unit: "tasks/s", Troupe: float64(count) / took.Seconds()},
		{Name: name + "_cpu", Unit: "µs/task", Troupe: float64(spent.Microseconds()) / float64(count)},
		{Name: name + "_memory", Unit: "bytes/task", Troupe: grown / float64(count)},
	}, nil
}

func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc + stats.StackInuse)
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for other arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// profile starts a CPU profile, if profiles were asked for. The function that it returns ends that, and saves a heap
// profile.
func profile(l *lab.Lab, name string) (end func()) {
	if l.Profiles == "" {
		return func() {}
	}
	cpu, cpuErr := os.Create(filepath.Join(l.Profiles, name+".pprof"))
	heap, heapErr := os.Create(filepath.Join(l.Profiles, name+"_heap.pprof"))
	err := errors.Join(cpuErr, heapErr, pprof.StartCPUProfile(cpu))
	return func() {
		pprof.StopCPUProfile()
		if err := errors.Join(err, pprof.WriteHeapProfile(heap), cpu.Close(), heap.Close()); err != nil {
			l.Logf("the profiles of %s: %v", name, err)
		}
	}
}
