package registry

import (
	"slices"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// BenchmarkAJobOn1000Nodes creates, places, finishes and prunes 100,000 tasks, and commits after each step of 500.
func BenchmarkAJobOn1000Nodes(b *testing.B) {
	const nodes, tasks, step = 1000, 100_000, 500
	for b.Loop() {
		w := NewWriter()
		var snapshot *Snapshot
		commit := func(ops ...*plumbing.Operation) {
			for _, op := range ops {
				if outcome := w.Apply(op, time.Unix(1, 0)); outcome.Failure != nil || len(outcome.Refusals) > 0 {
					b.Fatal(outcome)
				}
			}
			_, snapshot = w.EndBatch(1)
		}
		for node := range nodes {
			commit(operation(b, `register_node {name: "n%d" node {key: "%[1]d" resources {cpu_millis: 1000}}}`, node))
		}
		commit(operation(b, `apply {%s}`,
			declaration("j", `mode: MODE_JOB count: 100000`, `resources {cpu_millis: 1}`)))

		for first := uint64(0); first < tasks; first += step {
			pass := &plumbing.Reconcile{Service: 1, Generation: 1}
			plan := &plumbing.Plan{Service: 1}
			for slot := first; slot < first+step; slot++ {
				pass.Create = append(pass.Create, slot)
				placement := &plumbing.TaskPlacement{Slot: slot, Task: slot + 1, Node: 1 + slot*7%nodes}
				plan.Placements = append(plan.Placements, placement)
			}
			commit(&plumbing.Operation{Kind: &plumbing.Operation_Reconcile{Reconcile: pass}})
			commit(&plumbing.Operation{Kind: &plumbing.Operation_Place{Place: plan}})
		}
		for chunk := range slices.Chunk(slices.Collect(snapshot.Tasks(1, 0)), step) {
			var reports []*plumbing.Operation
			pass := &plumbing.Reconcile{Service: 1, Generation: 1}
			for _, task := range chunk {
				status := &messages.TaskStatus{Task: task.Ref(), State: taskSucceeded}
				report := &plumbing.Report{Node: task.Node, Statuses: []*messages.TaskStatus{status}}
				reports = append(reports, &plumbing.Operation{Kind: &plumbing.Operation_Report{Report: report}})
				pass.Prune = append(pass.Prune, task.Ref())
			}
			commit(reports...)
			commit(&plumbing.Operation{Kind: &plumbing.Operation_Reconcile{Reconcile: pass}})
		}
		equal(b, "slots that succeeded", snapshot.ServiceView(1).Succeeded, tasks)
	}
}
