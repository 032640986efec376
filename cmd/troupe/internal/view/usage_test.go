package view

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
)

func TestAStatusShowsWhatItsActorsDo(t *testing.T) {
	service := NewService(&messages.ServiceStatus{ActorStats: &messages.ActorStats{
		Active: 5, Mailbox: 3, Activations: 6, Calls: 21, Failures: 1, ActivationsPerSecond: 2, CallsPerSecond: 10.5,
		MeanLatency: durationpb.New(250 * time.Microsecond), P99Latency: durationpb.New(time.Millisecond),
	}})
	encoded, err := json.Marshal(service)
	const wantJSON = `"actor_stats":{"active":5,"mailbox":3,"activations":6,"calls":21,"failures":1,` +
		`"activations_per_second":2,"calls_per_second":10.5,"mean_latency_seconds":0.00025,"p99_latency_seconds":0.001}`
	if err != nil || !strings.Contains(string(encoded), wantJSON) {
		t.Errorf("got %s and %v", encoded, err)
	}
	const want = "5 active, 6 started, 3 in their mailboxes\n" +
		"10.5 a second, 21 in all, 1 failed; 250µs on average, 99% within 1ms"
	if got := service.ActorStats.actors() + "\n" + service.ActorStats.calls(); got != want {
		t.Errorf("got %q", got)
	}
}
