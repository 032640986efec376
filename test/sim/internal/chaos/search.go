package chaos

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// Summary adds up the results of many seeds.
type Summary struct {
	Seeds, Steps int
	Faults, Seen map[string]int
	// Failures is in order of seed.
	Failures []Result
}

// Search runs seeds from the first on, on every CPU. It gives up early after so many failures. It
// writes a line of progress for each failure as it is found, and for every hundredth seed.
func Search(first, count uint64, maxFailures int, progress io.Writer) *Summary {
	s := &Summary{}
	var (
		next    atomic.Uint64
		mu      sync.Mutex
		workers sync.WaitGroup
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for more := true; more; {
				i := next.Add(1) - 1
				if i >= count {
					return
				}
				result := Run(first+i, Nothing)
				mu.Lock()
				s.Add(result)
				s.tell(progress, result, count)
				more = len(s.Failures) < maxFailures
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	slices.SortFunc(s.Failures, func(a, b Result) int { return cmp.Compare(a.Seed, b.Seed) })
	return s
}

func (s *Summary) tell(progress io.Writer, last Result, count uint64) {
	const every = 100
	if last.Violation != nil {
		fmt.Fprintln(progress, last.headline())
	}
	if s.Seeds%every == 0 {
		fmt.Fprintf(progress, "%d of %d seeds run, %d failed\n", s.Seeds, count, len(s.Failures))
	}
}

func (r Result) headline() string {
	first, _, _ := strings.Cut(r.Violation.String(), "\n")
	return fmt.Sprintf("seed %d %s", r.Seed, first)
}

// Add counts one result.
func (s *Summary) Add(result Result) {
	if s.Seeds == 0 {
		s.Faults, s.Seen = map[string]int{}, map[string]int{}
	}
	s.Seeds++
	s.Steps += result.Steps
	for kind, count := range result.Faults {
		s.Faults[kind] += count
	}
	for kind, count := range result.Seen {
		s.Seen[kind] += count
	}
	if result.Violation != nil {
		s.Failures = append(s.Failures, result)
	}
}

// Print ends with the seeds, the faults by kind and the violations.
func (s *Summary) Print(out io.Writer) {
	table := func(title string, counts map[string]int) {
		fmt.Fprintln(out, title)
		for _, kind := range slices.Sorted(maps.Keys(counts)) {
			fmt.Fprintf(out, "  %-32s %10d\n", kind, counts[kind])
		}
	}
	table("situations met", s.Seen)
	fmt.Fprintf(out, "seeds %d (%d deliveries)\n", s.Seeds, s.Steps)
	table("faults injected", s.Faults)
	fmt.Fprintf(out, "violations %d\n", len(s.Failures))
	for _, failure := range s.Failures {
		fmt.Fprintln(out, " ", failure.headline())
	}
}

// Explain replays a seed that failed, and returns its history up to the violation.
func Explain(failure Result) string {
	replay := Run(failure.Seed, Events)
	text := fmt.Sprintf("%s\nseed %d fails %v\nreplay it with: make sim-cluster SEED=%d\n",
		strings.Join(replay.History, "\n"), failure.Seed, failure.Violation, failure.Seed)
	if replay.Trace != failure.Trace {
		text += "the replay above took another course, so something does not follow from the seed\n"
	}
	return text
}
