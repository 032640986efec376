package fit

import "testing"

func TestProjectingAFewServicesDoesNotAllocate(t *testing.T) {
	allocations := testing.AllocsPerRun(10, func() {
		var node ProjectedNode
		for service := range uint64(8) {
			node.AddTasks(1+service%4, Need{Amount: Amount{CPU: 100}}, 1, nil)
		}
	})
	if allocations != 0 {
		t.Errorf("%v allocations for four services, want none", allocations)
	}
}

func TestCopiesOfAProjectedNodeDoNotShareTheirServices(t *testing.T) {
	for services := range uint64(9) {
		var original ProjectedNode
		for id := range services {
			original.AddTasks(1+id, Need{}, 1, nil)
		}
		a, b := original, original
		a.AddTasks(100, Need{}, 1, nil)
		b.AddTasks(200, Need{}, 1, nil)
		for id := range uint64(201) {
			inAll := id >= 1 && id <= services
			got := [3]bool{original.added.has(id), a.added.has(id), b.added.has(id)}
			if want := [3]bool{inAll, inAll || id == 100, inAll || id == 200}; got != want {
				t.Errorf("after %d services, the original and its copies have %d: %v, want %v", services, id, got, want)
			}
		}
	}
}
