package scheduler_test

import (
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/evict"
)

const (
	running   = messages.TaskState_TASK_STATE_RUNNING
	succeeded = messages.TaskState_TASK_STATE_SUCCEEDED
	failed    = messages.TaskState_TASK_STATE_FAILED
	stopped   = messages.TaskState_TASK_STATE_STOPPED

	hold = messages.DesiredState_DESIRED_STATE_HOLD
	run  = messages.DesiredState_DESIRED_STATE_RUN
	stop = messages.DesiredState_DESIRED_STATE_STOP

	undecided    = messages.ServiceState_SERVICE_STATE_UNSPECIFIED
	jobSucceeded = messages.ServiceState_SERVICE_STATE_SUCCEEDED
	jobFailed    = messages.ServiceState_SERVICE_STATE_FAILED

	stale  = messages.FailureCode_FAILURE_CODE_STALE
	noRoom = messages.FailureCode_FAILURE_CODE_NO_ROOM

	mib = 1 << 20
)

// tester is what tests, benchmarks and properties have in common.
type tester interface {
	Helper()
	Fatalf(format string, args ...any)
}

// cluster is a real registry in which every operation is a commit.
type cluster struct {
	*registry.Snapshot
	t        tester
	writer   *registry.Writer
	now      time.Time
	services []*testService
}

func newCluster(t tester) *cluster {
	c := &cluster{t: t, writer: registry.NewWriter(), now: time.Unix(1e9, 0)}
	_, c.Snapshot = c.writer.EndBatch(1)
	return c
}

func (c *cluster) try(op *plumbing.Operation) *plumbing.Outcome {
	outcome := c.writer.Apply(op, c.now)
	if c.writer.Size() > 0 {
		var effects *plumbing.Effects
		effects, c.Snapshot = c.writer.EndBatch(c.Version() + 1)
		for _, s := range c.services {
			s.observe(effects)
		}
	}
	return outcome
}

func (c *cluster) do(op *plumbing.Operation) *plumbing.Outcome {
	c.t.Helper()
	outcome := c.try(op)
	if outcome.Failure != nil || len(outcome.Refusals) > 0 {
		c.t.Fatalf("%v was refused: %v", op, outcome)
	}
	return outcome
}

func (c *cluster) node(name string, cpu, memory int64) uint64 {
	c.t.Helper()
	node := &plumbing.Node{Key: name, Resources: &messages.Resources{CpuMillis: cpu, MemoryBytes: memory}}
	provider := &plumbing.Provider{Name: name, Kind: &plumbing.Provider_Node{Node: node}}
	return c.do(&plumbing.Operation{Kind: &plumbing.Operation_RegisterNode{RegisterNode: provider}}).Provider
}

func (c *cluster) nodes(n int, cpu, memory int64) []uint64 {
	ids := make([]uint64, n)
	for i := range ids {
		ids[i] = c.node(fmt.Sprint("n", i+1), cpu, memory)
	}
	return ids
}

func (c *cluster) silence(node uint64) {
	c.t.Helper()
	c.do(&plumbing.Operation{Kind: &plumbing.Operation_MarkUnreachable{MarkUnreachable: node}})
}

// evict stores the evictions that are due, and returns when there will be more.
func (c *cluster) evict(node uint64, absence evict.Absence) time.Time {
	c.t.Helper()
	eviction, next := evict.FromNode(c.Snapshot, node, absence, c.now)
	if eviction != nil {
		c.do(&plumbing.Operation{Kind: &plumbing.Operation_Evict{Evict: eviction}})
	}
	return next
}

// lose marks a node unreachable, and declares its tasks lost.
func (c *cluster) lose(node uint64) {
	c.t.Helper()
	c.silence(node)
	c.evict(node, evict.Absence{GivenUp: true})
	equal(c.t, "tasks left on a lost node", c.NodeResources(node).Tasks, 0)
}

func (c *cluster) apply(request *messages.ApplyRequest) uint64 {
	c.t.Helper()
	if err := validate.ApplyRequest(request); err != nil {
		c.t.Fatalf("%v", err)
	}
	return c.do(&plumbing.Operation{Kind: &plumbing.Operation_Apply{Apply: request}}).Changes[0].Id
}

func (c *cluster) pool(name string, pool *messages.Pool) {
	c.t.Helper()
	c.apply(&messages.ApplyRequest{Pools: []*messages.PoolDeclaration{{Name: name, Pool: pool}}})
}

func (c *cluster) store(plan *plumbing.Plan) {
	c.t.Helper()
	c.do(&plumbing.Operation{Kind: &plumbing.Operation_Place{Place: plan}})
}

func (c *cluster) report(state messages.TaskState, exitCode *int32, tasks ...*messages.Task) {
	c.t.Helper()
	for _, task := range tasks {
		status := &messages.TaskStatus{Task: task.Ref(), State: state, StartedAt: c.now.UnixNano(), ExitCode: exitCode}
		c.do(&plumbing.Operation{Kind: &plumbing.Operation_Report{
			Report: &plumbing.Report{Node: task.Node, Statuses: []*messages.TaskStatus{status}},
		}})
	}
}

type option func(*messages.ServiceSpec)

func specOf(name string, mode messages.Mode, count *uint32, options []option) *messages.ServiceSpec {
	spec := &messages.ServiceSpec{
		Name: name, Mode: mode, Count: count,
		Restart: &messages.RestartPolicy{}, Template: &messages.TaskTemplate{Shell: "work"},
	}
	for _, set := range options {
		set(spec)
	}
	return spec
}

func (c *cluster) job(name string, completions uint32, options ...option) *testService {
	return c.declare(specOf(name, messages.Mode_MODE_JOB, &completions, options))
}

func (c *cluster) service(name string, replicas uint32, options ...option) *testService {
	return c.declare(specOf(name, messages.Mode_MODE_REPLICATED, &replicas, options))
}

func (c *cluster) globalJob(name string, options ...option) *testService {
	return c.declare(specOf(name, messages.Mode_MODE_GLOBAL_JOB, nil, options))
}

func (c *cluster) globalService(name string, options ...option) *testService {
	return c.declare(specOf(name, messages.Mode_MODE_GLOBAL, nil, options))
}

func count(n uint32) option       { return func(s *messages.ServiceSpec) { s.Count = proto.Uint32(n) } }
func concurrency(n uint32) option { return func(s *messages.ServiceSpec) { s.Concurrency = n } }
func maxFailures(n uint32) option { return func(s *messages.ServiceSpec) { s.MaxFailures = n } }
func command(text string) option  { return func(s *messages.ServiceSpec) { s.Template.Shell = text } }
func after(name string) option    { return func(s *messages.ServiceSpec) { s.After = []string{name} } }

func priority(n uint32) option           { return func(s *messages.ServiceSpec) { s.Priority = n } }
func preempting(s *messages.ServiceSpec) { s.Preempt = true }

func claims(pools ...string) option {
	return func(s *messages.ServiceSpec) { s.Template.Claims = pools }
}

func attempts(n uint32) option {
	return func(s *messages.ServiceSpec) { s.Restart.MaxAttempts = proto.Uint32(n) }
}

func delay(d time.Duration) option {
	return func(s *messages.ServiceSpec) { s.Restart.Delay = durationpb.New(d) }
}

func condition(c messages.RestartCondition) option {
	return func(s *messages.ServiceSpec) { s.Restart.Condition = c }
}

func needs(cpu, memory int64) option {
	return func(s *messages.ServiceSpec) {
		s.Template.Resources = &messages.Resources{CpuMillis: cpu, MemoryBytes: memory}
	}
}

// span returns the numbers from first to last.
func span(first, last uint64) []uint64 {
	var slots []uint64
	for slot := first; slot <= last; slot++ {
		slots = append(slots, slot)
	}
	return slots
}

func equal[T comparable](t tester, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func equalSlice[T comparable](t tester, what string, got []T, want ...T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
