package sim

import (
	"flag"
	"os"
	"runtime/debug"
	"testing"
)

// Raise these to search further.
var seeds, pointsPerActor int

func TestMain(m *testing.M) {
	flag.IntVar(&seeds, "seeds", 20, "seeds for each test that draws its faults")
	flag.IntVar(&pointsPerActor, "points", 6, "places in its life at which each actor is made to panic")
	flag.Parse()
	// The heap is small and turns over fast, so collecting at the usual pace takes a quarter of the time.
	debug.SetGCPercent(400)
	os.Exit(m.Run())
}
