package kvstate

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/actorstate/statetest"
)

func TestConformanceWithAJournal(t *testing.T) {
	statetest.Run(t, func(*testing.T) statetest.Fixture {
		kv := NewMemoryKV(MemoryQuota)
		open := func() actorstate.Store { return New(WithJournal(kv)) }
		return statetest.Fixture{Store: open(), Other: open(), Reopen: open}
	})
}

// delayingKV fails some writes, which land later if the root is still theirs.
type delayingKV struct {
	KV
	random  *rand.Rand
	delayed []func()
}

func (d *delayingKV) Write(ctx context.Context, root []byte, changes []Pair) (bool, error) {
	if len(d.delayed) > 0 && d.random.IntN(3) == 0 {
		i := d.random.IntN(len(d.delayed))
		d.delayed[i]()
		d.delayed = slices.Delete(d.delayed, i, i+1)
	}
	if d.random.IntN(5) == 0 {
		d.delayed = append(d.delayed, func() { _, _ = d.KV.Write(ctx, root, changes) })
		return false, errBroken
	}
	return d.KV.Write(ctx, root, changes)
}

// Two servers write, and each root names the contents that go with it.
func TestAJournalReadsAsPlainKeysDoDespiteLateWrites(t *testing.T) {
	keys := []string{"k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7"}
	for seed := range uint64(8) {
		random := rand.New(rand.NewPCG(seed, 0))
		base := &delayingKV{KV: NewMemoryKV(1000 * 4 * maxJournalPages), random: random}
		servers := []KV{WithJournal(base), WithJournal(base)}
		models := map[string][][]byte{"": make([][]byte, len(keys))}
		for step := range 400 {
			var root []byte
			err := servers[random.IntN(2)].View(t.Context(), func(snapshot Snapshot) error {
				values, _ := snapshot.Get(append(keys, RootKey))
				root = values[len(keys)]
				var want []Pair
				for i, value := range models[string(root)] {
					equal(t, fmt.Sprint("seed ", seed, ", ", keys[i]), string(values[i]), string(value))
					if value != nil && i > 0 && i < 7 && len(want) < 3 {
						want = append(want, Pair{keys[i], value})
					}
				}
				page, err := snapshot.Scan("k1", "k7", 3)
				equal(t, fmt.Sprint("seed ", seed, ", a scan"), fmt.Sprint(page), fmt.Sprint(want))
				return err
			})
			equal(t, "error", err, nil)

			name := fmt.Append(nil, step)
			model, changes := slices.Clone(models[string(root)]), []Pair{{RootKey, name}}
			for _, i := range random.Perm(len(keys))[:random.IntN(4)] {
				model[i] = name
				if random.IntN(3) == 0 {
					model[i] = nil
				} else if random.Uint64N(5+50*seed) == 0 {
					model[i] = bytes.Repeat(name, 1000)
				}
				changes = append(changes, Pair{keys[i], model[i]})
			}
			models[string(name)] = model
			_, _ = servers[random.IntN(2)].Write(t.Context(), root, changes)
		}
	}
}

func TestAJournalWritesABusyKeyOnceForManyCommits(t *testing.T) {
	kv := &hookedKV{KV: NewMemoryKV(MemoryQuota)}
	written := 0
	kv.hook = func(changes []Pair, write func() error) error {
		written += len(changes)
		return write()
	}
	const writes = 40_000
	statetest.Fill(t, New(WithJournal(kv)), writes, 1024)
	if written > writes/10 {
		t.Fatalf("%d writes changed %d keys", writes, written)
	}
}

func TestTheStoredFormatOfAPage(t *testing.T) {
	const page = "\x01\x01a\x02xy\x02bc\x00"
	changes, err := decodePage([]byte(page))
	equal(t, "error", err, nil)
	equal(t, "changes", fmt.Sprint(changes, changes[1].Value == nil), "[{a [120 121]} {bc []}] true")
	equal(t, "page", string(encodePage(changes, 0)), page)
	_, err = decodePage([]byte(page[:5]))
	equal(t, "error", err, errDamaged)
}
