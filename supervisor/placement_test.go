package supervisor_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/etcd"
	"github.com/troupe/troupe/supervisor"
)

// BenchmarkPlacement places 100 services of 100 tasks on 1,000 nodes, durably on embedded etcd. The
// time runs from the apply until the nodes, which are in this process and start nothing, have been
// sent every task.
func BenchmarkPlacement(b *testing.B) {
	const nodes, services, replicas = 1000, 100, 100
	request := &messages.ApplyRequest{}
	for i := range services {
		request.Services = append(request.Services, &messages.ServiceDeclaration{Spec: &messages.ServiceSpec{
			Name: fmt.Sprint("service-", i), Count: proto.Uint32(replicas),
			Template: &messages.TaskTemplate{Shell: "true", Resources: &messages.Resources{CpuMillis: 100, MemoryBytes: 1 << 20}},
		}})
	}

	for b.Loop() {
		b.StopTimer()
		server, stop := startOnEtcd(b)
		var assigned atomic.Int64
		var admitted sync.WaitGroup
		done := make(chan struct{})
		for i := range nodes {
			admitted.Add(1)
			listen(b, server, fmt.Sprint("node-", i), func(assignments *messages.Assignments) {
				if assignments.From == 0 {
					admitted.Done()
				} else if assigned.Add(int64(len(assignments.Tasks))) == services*replicas {
					close(done)
				}
			})
		}
		admitted.Wait()

		b.StartTimer()
		if _, err := server.Call(b.Context(), request); err != nil {
			b.Fatal(err)
		}
		<-done
		b.StopTimer()
		stop()
		b.StartTimer()
	}
	b.ReportMetric(float64(b.N*services*replicas)/b.Elapsed().Seconds(), "placements/s")
}

func startOnEtcd(b *testing.B) (server *supervisor.Server, stop func()) {
	logger := hclog.NewNullLogger()
	store, err := etcd.Start(b.Context(), etcd.Config{Dir: b.TempDir(), Logger: logger})
	if err != nil {
		b.Fatal(err)
	}
	server, err = supervisor.StartServer(logbridge.NewActorSystem(logger), supervisor.ServerConfig{Storage: store, NodeTimeout: time.Hour})
	if err != nil {
		b.Fatal(err)
	}
	if err := server.Ready(b.Context()); err != nil {
		b.Fatal(err)
	}
	return server, func() {
		if err := server.Stop(context.Background()); err != nil {
			b.Error(err)
		}
		if err := store.Close(); err != nil {
			b.Error(err)
		}
	}
}

// listen joins a node that only hears its assignments.
func listen(b *testing.B, server *supervisor.Server, name string, hear func(*messages.Assignments)) {
	conn, err := server.Dialer().Dial(b.Context(), "")
	if err != nil {
		b.Fatal(err)
	}
	conn.Notify(func() {
		frames, _ := conn.Receive()
		for _, data := range frames {
			frame := &messages.ServerFrame{}
			if err := proto.Unmarshal(data, frame); err != nil {
				b.Error(err)
			}
			if assignments := frame.GetAssignments(); assignments != nil {
				hear(assignments)
			}
		}
	})
	hello, err := proto.Marshal(&messages.AgentFrame{Kind: &messages.AgentFrame_Hello{Hello: &messages.Hello{
		Protocol: 1, Name: name, Identity: &messages.Identity{Key: name}, Resources: &messages.Resources{CpuMillis: 4000, MemoryBytes: 1 << 30},
	}}})
	if err != nil {
		b.Fatal(err)
	}
	conn.Send(hello)
}
