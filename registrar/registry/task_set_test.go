package registry

import (
	"maps"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

func idsOf(r taskSet) (ids []uint64) {
	for _, task := range r.list() {
		ids = append(ids, task.c)
	}
	return ids
}

// Each change starts from the latest set or, as a preview's does, from any before it.
func TestEveryTaskSetStaysAsItWas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		sets, models := []taskSet{{}}, []map[uint64]bool{{}}
		for range rapid.IntRange(1, 300).Draw(t, "changes") {
			from := len(sets) - 1
			if rapid.IntRange(0, 9).Draw(t, "fork") == 9 {
				from = rapid.IntRange(0, from).Draw(t, "from")
			}
			id, model := rapid.Uint64Range(1, 24).Draw(t, "task"), maps.Clone(models[from])
			change := sets[from].with
			model[id] = !model[id]
			if !model[id] {
				change = sets[from].without
				delete(model, id)
			}
			sets, models = append(sets, change(key{a: 1, c: id})), append(models, model)
		}
		for i, r := range sets {
			want := slices.Sorted(maps.Keys(models[i]))
			if got := idsOf(r); !slices.Equal(got, want) {
				t.Fatalf("set %d has %v, want %v", i, got, want)
			}
			equal(t, "it is the zero value", r == taskSet{}, len(want) == 0)
			equal(t, "its log is in proportion", r.log == nil || len(r.log.entries) <= 8*len(want), true)
		}
	})
}

func TestTaskSetsGrowFromOneAtTheSameTime(t *testing.T) {
	base := taskSet{}.with(key{c: 1})
	var writers sync.WaitGroup
	for id := uint64(2); id < 10; id++ {
		writers.Go(func() {
			if got := idsOf(base.with(key{c: id})); !slices.Equal(got, []uint64{1, id}) {
				t.Errorf("adding %d gave %v", id, got)
			}
		})
	}
	writers.Wait()
}

func TestATaskSetTellsOneIDInTwoSlotsApart(t *testing.T) {
	gone, present := key{1, 36, 92}, key{1, 34, 92}
	set := taskSet{log: &taskLog{entries: []key{gone, present, gone}}, entries: 3, size: 1}
	if got := set.list(); !slices.Equal(got, []key{present}) {
		t.Errorf("the set has %v", got)
	}
}
