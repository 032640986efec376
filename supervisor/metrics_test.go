package supervisor

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/messages"
)

func startServer(t testing.TB) *Server {
	server, err := StartServer(logbridge.NewActorSystem(hclog.NewNullLogger()), ServerConfig{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Stop(context.Background()) })
	if err := server.Ready(t.Context()); err != nil {
		t.Fatal(err)
	}
	return server
}

// declare applies services that have no tasks, numbered from first.
func declare(t testing.TB, server *Server, first, count int) {
	request := &messages.ApplyRequest{}
	for i := range count {
		request.Services = append(request.Services, &messages.ServiceDeclaration{Spec: &messages.ServiceSpec{
			Name: "s" + strconv.Itoa(first+i), Mode: messages.Mode_MODE_REPLICATED, Count: proto.Uint32(0),
			Template: &messages.TaskTemplate{Argv: []string{"true"}},
		}})
	}
	if _, err := callWithRetries[*messages.ApplyResponse](t.Context(), server.client(), request); err != nil {
		t.Fatal(err)
	}
}

func TestAHostsRegistryTakesEveryMetricThatAServerInMemoryHas(t *testing.T) {
	server, registry := startServer(t), prometheus.NewPedanticRegistry()
	declare(t, server, 0, 1)
	registry.MustRegister(server.Metrics())
	families, err := registry.Gather()
	const ofTheStore = 2
	if want := len(catalogue()) - ofTheStore; err != nil || len(families) != want {
		t.Errorf("got %d metrics and %v, want %d", len(families), err, want)
	}
}

func TestOnlyASlowInventoryIsReused(t *testing.T) {
	server, clock := startServer(t), time.Unix(0, 0)
	var kept inventoryCache
	services := func(takes time.Duration) int {
		return kept.get(server.handle.Snapshot(), func() time.Time {
			clock = clock.Add(takes)
			return clock
		}).services[messages.ServiceState_SERVICE_STATE_RUNNING]
	}
	for i, step := range []struct {
		after, takes time.Duration
		want         int
	}{{0, 0, 1}, {0, time.Second, 2}, {10 * time.Second, 0, 2}, {10 * time.Second, 0, 4}} {
		declare(t, server, i, 1)
		clock = clock.Add(step.after)
		if got := services(step.takes); got != step.want {
			t.Errorf("step %d: counted %d services, want %d", i, got, step.want)
		}
	}
}

func BenchmarkInventoryOf100000Services(b *testing.B) {
	server := startServer(b)
	for first := 0; first < 100_000; first += 1000 {
		declare(b, server, first, 1000)
	}
	for b.Loop() {
		inventoryOf(server.handle.Snapshot())
	}
}
