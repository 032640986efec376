package rig

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
)

// CPU is one CPU, which is what each task of Job needs.
const CPU = 1000

// Snapshot returns the latest committed snapshot.
func (r *Rig) Snapshot() *registry.Snapshot { return r.Registry.Snapshot() }

// Begin sends an operation to the registrar, and does not wait for it.
func (r *Rig) Begin(op *plumbing.Operation) {
	r.inside(func(c *kit.Context) { c.Send(r.Registry.PID, op) })
}

// Submit stores an operation, and fails the test if it is refused.
func (r *Rig) Submit(op *plumbing.Operation) *plumbing.Outcome {
	r.T.Helper()
	var outcome *plumbing.Outcome
	r.inside(func(c *kit.Context) { r.Registry.Submit(c, op, func(got *plumbing.Outcome) { outcome = got }) })
	r.Settle()
	if outcome == nil || outcome.Failure != nil || len(outcome.Refusals) > 0 {
		r.T.Fatalf("%v was not stored: %v", op, outcome)
	}
	return outcome
}

// RegisterNodeOp is the operation by which a node joins, returns or changes its size.
func RegisterNodeOp(name string, cpus int64) *plumbing.Operation {
	node := &plumbing.Node{Key: name, Resources: &messages.Resources{CpuMillis: cpus * CPU}}
	return &plumbing.Operation{Kind: &plumbing.Operation_RegisterNode{
		RegisterNode: &plumbing.Provider{Name: name, Kind: &plumbing.Provider_Node{Node: node}},
	}}
}

// Node registers a node, and returns its ID.
func (r *Rig) Node(name string, cpus int64) uint64 {
	r.T.Helper()
	return r.Submit(RegisterNodeOp(name, cpus)).Provider
}

// CountPool returns a pool of n values.
func CountPool(n uint32) *messages.Pool { return &messages.Pool{Kind: &messages.Pool_Count{Count: n}} }

// Pool declares a pool.
func (r *Rig) Pool(name string, pool *messages.Pool) {
	r.T.Helper()
	r.apply(&messages.ApplyRequest{Pools: []*messages.PoolDeclaration{{Name: name, Pool: pool}}})
}

// Option changes a spec.
type Option func(*messages.ServiceSpec)

// Mode makes a spec something other than a replicated job. Global modes drop its count.
func Mode(mode messages.Mode) Option {
	return func(s *messages.ServiceSpec) {
		s.Mode = mode
		if s.IsGlobal() {
			s.Count = nil
		}
	}
}

// CPUs sets what each task needs.
func CPUs(n int64) Option {
	return func(s *messages.ServiceSpec) { s.Template.Resources.CpuMillis = n * CPU }
}

// Command sets what each task runs.
func Command(text string) Option { return func(s *messages.ServiceSpec) { s.Template.Shell = text } }

// Priority sets the priority.
func Priority(n uint32) Option { return func(s *messages.ServiceSpec) { s.Priority = n } }

// Concurrency sets the concurrency.
func Concurrency(n uint32) Option { return func(s *messages.ServiceSpec) { s.Concurrency = n } }

// After names the dependencies.
func After(names ...string) Option { return func(s *messages.ServiceSpec) { s.After = names } }

// Claims names the pools that each task claims.
func Claims(pools ...string) Option {
	return func(s *messages.ServiceSpec) { s.Template.Claims = pools }
}

// Job declares a job, or changes the one of that name, and returns its ID.
func (r *Rig) Job(name string, count uint32, options ...Option) uint64 {
	r.T.Helper()
	spec := &messages.ServiceSpec{
		Name: name, Mode: messages.Mode_MODE_JOB, Count: proto.Uint32(count),
		Template: &messages.TaskTemplate{Shell: "work", Resources: &messages.Resources{CpuMillis: CPU}},
	}
	for _, set := range options {
		set(spec)
	}
	return r.apply(&messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Spec: spec}}})
}

// Service is Job for a replicated service.
func (r *Rig) Service(name string, count uint32, options ...Option) uint64 {
	r.T.Helper()
	return r.Job(name, count, append([]Option{Mode(messages.Mode_MODE_REPLICATED)}, options...)...)
}

func (r *Rig) apply(request *messages.ApplyRequest) uint64 {
	r.T.Helper()
	if err := validate.ApplyRequest(request); err != nil {
		r.T.Fatal(err)
	}
	return r.Submit(&plumbing.Operation{Kind: &plumbing.Operation_Apply{Apply: request}}).Changes[0].Id
}

// Act acts on a service.
func (r *Rig) Act(service uint64, verb messages.Verb) {
	r.T.Helper()
	action := &messages.Action{Name: r.Snapshot().Service(service).Name, Verb: verb}
	request := &messages.ActRequest{Actions: []*messages.Action{action}}
	r.Submit(&plumbing.Operation{Kind: &plumbing.Operation_Act{Act: request}})
}

// Pass stores a pass in the name of the service's reconciler.
func (r *Rig) Pass(pass *plumbing.Reconcile) {
	r.T.Helper()
	pass.Generation = r.Snapshot().Service(pass.Service).Generation
	r.Submit(&plumbing.Operation{Kind: &plumbing.Operation_Reconcile{Reconcile: pass}})
}

// Create gives a slot a task, as a reconciler would.
func (r *Rig) Create(service, slot uint64) *messages.Task {
	r.T.Helper()
	r.Pass(&plumbing.Reconcile{Service: service, Create: []uint64{slot}})
	return r.Last(service, slot)
}

// Withdraw stops a task, as a reconciler would. That deletes one that has not been placed.
func (r *Rig) Withdraw(task *messages.Task) {
	r.T.Helper()
	r.Pass(&plumbing.Reconcile{Service: task.Service, Stop: []*messages.TaskStop{{Task: task.Ref()}}})
}

// Plan returns a plan of one placement.
func Plan(task *messages.Task, node uint64, grants ...*messages.Grant) *plumbing.Plan {
	placement := &plumbing.TaskPlacement{Slot: task.Slot, Task: task.Id, Node: node, Grants: grants}
	return &plumbing.Plan{Service: task.Service, Placements: []*plumbing.TaskPlacement{placement}}
}

// Place puts a task on a node, as the arbiter would, and returns it as it is then.
func (r *Rig) Place(task *messages.Task, node uint64, grants ...*messages.Grant) *messages.Task {
	r.T.Helper()
	r.Submit(&plumbing.Operation{Kind: &plumbing.Operation_Place{Place: Plan(task, node, grants...)}})
	return r.Snapshot().Task(task.Service, task.Slot, task.Id)
}

// ReportOp is the operation by which a placed task's node reports its state.
func ReportOp(task *messages.Task, state messages.TaskState) *plumbing.Operation {
	report := &plumbing.Report{Node: task.Node, Statuses: []*messages.TaskStatus{{Task: task.Ref(), State: state}}}
	return &plumbing.Operation{Kind: &plumbing.Operation_Report{Report: report}}
}

// Report stores the state of a placed task.
func (r *Rig) Report(task *messages.Task, state messages.TaskState) {
	r.T.Helper()
	r.Submit(ReportOp(task, state))
}

// Succeed reports that a placed task has succeeded.
func (r *Rig) Succeed(task *messages.Task) {
	r.T.Helper()
	r.Report(task, messages.TaskState_TASK_STATE_SUCCEEDED)
}

// Last returns a slot's newest task.
func (r *Rig) Last(service, slot uint64) *messages.Task { return r.Snapshot().LastTask(service, slot) }

// Live returns a service's tasks that are on nodes.
func (r *Rig) Live(service uint64) []*messages.Task {
	tasks := slices.Collect(r.Snapshot().Tasks(service, 0))
	return slices.DeleteFunc(tasks, func(task *messages.Task) bool { return !task.Live() })
}
