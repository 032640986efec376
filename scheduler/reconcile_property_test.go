package scheduler_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/evict"
	"github.com/troupe/troupe/scheduler/reconcile"
)

// A reconciler's memory only saves work: one that is replaced before every pass does the same.
func TestIncrementalReconcilerAgreesWithAFreshOne(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		spec := drawSpec(t)
		history := reconcile.History{
			PerSlot: rapid.IntRange(1, 3).Draw(t, "per slot"), PerService: rapid.IntRange(0, 8).Draw(t, "per service"),
		}
		twin := func() *testService {
			c := newCluster(t)
			c.nodes(2, 2000, 1<<30)
			s := c.declare(proto.CloneOf(spec))
			s.keep(history)
			return s
		}
		incremental, fresh := twin(), twin()

		for range 60 {
			for range rapid.IntRange(1, 3).Draw(t, "events") {
				event := drawEvent(t, spec)
				event(incremental)
				event(fresh)
			}
			for range 2 {
				incremental.settle()
				for fresh.restartReconciler(); fresh.pass() != nil; {
					fresh.restartReconciler()
				}
				// A new reconciler times a probation from the start again, so here neither does.
				for _, s := range []*testService{incremental, fresh} {
					s.c.do(reconcileOp(&plumbing.Reconcile{
						Service: s.id, Generation: s.view().Generation, EndProbation: true,
					}))
				}
			}
			got, want := incremental.records(), fresh.records()
			if !slices.EqualFunc(got, want, sameTask) {
				t.Fatalf("the incremental reconciler left\n%v\nand the fresh one\n%v", got, want)
			}
			equal(t, "rollout", incremental.view().Rollout.GetState(), fresh.view().Rollout.GetState())
			equal(t, "outcome", incremental.view().Outcome, fresh.view().Outcome)
			if !fresh.wake.IsZero() && (incremental.wake.IsZero() || incremental.wake.After(fresh.wake)) {
				t.Fatalf("the incremental reconciler wakes at %v, and a task is due at %v",
					incremental.wake, fresh.wake)
			}
		}
	})
}

func sameTask(a, b *messages.Task) bool { return proto.Equal(a, b) }

func drawSpec(t *rapid.T) *messages.ServiceSpec {
	mode := messages.Mode(rapid.Int32Range(1, 4).Draw(t, "mode"))
	spec := specOf("subject", mode, nil, []option{
		needs(1000, mib), attempts(rapid.Uint32Range(0, 3).Draw(t, "attempts")),
	})
	if !spec.IsGlobal() {
		spec.Count = proto.Uint32(rapid.Uint32Range(0, 12).Draw(t, "count"))
	}
	if spec.IsJob() {
		spec.Concurrency = rapid.Uint32Range(0, 6).Draw(t, "concurrency")
		spec.MaxFailures = rapid.Uint32Range(0, 3).Draw(t, "max failures")
	} else {
		spec.Update = &messages.UpdatePolicy{
			Order:       messages.UpdateOrder(rapid.Int32Range(0, 2).Draw(t, "order")),
			OnFailure:   messages.UpdateFailure(rapid.Int32Range(0, 3).Draw(t, "on failure")),
			Parallelism: proto.Uint32(rapid.Uint32Range(0, 2).Draw(t, "parallelism")),
		}
	}
	return spec
}

func drawEvent(t *rapid.T, spec *messages.ServiceSpec) func(*testService) {
	n := rapid.Uint32Range(0, 11).Draw(t, "n")
	end := func(state messages.TaskState) func(*testService) {
		return func(s *testService) {
			if live := s.tasks((*messages.Task).Live); len(live) > 0 {
				s.c.report(state, nil, live[int(n)%len(live)])
			}
		}
	}
	verbs := []messages.Verb{
		messages.Verb_VERB_STOP, messages.Verb_VERB_START, messages.Verb_VERB_START,
		messages.Verb_VERB_RESTART, messages.Verb_VERB_RERUN, messages.Verb_VERB_RERUN_FAILED,
		messages.Verb_VERB_ROLLBACK,
	}
	events := map[string]func(*testService){
		"launch":  (*testService).launch,
		"succeed": end(succeeded),
		"fail":    end(failed),
		"obey": func(s *testService) {
			s.c.report(stopped, nil, s.tasks(func(task *messages.Task) bool {
				return task.Live() && task.Desired == stop
			})...)
		},
		"drain": func(s *testService) {
			verb := []messages.NodeVerb{messages.NodeVerb_NODE_VERB_DRAIN, messages.NodeVerb_NODE_VERB_RESUME}[n/2%2]
			s.c.try(&plumbing.Operation{Kind: &plumbing.Operation_ChangeNode{
				ChangeNode: &messages.ChangeNodeRequest{Name: fmt.Sprint("n", n%2+1), Verb: verb},
			}})
			s.c.evict(uint64(n%2+1), evict.Absence{})
		},
		"wait": func(s *testService) {
			s.c.now = s.c.now.Add(time.Duration(n) * time.Duration(n) * 10 * time.Millisecond)
		},
		"join":   func(s *testService) { s.c.node(fmt.Sprint("n", n%3+1), 2000, 1<<30) },
		"lose":   func(s *testService) { s.c.lose(uint64(n%2 + 1)) },
		"act":    func(s *testService) { s.c.try(s.action(verbs[int(n)%len(verbs)])) },
		"resize": func(s *testService) { s.change(needs(1000, int64(n)*mib)) },
		"revise": func(s *testService) { s.change(command(fmt.Sprint("work ", n))) },
		"scale":  func(s *testService) { s.change(count(n)) },
		"limit":  func(s *testService) { s.change(concurrency(n / 2)) },
	}
	// A user's change makes the reconciler start again, so the tasks' own events are the more frequent.
	names := slices.Repeat([]string{"launch", "fail", "succeed", "launch", "wait", "obey"}, 3)
	names = append(names, "join", "lose", "act", "resize", "revise", "drain")
	if !spec.IsGlobal() {
		names = append(names, "scale")
	}
	if spec.IsJob() {
		names = append(names, "limit")
	}
	return events[rapid.SampledFrom(names).Draw(t, "event")]
}
