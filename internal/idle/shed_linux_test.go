package idle

import (
	"fmt"
	"slices"
	"testing"
)

func TestOnlyUntouchedMappingsOfTheProgramAreShed(t *testing.T) {
	var smaps string
	for i, m := range []struct {
		access, file    string
		anonymous, swap int
	}{
		{"r-xp", "/bin/my troupe", 0, 0}, {"r--p", "/bin/my troupe", 0, 0},
		{"r--p", "/bin/my troupe", 4, 0}, {"r--p", "/bin/my troupe", 0, 4}, {"rw-p", "/bin/my troupe", 0, 0},
		{"r-xp", "/usr/bin/my troupe", 0, 0}, {"r--p", "", 0, 0},
	} {
		smaps += fmt.Sprintf("%x-%x %s 00000000 fe:00 7    %s\nRss: 8 kB\nAnonymous: %d kB\nSwap: %d kB\nVmFlags: rd\n",
			i<<12, (i+1)<<12, m.access, m.file, m.anonymous, m.swap)
	}
	if got, want := untouchedMappings(smaps, "/bin/my troupe"), []mapping{{0, 1 << 12}, {1 << 12, 2 << 12}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
