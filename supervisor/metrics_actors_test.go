package supervisor

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func TestANodesSampleReachesTheMetricsAndAFollowersStatus(t *testing.T) {
	p := startPair(t)
	mustCall[*messages.ApplyResponse](t, p.leader, &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{
		Spec: &messages.ServiceSpec{
			Name: "accounts", Count: proto.Uint32(0), Template: &messages.TaskTemplate{Actor: &messages.ActorSpec{Kind: "account"}},
		},
	}}})
	sample := &plumbing.ReportActorUsage{Node: 1, Number: 1, PeriodNanos: int64(time.Second), Services: []*plumbing.ActorUsage{{
		Namespace: "default", Service: "accounts", Activations: 3, Calls: 7, Failures: 1,
		Latencies: []uint64{4, 0, 2, 11: 1}, LatencySumNanos: int64(12 * time.Second),
	}}}
	if _, err := p.leader.tree.Call(t.Context(), p.leader.tree.PID("leader/usage"), sample); err != nil {
		t.Fatal(err)
	}

	registry, page := prometheus.NewPedanticRegistry(), httptest.NewRecorder()
	registry.MustRegister(p.leader.Metrics())
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(page, httptest.NewRequest(http.MethodGet, "/", nil))
	for _, line := range []string{
		`troupe_actor_activations_total{namespace="default",service="accounts"} 3`,
		`troupe_actor_calls_total{namespace="default",service="accounts"} 7`,
		`troupe_actor_calls_total{namespace="",service=""} 0`,
		`troupe_actor_call_failures_total{namespace="default",service="accounts"} 1`,
		`troupe_actor_call_duration_seconds_bucket{namespace="default",service="accounts",le="0.0003"} 4`,
		`troupe_actor_call_duration_seconds_bucket{namespace="default",service="accounts",le="10"} 6`,
		`troupe_actor_call_duration_seconds_count{namespace="default",service="accounts"} 7`,
		`troupe_actor_call_duration_seconds_sum{namespace="default",service="accounts"} 12`,
	} {
		if !strings.Contains(page.Body.String(), line+"\n") {
			t.Errorf("the metrics lack %s", line)
		}
	}

	list := mustCall[*messages.ListServicesResponse](t, p.follower, &messages.ListServicesRequest{})
	if stats := list.Services[0].ActorStats; stats.GetCalls() != 7 || stats.GetActivations() != 3 {
		t.Errorf("the follower's status has %v", stats)
	}
}
