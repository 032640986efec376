package bplus

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
)

func orderOf(width int) *Order[int] {
	return &Order[int]{Search: slices.BinarySearch[[]int], Width: width}
}

// modelled is a tree and the map that it must agree with.
type modelled struct {
	tree *Tree[int, int]
	want map[int]int
}

func (w modelled) set(t *testing.T, key, value int) {
	t.Helper()
	if old := w.tree.Set(key, value); old != w.want[key] {
		t.Fatalf("Set(%d) returned %d, want %d", key, old, w.want[key])
	}
	w.want[key] = value
}

func (w modelled) delete(t *testing.T, key int) {
	t.Helper()
	if old := w.tree.Delete(key); old != w.want[key] {
		t.Fatalf("Delete(%d) returned %d, want %d", key, old, w.want[key])
	}
	delete(w.want, key)
}

// check compares all that can be read, around the probes and in full.
func (w modelled) check(probes ...int) error {
	keys := slices.Sorted(maps.Keys(w.want))
	if w.tree.Len() != len(keys) {
		return fmt.Errorf("Len is %d, with the keys %v", w.tree.Len(), keys)
	}
	for _, probe := range append(probes, -1) {
		at, _ := slices.BinarySearch(keys, probe)
		if got := w.tree.Get(probe); got != w.want[probe] {
			return fmt.Errorf("Get(%d) is %d, want %d", probe, got, w.want[probe])
		}
		want := keys[at:]
		if probe >= 0 {
			want = want[:min(len(want), 1+probe%40)]
		}
		var got []int
		w.tree.From(probe, func(key, value int) bool {
			got = append(got, key)
			return value == w.want[key] && (probe < 0 || len(got) < 1+probe%40)
		})
		if !slices.Equal(got, want) {
			return fmt.Errorf("From(%d) gives %v, want %v", probe, got, want)
		}
	}
	return nil
}

func TestEveryCopyAgreesWithAMap(t *testing.T) {
	const keys = 600
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 0))
		writers := []modelled{{New[int, int](orderOf([]int{4, 5, 16}[seed%3])), map[int]int{}}}
		var frozen []modelled
		for round := range 120 {
			w := writers[random.IntN(len(writers))]
			// Runs of neighbours, up or down, in spells that fill the tree and spells that empty it.
			key, step, deletions := random.IntN(keys), []int{1, -1, 7, 131}[random.IntN(4)], []int{1, 9}[round/30%2]
			for range random.IntN(100) {
				key = (key + step + keys) % keys
				if random.IntN(10) < deletions {
					w.delete(t, 1+key)
				} else {
					w.set(t, 1+key, 1+random.IntN(1000))
				}
				if probe := key + random.IntN(5); w.tree.Get(probe) != w.want[probe] {
					t.Fatalf("seed %d: Get(%d) is %d, want %d", seed, probe, w.tree.Get(probe), w.want[probe])
				}
			}
			if random.IntN(2) == 0 {
				frozen = append(frozen, modelled{w.tree.Freeze(), maps.Clone(w.want)})
			}
			if all := slices.Concat(frozen, writers); round%40 == 20 {
				from := all[random.IntN(len(all))]
				writers = append(writers, modelled{from.tree.Thaw(), maps.Clone(from.want)})
			}
		}
		for i, w := range slices.Concat(frozen, writers) {
			if err := w.check(random.Perm(keys + 2)[:40]...); err != nil {
				t.Fatalf("seed %d, copy %d: %v", seed, i, err)
			}
		}
	}
}

func (n *node[K, V]) count() int {
	if n == nil {
		return 0
	}
	nodes := 1
	for _, child := range n.children {
		nodes += child.count()
	}
	return nodes
}

func TestNodesStayWellFilled(t *testing.T) {
	const width, keys = 32, 20_000
	for name, test := range map[string]struct {
		key     func(int) int
		perNode int
	}{
		"rising":    {func(i int) int { return i }, 26},
		"falling":   {func(i int) int { return keys - i }, 14},
		"scattered": {func(i int) int { return i * 7919 % keys }, 14},
	} {
		w := modelled{New[int, int](orderOf(width)), map[int]int{}}
		for i := range keys {
			w.set(t, 1+test.key(i), 1)
		}
		if nodes := w.tree.root.count(); nodes > keys/test.perNode {
			t.Errorf("%s: %d keys take %d nodes", name, keys, nodes)
		}
		for i := range keys {
			if i%50 != 0 {
				w.delete(t, 1+test.key(i))
			}
		}
		if nodes := w.tree.root.count(); nodes > w.tree.Len()/(width/8) {
			t.Errorf("%s: the %d keys that are left take %d nodes", name, w.tree.Len(), nodes)
		}
		for key := range maps.Clone(w.want) {
			w.delete(t, key)
		}
		if err := w.check(1); err != nil || w.tree.root != nil {
			t.Errorf("%s: an empty tree has %d nodes: %v", name, w.tree.root.count(), err)
		}
	}
}

func TestFrozenTreesAreReadWhileTheirSourceChanges(t *testing.T) {
	w := modelled{New[int, int](orderOf(4)), map[int]int{}}
	var readers sync.WaitGroup
	for round := range 50 {
		for i := range 20 {
			w.set(t, 1+(round*31+i*7)%200, 1+round)
			w.delete(t, 1+(round*17+i*11)%200)
		}
		frozen := modelled{w.tree.Freeze(), maps.Clone(w.want)}
		for range 2 {
			readers.Go(func() {
				own := modelled{frozen.tree.Thaw(), frozen.want}
				own.tree.Set(500, 1)
				own.tree.Delete(500)
				for _, err := range []error{frozen.check(1, 100), own.check(1, 100)} {
					if err != nil {
						t.Error(err)
					}
				}
			})
		}
	}
	readers.Wait()
}

func TestFrozenTreeRefusesChange(t *testing.T) {
	for name, change := range map[string]func(*Tree[int, int]){
		"Set":    func(tree *Tree[int, int]) { tree.Set(1, 2) },
		"Delete": func(tree *Tree[int, int]) { tree.Delete(1) },
	} {
		t.Run(name, func(t *testing.T) {
			source := New[int, int](orderOf(4))
			source.Set(1, 1)
			frozen := source.Freeze()
			defer func() {
				if recover() == nil || frozen.Get(1) != 1 {
					t.Errorf("it went ahead, and left %d", frozen.Get(1))
				}
			}()
			change(frozen)
		})
	}
}
