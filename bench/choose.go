//go:build linux

package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/troupe/troupe/bench/internal/lab"
)

// choose returns the named benchmarks in the order given, or all the usual ones if none is named. If extra is set, the
// extra benchmarks follow.
func choose(all []lab.Benchmark, only string, extra bool) ([]lab.Benchmark, error) {
	var usual, extras []string
	byName := map[string]lab.Benchmark{}
	for _, benchmark := range all {
		for _, alias := range benchmark.Aliases {
			byName[alias] = benchmark
		}
		byName[benchmark.Name] = benchmark
		if benchmark.Extra {
			extras = append(extras, benchmark.Name)
		} else {
			usual = append(usual, benchmark.Name)
		}
	}
	names := usual
	if only != "" {
		names = strings.Split(only, ",")
	}
	if extra {
		names = slices.Concat(names, extras)
	}
	var chosen []lab.Benchmark
	for _, name := range names {
		benchmark, known := byName[name]
		if !known {
			return nil, fmt.Errorf("there is no benchmark %q: choose from %s, and the extras %s", name,
				strings.Join(usual, ", "), strings.Join(extras, ", "))
		}
		if !slices.ContainsFunc(chosen, func(b lab.Benchmark) bool { return b.Name == benchmark.Name }) {
			chosen = append(chosen, benchmark)
		}
	}
	return chosen, nil
}
