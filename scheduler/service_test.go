package scheduler_test

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler/place"
	"github.com/troupe/troupe/scheduler/reconcile"
)

// testService is a service with its reconciler.
type testService struct {
	c          *cluster
	id         uint64
	spec       *messages.ServiceSpec
	items      []string
	history    reconcile.History
	reconciler *reconcile.Reconciler
	// wake is when the last pass asked for another.
	wake time.Time
}

func (c *cluster) declare(spec *messages.ServiceSpec, items ...string) *testService {
	c.t.Helper()
	s := &testService{c: c, spec: spec, items: items, history: reconcile.History{PerSlot: 5, PerService: 1000}}
	s.change()
	s.restartReconciler()
	c.services = append(c.services, s)
	return s
}

func (s *testService) change(options ...option) {
	s.c.t.Helper()
	for _, set := range options {
		set(s.spec)
	}
	s.id = s.c.apply(&messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Spec: s.spec, Items: s.items}}})
}

func (s *testService) action(verb messages.Verb) *plumbing.Operation {
	request := &messages.ActRequest{Actions: []*messages.Action{{Name: s.spec.Name, Verb: verb}}}
	return &plumbing.Operation{Kind: &plumbing.Operation_Act{Act: request}}
}

func (s *testService) act(verb messages.Verb) {
	s.c.t.Helper()
	s.c.do(s.action(verb))
}

// restartReconciler replaces the reconciler, as a crash or an election does.
func (s *testService) restartReconciler() { s.reconciler = reconcile.New(s.id, s.history) }

func (s *testService) keep(history reconcile.History) {
	s.history = history
	s.restartReconciler()
}

// observe tells the reconciler no more of a commit than MarkDirty asks for.
func (s *testService) observe(effects *plumbing.Effects) {
	for _, task := range effects.Put.Tasks {
		if task.Service == s.id && (task.Ended() || task.Desired == hold || task.Handover != nil) {
			s.reconciler.MarkDirty(task.Slot)
		}
	}
	for _, node := range effects.Put.Providers {
		for task := range s.c.TasksOn(node.Id) {
			if task.Service == s.id {
				s.reconciler.MarkDirty(task.Slot)
			}
		}
	}
	if s.spec.IsGlobal() {
		for _, node := range slices.Concat(effects.Put.Providers, effects.Deleted.Providers) {
			s.reconciler.MarkDirty(node.Id)
		}
	}
}

func (s *testService) decide() (changes *plumbing.Reconcile) {
	changes, s.wake = s.reconciler.Pass(s.c.Snapshot, s.c.now)
	return changes
}

func reconcileOp(changes *plumbing.Reconcile) *plumbing.Operation {
	return &plumbing.Operation{Kind: &plumbing.Operation_Reconcile{Reconcile: changes}}
}

// pass makes one pass and stores it.
func (s *testService) pass() *plumbing.Reconcile {
	s.c.t.Helper()
	changes := s.decide()
	if changes != nil {
		s.c.do(reconcileOp(changes))
	}
	return changes
}

func (s *testService) settle() {
	s.c.t.Helper()
	for range 100 {
		if s.pass() == nil {
			return
		}
	}
	s.c.t.Fatalf("the reconciler of %s does not come to rest", s.spec.Name)
}

// create makes tasks behind the reconciler's back.
func (s *testService) create(slots ...uint64) {
	s.c.t.Helper()
	s.c.do(reconcileOp(&plumbing.Reconcile{Service: s.id, Generation: s.view().Generation, Create: slots}))
}

func (s *testService) view() *registry.ServiceView { return s.c.ServiceView(s.id) }

func (s *testService) rules() *registry.ServiceRules { return s.c.PlacementRules(s.id) }

func (s *testService) last(slot uint64) *messages.Task { return s.c.LastTask(s.id, slot) }

func (s *testService) records() []*messages.Task { return slices.Collect(s.c.Tasks(s.id, 0)) }

func (s *testService) tasks(match func(*messages.Task) bool) []*messages.Task {
	return slices.DeleteFunc(s.records(), func(task *messages.Task) bool { return !match(task) })
}

// slots returns the slots whose tasks have not ended, and are desired so.
func (s *testService) slots(desired messages.DesiredState) []uint64 {
	var slots []uint64
	for _, task := range s.tasks(func(task *messages.Task) bool { return !task.Ended() && task.Desired == desired }) {
		slots = append(slots, task.Slot)
	}
	return slots
}

func (s *testService) candidates() []*plumbing.Candidate {
	var candidates []*plumbing.Candidate
	for _, task := range s.tasks((*messages.Task).Placeable) {
		candidates = append(candidates, &plumbing.Candidate{Task: task})
	}
	return candidates
}

func (s *testService) plan(planner *place.Planner) *plumbing.Plan {
	return planner.Plan(s.rules(), s.candidates(), nil)
}

// onto returns a plan that puts the task of slot i on the ith node.
func (s *testService) onto(nodes ...uint64) *plumbing.Plan {
	plan := &plumbing.Plan{Service: s.id}
	for slot, node := range nodes {
		plan.Placements = append(plan.Placements, &plumbing.TaskPlacement{
			Slot: uint64(slot), Task: s.last(uint64(slot)).Id, Node: node,
		})
	}
	return plan
}

// launch places and runs the waiting tasks that fit, and are still wanted.
func (s *testService) launch() {
	s.c.t.Helper()
	if plan := s.plan(place.NewPlanner(0)); plan != nil {
		s.c.try(&plumbing.Operation{Kind: &plumbing.Operation_Place{Place: plan}})
		for _, placement := range plan.Placements {
			if task := s.last(placement.Slot); s.c.LiveVictim(task) == nil {
				s.c.report(running, nil, task)
			}
		}
	}
	for _, task := range s.tasks(func(task *messages.Task) bool {
		return task.Handover != nil && task.LiveAndWanted() && task.Desired == run
	}) {
		s.c.report(running, nil, task)
	}
}

// start reconciles and launches.
func (s *testService) start() *testService {
	s.c.t.Helper()
	s.settle()
	s.launch()
	return s
}

func (s *testService) end(state messages.TaskState, slots ...uint64) {
	s.c.t.Helper()
	for _, slot := range slots {
		if task := s.last(slot); task == nil || !task.Live() {
			s.c.t.Fatalf("slot %d of %s has no live task to end: %v", slot, s.spec.Name, task)
		}
		s.c.report(state, nil, s.last(slot))
	}
}

// largeCluster returns a cluster of one node on which everything fits.
func largeCluster(t tester) *cluster {
	c := newCluster(t)
	c.node("large", 1e9, 1<<40)
	return c
}
