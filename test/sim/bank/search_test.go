package bank

import (
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/troupe/troupe/test/internal/ledger"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed")
	seeds     = flag.Uint64("seeds", 20, "how many to search; a single one prints its calls and the hash of its trace")
)

func TestMain(m *testing.M) {
	// The heap is small and turns over fast, so collecting it less often saves time.
	debug.SetGCPercent(400)
	os.Exit(m.Run())
}

// simulate takes a bank through the faults of a seed, and returns its first violation.
func simulate(t *testing.T, seed uint64, wrap wrapper) (*bank, error) {
	b := open(t, seed, wrap)
	defer b.Close()
	b.trade()
	return b, b.audit()
}

func TestTheBankIsRightUnderFaults(t *testing.T) {
	if *seeds == 0 {
		t.Fatal("SEEDS must be at least 1")
	}
	var mu sync.Mutex
	outcomes := map[ledger.Outcome]int{}
	t.Cleanup(func() {
		fmt.Printf("%d seeds of the bank, with these calls: %v\n", *seeds, outcomes)
		// Checkers that meet nothing to judge cannot fail.
		if *seeds >= 10 && len(outcomes) < 4 {
			t.Error("the calls did not have every outcome")
		}
	})
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			b, err := simulate(t, seed, nil)
			if *seeds == 1 {
				fmt.Printf("%s\ntrace %016x\n", strings.Join(b.story, "\n"), b.Trace())
			}
			if err != nil {
				// A test's own output is held back until the last seed has ended.
				fmt.Printf("seed %d fails: %v\n", seed, err)
				t.Errorf("%v\nreplay it with: make sim-actors SEED=%d", err, seed)
			}
			mu.Lock()
			defer mu.Unlock()
			for outcome, count := range b.history.Outcomes() {
				outcomes[outcome] += count
			}
		})
	}
}

func TestASeedAlwaysGivesTheSameHistory(t *testing.T) {
	t.Parallel()
	traces := map[uint64]bool{}
	for seed := uint64(1); seed <= 3; seed++ {
		first, _ := simulate(t, seed, nil)
		again, _ := simulate(t, seed, nil)
		if first.Trace() != again.Trace() || !slices.Equal(first.story, again.story) {
			t.Errorf("seed %d took another course when it was run again", seed)
		}
		if traces[first.Trace()] {
			t.Errorf("seed %d has the trace of another", seed)
		}
		traces[first.Trace()] = true
	}
}
