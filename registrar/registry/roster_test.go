package registry

import (
	"maps"
	"slices"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

func idsOf(r roster) (ids []uint64) {
	for _, resident := range r.list() {
		ids = append(ids, resident.id)
	}
	return ids
}

// Each change starts from the latest roster or, as a preview's does, from any before it.
func TestEveryRosterStaysAsItWas(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rosters, models := []roster{{}}, []map[uint64]bool{{}}
		for range rapid.IntRange(1, 300).Draw(t, "changes") {
			from := len(rosters) - 1
			if rapid.IntRange(0, 9).Draw(t, "fork") == 9 {
				from = rapid.IntRange(0, from).Draw(t, "from")
			}
			id, model := rapid.Uint64Range(1, 24).Draw(t, "task"), maps.Clone(models[from])
			change := rosters[from].with
			model[id] = !model[id]
			if !model[id] {
				change = rosters[from].without
				delete(model, id)
			}
			rosters, models = append(rosters, change(resident{id: id, service: 1})), append(models, model)
		}
		for i, r := range rosters {
			want := slices.Sorted(maps.Keys(models[i]))
			if got := idsOf(r); !slices.Equal(got, want) {
				t.Fatalf("roster %d has %v, want %v", i, got, want)
			}
			equal(t, "it is the zero value", r == roster{}, len(want) == 0)
			equal(t, "its log is in proportion", r.log == nil || len(r.log.entries) <= 8*len(want), true)
		}
	})
}

func TestRostersGrowFromOneAtTheSameTime(t *testing.T) {
	base := roster{}.with(resident{id: 1})
	var writers sync.WaitGroup
	for id := uint64(2); id < 10; id++ {
		writers.Go(func() {
			if got := idsOf(base.with(resident{id: id})); !slices.Equal(got, []uint64{1, id}) {
				t.Errorf("adding %d gave %v", id, got)
			}
		})
	}
	writers.Wait()
}
