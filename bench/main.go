// Bench measures the real binary. docs/performance.md describes the benchmarks.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/bench/internal/scale"
)

// limit is far more than any benchmark needs.
const limit = 20 * time.Minute

func main() {
	setting := lab.Lab{Log: os.Stderr}
	flag.StringVar(&setting.Troupe, "troupe", "bin/troupe", "the binary to measure")
	flag.StringVar(&setting.Crowd, "crowd", "bin/crowd", "the program of simulated nodes")
	flag.StringVar(&setting.Profiles, "profiles", "", "a folder for profiles of the server")
	flag.BoolVar(&setting.Tiny, "tiny", false, "do only enough work to show that the benchmarks run")
	only := flag.String("only", "", "the benchmarks to run, with commas between")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	for _, benchmark := range scale.Benchmarks {
		if !slices.Contains(strings.Split(*only, ","), benchmark.Name) {
			continue
		}
		rows, err := measure(ctx, setting, benchmark)
		for _, row := range rows {
			fmt.Printf("%-36s %12.2f %s\n", row.Name, row.Troupe, row.Unit)
		}
		if err != nil {
			fmt.Fprintln(os.Stderr, benchmark.Name+":", err)
		}
	}
}

func measure(ctx context.Context, l lab.Lab, benchmark lab.Benchmark) (rows []lab.Row, err error) {
	if l.Dir, err = os.MkdirTemp("", "troupe-bench-"); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	rows, err = benchmark.Run(ctx, &l)
	return rows, errors.Join(err, l.Close())
}
