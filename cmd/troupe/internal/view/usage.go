package view

import (
	"fmt"
	"time"

	"github.com/troupe/troupe/messages"
)

// ActorUsage is what a service's actors do with the calls that reach them by name.
type ActorUsage struct {
	Active               int64   `json:"active"`
	Mailbox              int64   `json:"mailbox"`
	Activations          uint64  `json:"activations"`
	Calls                uint64  `json:"calls"`
	Failures             uint64  `json:"failures"`
	ActivationsPerSecond float64 `json:"activations_per_second"`
	CallsPerSecond       float64 `json:"calls_per_second"`
	// The latencies are zero if no node has had a call lately.
	MeanLatencySeconds float64 `json:"mean_latency_seconds"`
	P99LatencySeconds  float64 `json:"p99_latency_seconds"`

	mean, p99 time.Duration
}

func newActorUsage(s *messages.ActorStats) *ActorUsage {
	if s == nil {
		return nil
	}
	mean, p99 := s.MeanLatency.AsDuration(), s.P99Latency.AsDuration()
	return &ActorUsage{
		Active: s.Active, Mailbox: s.Mailbox, Activations: s.Activations, Calls: s.Calls, Failures: s.Failures,
		ActivationsPerSecond: s.ActivationsPerSecond, CallsPerSecond: s.CallsPerSecond,
		MeanLatencySeconds: mean.Seconds(), P99LatencySeconds: p99.Seconds(), mean: mean, p99: p99,
	}
}

func (s *ActorUsage) actors() string {
	return fmt.Sprintf("%d active, %d started, %d in their mailboxes", s.Active, s.Activations, s.Mailbox)
}

func (s *ActorUsage) calls() string {
	text := fmt.Sprintf("%.1f a second, %d in all, %d failed", s.CallsPerSecond, s.Calls, s.Failures)
	if s.p99 > 0 {
		text += fmt.Sprintf("; %v on average, 99%% within %v", s.mean.Round(time.Microsecond), s.p99)
	}
	return text
}
