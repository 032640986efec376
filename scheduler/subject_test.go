package scheduler_test

import (
	"slices"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/scheduler"
)

// subject is a service with its reconciler.
type subject struct {
	c          *cluster
	id         uint64
	spec       *messages.ServiceSpec
	items      []string
	history    scheduler.History
	reconciler *scheduler.Reconciler
	// wake is when the last pass asked for another.
	wake time.Time
}

func (c *cluster) declare(spec *messages.ServiceSpec, items ...string) *subject {
	c.t.Helper()
	s := &subject{c: c, spec: spec, items: items, history: scheduler.History{PerSlot: 5, PerService: 1000}}
	s.change()
	s.forget()
	c.services = append(c.services, s)
	return s
}

func (s *subject) change(options ...option) {
	s.c.t.Helper()
	for _, set := range options {
		set(s.spec)
	}
	s.id = s.c.apply(&messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Spec: s.spec, Items: s.items}}})
}

func (s *subject) action(verb messages.Verb) *plumbing.Operation {
	request := &messages.ActRequest{Actions: []*messages.Action{{Name: s.spec.Name, Verb: verb}}}
	return &plumbing.Operation{Kind: &plumbing.Operation_Act{Act: request}}
}

func (s *subject) act(verb messages.Verb) {
	s.c.t.Helper()
	s.c.do(s.action(verb))
}

// forget replaces the reconciler, as a crash or an election does.
func (s *subject) forget() { s.reconciler = scheduler.NewReconciler(s.id, s.history) }

func (s *subject) keep(history scheduler.History) {
	s.history = history
	s.forget()
}

// hear tells the reconciler no more of a commit than Touch asks for.
func (s *subject) hear(effects *plumbing.Effects) {
	for _, task := range effects.Put.Tasks {
		if task.Service == s.id && (task.Ended() || task.Desired == hold || task.Handover != nil) {
			s.reconciler.Touch([]uint64{task.Slot})
		}
	}
	for _, node := range effects.Put.Providers {
		for task := range s.c.TasksOn(node.Id) {
			if task.Service == s.id {
				s.reconciler.Touch([]uint64{task.Slot})
			}
		}
	}
	if s.spec.IsGlobal() {
		for _, node := range slices.Concat(effects.Put.Providers, effects.Deleted.Providers) {
			s.reconciler.Touch([]uint64{node.Id})
		}
	}
}

func (s *subject) decide() (changes *plumbing.Reconcile) {
	changes, s.wake = s.reconciler.Pass(s.c.Snapshot, s.c.now)
	return changes
}

func reconcile(changes *plumbing.Reconcile) *plumbing.Operation {
	return &plumbing.Operation{Kind: &plumbing.Operation_Reconcile{Reconcile: changes}}
}

// pass makes one pass and stores it.
func (s *subject) pass() *plumbing.Reconcile {
	s.c.t.Helper()
	changes := s.decide()
	if changes != nil {
		s.c.do(reconcile(changes))
	}
	return changes
}

func (s *subject) settle() {
	s.c.t.Helper()
	for range 100 {
		if s.pass() == nil {
			return
		}
	}
	s.c.t.Fatalf("the reconciler of %s does not come to rest", s.spec.Name)
}

// create makes tasks behind the reconciler's back.
func (s *subject) create(slots ...uint64) {
	s.c.t.Helper()
	s.c.do(reconcile(&plumbing.Reconcile{Service: s.id, Generation: s.standing().Generation, Create: slots}))
}

func (s *subject) standing() *registry.ServiceView { return s.c.ServiceView(s.id) }

func (s *subject) rules() *registry.ServiceRules { return s.c.Rules(s.id) }

func (s *subject) last(slot uint64) *messages.Task { return s.c.LastTask(s.id, slot) }

func (s *subject) records() []*messages.Task { return slices.Collect(s.c.Tasks(s.id, 0)) }

func (s *subject) tasks(match func(*messages.Task) bool) []*messages.Task {
	return slices.DeleteFunc(s.records(), func(task *messages.Task) bool { return !match(task) })
}

// slots returns the slots whose tasks have not ended, and are desired so.
func (s *subject) slots(desired messages.DesiredState) []uint64 {
	var slots []uint64
	for _, task := range s.tasks(func(task *messages.Task) bool { return !task.Ended() && task.Desired == desired }) {
		slots = append(slots, task.Slot)
	}
	return slots
}

func (s *subject) candidates() []*plumbing.Candidate {
	var candidates []*plumbing.Candidate
	for _, task := range s.tasks((*messages.Task).Placeable) {
		candidates = append(candidates, &plumbing.Candidate{Task: task})
	}
	return candidates
}

func (s *subject) plan(planner *scheduler.Planner) *plumbing.Plan {
	return planner.Plan(s.c.Snapshot, s.rules(), s.candidates(), nil)
}

// onto returns a plan that puts the task of slot i on the ith node.
func (s *subject) onto(nodes ...uint64) *plumbing.Plan {
	plan := &plumbing.Plan{Service: s.id}
	for slot, node := range nodes {
		plan.Placements = append(plan.Placements, &plumbing.TaskPlacement{Slot: uint64(slot), Task: s.last(uint64(slot)).Id, Node: node})
	}
	return plan
}

// launch places and runs the waiting tasks that fit, and are still wanted.
func (s *subject) launch() {
	s.c.t.Helper()
	if plan := s.plan(scheduler.NewPlanner(0)); plan != nil {
		s.c.try(&plumbing.Operation{Kind: &plumbing.Operation_Place{Place: plan}})
		for _, berth := range plan.Placements {
			if task := s.last(berth.Slot); s.c.LiveVictim(task) == nil {
				s.c.report(running, nil, task)
			}
		}
	}
	for _, task := range s.tasks(func(task *messages.Task) bool { return task.Handover != nil && task.Staying() && task.Desired == run }) {
		s.c.report(running, nil, task)
	}
}

// start reconciles and launches.
func (s *subject) start() *subject {
	s.c.t.Helper()
	s.settle()
	s.launch()
	return s
}

func (s *subject) end(state messages.TaskState, slots ...uint64) {
	s.c.t.Helper()
	for _, slot := range slots {
		if task := s.last(slot); task == nil || !task.Live() {
			s.c.t.Fatalf("slot %d of %s has no live task to end: %v", slot, s.spec.Name, task)
		}
		s.c.report(state, nil, s.last(slot))
	}
}

// roomy returns a cluster of one node on which everything fits.
func roomy(t tester) *cluster {
	c := newCluster(t)
	c.node("large", 1e9, 1<<40)
	return c
}
