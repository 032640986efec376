package chaos

import (
	"flag"
	"io"
	"os"
	"runtime/debug"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/test/sim/internal/audit"
)

var seeds = flag.Uint64("seeds", 300, "how many seeds to search")

func TestMain(m *testing.M) {
	debug.SetGCPercent(400)
	os.Exit(m.Run())
}

func TestTheGuaranteesHoldUnderFaults(t *testing.T) {
	summary := Search(1, *seeds, 1, io.Discard)
	for _, failure := range summary.Failures {
		t.Fatal(Explain(failure))
	}
	for _, kind := range faults {
		if summary.Faults[kind.name] == 0 {
			t.Errorf("no seed had the fault %q", kind.name)
		}
	}
	// The seeds must reach each of these situations, since a checker that meets nothing to judge cannot fail.
	for _, situation := range []string{
		"changes of leader", "checkpoints", "followers placed", "gang members placed", "grants", "leases run out",
		"nodes removed",
		"nodes unreachable", "placements after another", "reads", "reasons read", "restarts in place",
		"settled waits: placement",
		"settled waits: pools", "settled waits: after", "stops: conflicts", "stops: constraints", "stops: drained",
		"stops: its gang broke",
		"stops: its successor serves", "successors in updates", "ticks", "published ports",
		"tasks healthy", "runs stopped as sick", "runs with a secret", "secrets sent", "settled waits: secrets",
		"stops: preempted", "stops: with", "tasks failed", "tasks lost", "timeouts", "writes acknowledged",
		"leased duplicates awaited", "placements at a volume", "volumes forgotten",
		"tasks reinstated", "runs ended by a shutdown", "starts beside a lost task", "chosen ports in use",
		"copies refused for good", "copies let in", "checks that did not run", "overlaps that are safe",
		"runs with an earlier secret", "sick runs kept", "successors after min_healthy",
		"tasks of an earlier revision created",
		"starts on data", "starts on data after a restore", "runs after a restore",
		"tasks given their item's outputs", "tasks given all of a job's outputs", "slots rerun for their sources",
		"slots seen to have failed upstream", "expired jobs",
		"tasks queued", "seats passed on", "queued tasks given back", "runs in the seat of another",
		"successes with outputs", "transfers that failed",
		"slots delivered", "readers killed", "tasks streamed", "pieces taken back", "output missing",
		"readings by an edited list",
	} {
		if summary.Seen[situation] == 0 {
			t.Errorf("no seed met the situation %q", situation)
		}
	}
}

func TestASeedAlwaysGivesTheSameTrace(t *testing.T) {
	traces := map[uint64]bool{}
	for seed := range uint64(10) {
		quiet, told := Run(seed, Nothing), Run(seed, Events)
		if again := Run(seed, Events); quiet.Trace != told.Trace || !slices.Equal(told.History, again.History) {
			t.Errorf("seed %d took another course when it was run again", seed)
		}
		if traces[quiet.Trace] {
			t.Errorf("seed %d has the trace of another", seed)
		}
		traces[quiet.Trace] = true
	}
}

func TestASearchTellsOfEachFailureAsItGoes(t *testing.T) {
	var summary Summary
	var progress strings.Builder
	for seed := range uint64(150) {
		result := Result{Seed: seed}
		if seed == 7 {
			result.Violation = &audit.Violation{Check: audit.Leases, Text: "one line\nand another"}
		}
		summary.Add(result)
		summary.tell(&progress, result, 150)
	}
	got := progress.String()
	want := "seed 7 [2 leases] at 0.000s: one line\n100 of 150 seeds run, 1 failed\n"
	if got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func BenchmarkASeed(b *testing.B) {
	for seed := uint64(0); b.Loop(); seed++ {
		Run(seed, Nothing)
	}
}
