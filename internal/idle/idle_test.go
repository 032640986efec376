package idle

import "testing"

func TestMemoryIsReleasedOnceAfterEachBurst(t *testing.T) {
	var (
		seen      history
		allocated uint64
	)
	for _, look := range []struct {
		what string
		kib  uint64
		due  bool
	}{
		{"the start", 3000, false},
		{"still busy", 500, false},
		{"quiet", 10, true},
		{"quiet, and released already", 10, false},
		{"a small burst", 600, false},
		{"quiet, with little to gain", 10, false},
		{"another small burst", 600, false},
		{"quiet, and the two add up", 10, true},
	} {
		allocated += look.kib << 10
		if due := seen.due(allocated); due != look.due {
			t.Errorf("%s: due is %v", look.what, due)
		}
	}
}
