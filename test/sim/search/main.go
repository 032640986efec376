// Search runs clusters under seeded faults, and is what `make sim-cluster` builds.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"

	"github.com/troupe/troupe/test/sim/internal/chaos"
)

func main() {
	seed := flag.Uint64("seed", 1, "the first seed")
	seeds := flag.Uint64("seeds", 1, "how many to run; a single one prints its history and the hash of its trace")
	failures := flag.Int("failures", 10, "stop once this many seeds have failed")
	deliveries := flag.Bool("deliveries", false, "add every message to the history of a single seed")
	flag.Parse()
	if err := check(*seeds, *failures, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "sim:", err)
		os.Exit(2)
	}
	// The heap is small and turns over fast, so collecting it less often saves time.
	debug.SetGCPercent(400)

	summary := &chaos.Summary{}
	if *seeds == 1 {
		summary.Add(replay(*seed, *deliveries))
	} else {
		summary = chaos.Search(*seed, *seeds, *failures, os.Stderr)
		if len(summary.Failures) > 0 {
			fmt.Println(chaos.Explain(summary.Failures[0]))
		}
	}
	summary.Print(os.Stdout)
	if len(summary.Failures) > 0 {
		os.Exit(1)
	}
}

// check refuses a search that would pass without having run what was asked for.
func check(seeds uint64, failures int, others []string) error {
	switch {
	case len(others) > 0:
		return fmt.Errorf("%q is not a flag: give the first seed as SEED, and their number as SEEDS", others[0])
	case seeds == 0:
		return errors.New("SEEDS must be at least 1")
	case failures < 1:
		return errors.New("-failures must be at least 1")
	}
	return nil
}

func replay(seed uint64, deliveries bool) chaos.Result {
	detail := chaos.Events
	if deliveries {
		detail = chaos.Deliveries
	}
	result := chaos.Run(seed, detail)
	for _, line := range result.History {
		fmt.Println(line)
	}
	if result.Violation != nil {
		fmt.Printf("seed %d fails %v\n", seed, result.Violation)
	}
	fmt.Printf("trace %016x\n", result.Trace)
	return result
}
