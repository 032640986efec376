package sim

import (
	"flag"
	"os"
	"testing"
)

// Raise these to search further.
var seeds, pointsPerActor int

func TestMain(m *testing.M) {
	flag.IntVar(&seeds, "seeds", 20, "seeds for each test that draws its faults")
	flag.IntVar(&pointsPerActor, "points", 6, "places in its life at which each actor is made to panic")
	flag.Parse()
	os.Exit(m.Run())
}
