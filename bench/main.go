//go:build linux

package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/troupe/troupe/bench/internal/actornode"
	"github.com/troupe/troupe/bench/internal/byname"
	"github.com/troupe/troupe/bench/internal/embedded"
	"github.com/troupe/troupe/bench/internal/lab"
	"github.com/troupe/troupe/bench/internal/peers"
	"github.com/troupe/troupe/bench/internal/sandbox"
	"github.com/troupe/troupe/bench/internal/scale"
)

// limit is far more than any benchmark needs.
const limit = 20 * time.Minute

type options struct {
	lab         lab.Lab
	nomad, only string
	extra, json bool
}

func main() {
	if slices.Equal(os.Args[1:], []string{peers.TargetArgument}) {
		fmt.Fprintln(os.Stderr, peers.Target())
		os.Exit(1)
	}
	if slices.Equal(os.Args[1:], []string{actornode.Argument}) {
		if err := actornode.Serve(); err != nil {
			log.Fatal(err)
		}
		return
	}
	o := options{lab: lab.Lab{Log: os.Stderr}}
	installed, _ := exec.LookPath("nomad")
	flag.StringVar(&o.lab.Troupe, "troupe", "bin/troupe", "the binary to measure")
	flag.StringVar(&o.lab.SimNodes, "simnodes", "bin/simnodes", "the program of simulated nodes")
	flag.StringVar(&o.nomad, "nomad", installed, "the Nomad to compare with, or empty for none")
	flag.StringVar(&o.lab.Profiles, "profiles", "", "a folder for profiles of Troupe's processes")
	flag.BoolVar(&o.lab.Tiny, "tiny", false, "do only enough work to show that the benchmarks run")
	flag.StringVar(&o.only, "only", "", "the benchmarks to run, with commas between")
	flag.BoolVar(&o.extra, "extra", false, "run the extra benchmarks as well")
	flag.BoolVar(&o.json, "json", false, "print a JSON array of {name, unit, troupe, peer}")
	flag.Parse()
	// No agent is to find the machine's own container engine.
	os.Setenv("TROUPE_DOCKER_HOST", "off")

	// A closed pipe must not end the run before it has cleaned up. signal.Ignore would do that too, but child processes
	// would inherit it.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, o)
	stop()
	if err != nil {
		if !errors.Is(err, sandbox.ErrFailed) {
			fmt.Fprintln(os.Stderr, "bench:", err)
		}
		os.Exit(1)
	}
}

func run(ctx context.Context, o options) error {
	if flag.NArg() > 0 {
		return fmt.Errorf("%q is not a flag: name benchmarks with -only", flag.Arg(0))
	}
	if err := o.findPrograms(); err != nil {
		return err
	}
	if o.lab.Profiles != "" {
		if err := os.MkdirAll(o.lab.Profiles, 0o755); err != nil {
			return fmt.Errorf("-profiles: %w", err)
		}
	}
	inside, isolated, err := sandbox.Enter()
	if err != nil {
		return err
	}
	if inside && !isolated {
		o.nomad = ""
	}
	all := slices.Concat(peers.Benchmarks(o.nomad), scale.Benchmarks, embedded.Benchmarks, byname.Benchmarks)
	chosen, err := choose(all, o.only, o.extra)
	if err != nil {
		return err
	}
	if inside {
		return measureAll(ctx, o, chosen)
	}
	if o.nomad != "" {
		err := sandbox.RunIsolated(ctx)
		if !errors.Is(err, sandbox.ErrUnavailable) {
			return err
		}
		o.lab.Logf("Nomad is left out, since it runs only in namespaces of its own: %v", err)
	}
	return sandbox.Run(ctx)
}

func (o *options) findPrograms() error {
	for _, program := range []*string{&o.lab.Troupe, &o.lab.SimNodes, &o.nomad} {
		if program == &o.nomad && o.nomad == "" {
			continue
		}
		found, err := exec.LookPath(*program)
		if err == nil {
			*program, err = filepath.Abs(found)
		}
		if err != nil {
			return fmt.Errorf("%w: check -troupe, -simnodes and -nomad, or run `make bench`", err)
		}
	}
	return nil
}

// measureAll prints the figures of the benchmarks that pass their checks, and fails if any does not.
func measureAll(ctx context.Context, o options, chosen []lab.Benchmark) error {
	rows, failures := []lab.Row{}, []error{}
	for _, benchmark := range chosen {
		o.lab.Logf("%s ...", benchmark.Name)
		began := time.Now()
		figures, err := measure(ctx, o.lab, benchmark)
		if ctx.Err() != nil {
			failures = append(failures, fmt.Errorf("interrupted during %s", benchmark.Name))
			break
		}
		if err != nil {
			o.lab.Logf("%s failed", benchmark.Name)
			failures = append(failures, fmt.Errorf("%s: %w", benchmark.Name, err))
			continue
		}
		o.lab.Logf("%s took %.1f s", benchmark.Name, time.Since(began).Seconds())
		rows = append(rows, figures...)
	}
	write := writeTable
	if o.json {
		write = writeJSON
	}
	return errors.Join(append(failures, write(os.Stdout, rows))...)
}

func measure(ctx context.Context, l lab.Lab, benchmark lab.Benchmark) (rows []lab.Row, err error) {
	if l.Dir, err = os.MkdirTemp("", "troupe-bench-"); err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, l.Sweep()) }()
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	return benchmark.Run(ctx, &l)
}
