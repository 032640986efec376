package scheduler_test

import (
	"fmt"
	"testing"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/scheduler/place"
)

// BenchmarkPass measures a pass that replaces 16 failed tasks. It is never stored, so each is the same.
func BenchmarkPass(b *testing.B) {
	for _, replicas := range []uint32{100, 100_000} {
		b.Run(fmt.Sprint("tasks=", replicas), func(b *testing.B) {
			web := largeCluster(b).service("web", replicas)
			for web.pass() != nil {
				web.launch()
			}
			slots := span(40, 55)
			web.end(failed, slots...)
			b.ReportAllocs()
			for b.Loop() {
				web.reconciler.MarkDirty(slots...)
				equal(b, "created", len(web.decide().GetCreate()), len(slots))
			}
		})
	}
}

func BenchmarkPlan100TasksOn1000Nodes(b *testing.B) {
	for name, mode := range map[string]messages.Mode{
		"spread": messages.Mode_MODE_REPLICATED, "pack": messages.Mode_MODE_JOB,
	} {
		b.Run(name, func(b *testing.B) {
			c := newCluster(b)
			c.nodes(1000, 8000, 1<<30)
			c.service("resident", 700, needs(1500, 100*mib)).start()
			s := waiting(c.declare(specOf("subject", mode, nil, []option{count(100), needs(1000, 64*mib)})))
			planner, rules, candidates := place.NewPlanner(1), s.rules(), s.candidates()
			b.ReportAllocs()
			for b.Loop() {
				plan := planner.Plan(rules, candidates, nil)
				equal(b, "placed", len(plan.Placements), 100)
				planner.Drop(plan)
			}
		})
	}
}
