// Packing measures how many of a cluster's GPUs `troupe simulate` allocates on Alibaba's openb trace,
// and on workloads derived from it, against FGD and best fit. docs/packing.md gives the method.
//
//	packing [-troupe BINARY] [-seeds N] [-only WORKLOAD] TRACE
//
// It exits 1 if a placement breaks a rule or a target is missed.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"
)

const timeLimit = 5 * time.Second

func main() {
	binary := flag.String("troupe", "", "the `binary` to measure (default: build one)")
	seeds := flag.Uint64("seeds", 10, "how many seeds to take the mean of")
	only := flag.String("only", "", "measure only this `workload`")
	flag.Parse()
	chosen := slices.DeleteFunc(slices.Clone(workloads), func(w workload) bool {
		return *only != "" && w.name != *only
	})
	if flag.NArg() != 1 || flag.Arg(0) == "" || *seeds == 0 || len(chosen) == 0 {
		fmt.Fprintln(os.Stderr,
			"usage: packing [-troupe BINARY] [-seeds N] [-only WORKLOAD] TRACE, or make bench-packing TRACE=DIR")
		os.Exit(2)
	}
	if err := run(flag.Arg(0), *binary, chosen, *seeds); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(traceDir, binary string, chosen []workload, seeds uint64) error {
	t, err := readTrace(traceDir)
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "packing")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	if binary == "" {
		binary = filepath.Join(dir, "troupe")
		output, err := exec.Command("go", "build", "-o", binary,
			"github.com/troupe/troupe/cmd/troupe").CombinedOutput()
		if err != nil {
			return fmt.Errorf("building troupe: %w\n%s", err, output)
		}
	}

	fmt.Printf(
		"GPUs allocated, as a mean of %d seeds. In brackets, multi-GPU pods placed while demand was below "+
			"90%%.\n\n", seeds)
	const row = "%-10s  %-17v  %-17v  %-17v  %-9v  %-8v  %v\n"
	const tick = 10 * time.Millisecond
	fmt.Printf(row, "WORKLOAD", "TROUPE", "FGD", "BEST FIT", "TIME/SEED", "CPU/SEED", "SLOWEST")
	var missed []error
	for _, w := range chosen {
		r, err := measure(troupe{binary, dir}, t, w, seeds)
		if err != nil {
			return err
		}
		fmt.Printf(row, w.name, r.troupe, r.fgd, r.bestFit, r.mean.clock.Round(tick), r.mean.cpu.Round(tick),
			r.slowest.Round(tick))
		missed = append(missed, r.misses(w))
	}
	return errors.Join(missed...)
}

// result is the mean over the seeds.
type result struct {
	troupe, fgd, bestFit score
	mean                 timing
	slowest              time.Duration
}

func measure(program troupe, t trace, w workload, seeds uint64) (r result, err error) {
	for seed := uint64(1); seed <= seeds; seed++ {
		pods := w.arrivals(t, seed)
		placements, took, err := program.place(t.nodes, pods)
		if err != nil {
			return r, err
		}
		r.mean.clock += took.clock / time.Duration(seeds)
		r.mean.cpu += took.cpu / time.Duration(seeds)
		r.slowest = max(r.slowest, took.clock)
		for _, run := range []struct {
			name       string
			placements []placement
			mean       *score
		}{
			{"Troupe", placements, &r.troupe},
			{"FGD", fgd(pods).place(t.nodes, pods), &r.fgd},
			{"best fit", bestFit(t.nodes).place(t.nodes, pods), &r.bestFit},
		} {
			s, err := audit(t, pods, run.placements)
			if err != nil {
				return r, fmt.Errorf("%s, seed %d: %s: %w", w.name, seed, run.name, err)
			}
			run.mean.allocated += s.allocated / float64(seeds)
			run.mean.large += s.large / float64(seeds)
		}
	}
	return r, nil
}

func (r result) misses(w workload) (err error) {
	if target := max(w.floor, r.fgd.allocated); r.troupe.allocated < target {
		err = fmt.Errorf("%s: %.2f%% misses the target of %.2f%%", w.name, r.troupe.allocated, target)
	}
	if w.timed && r.slowest >= timeLimit {
		err = errors.Join(err,
			fmt.Errorf("%s: a seed took %v, and the target is under %v", w.name, r.slowest, timeLimit))
	}
	return err
}

func (s score) String() string { return fmt.Sprintf("%.2f%% (%.1f%%)", s.allocated, s.large) }
