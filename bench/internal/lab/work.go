package lab

import "context"

// Work is a service or a job, in terms that Troupe and its peer share. A service's tasks are
// restarted without delay.
type Work struct {
	Name  string
	Argv  []string
	Count int
	Job   bool
}

// Each task of a Work reserves this much, and an agent offers enough for thousands.
const (
	TaskCPUMillis = 100
	TaskMemoryMiB = 128
	AgentCPUs     = 1000
	AgentMiB      = 1_000_000
)

// Submit returns once a cluster has acknowledged some work.
type Submit func(context.Context, Work) error
