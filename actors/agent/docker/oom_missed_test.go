package docker

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/troupe/troupe/actors/agent/internal/cgroup"
)

// cgroupWith returns a cgroup whose one file has the given text.
func cgroupWith(t *testing.T, file, text string) cgroup.Dir {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, file), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return cgroup.Dir(dir)
}

func TestAKillThatWentWithItsCgroupIsSuspected(t *testing.T) {
	for name, test := range map[string]struct {
		// kills are those on the machine that no other container accounts for.
		kills int64
		// looked and ended say that the container's own count was then seen at zero, while it ran or afterwards.
		looked, ended, want bool
	}{
		"no kill":                   {},
		"a kill that nobody saw":    {kills: 1, want: true},
		"a kill before a last look": {kills: 1, looked: true},
		"a kill after its end":      {kills: 1, ended: true},
	} {
		for _, file := range []string{"memory.events", "memory.oom_control"} {
			own := cgroupWith(t, file, "oom_kill 0\n")
			unexplained := int64(5)
			var check killCheck
			check.begin(func() int64 { return unexplained })
			if test.ended {
				check.look(own, true)
			}
			unexplained += test.kills
			if test.looked {
				check.look(own, false)
			}
			check.look(own+"/gone", true)
			if got := check.mayHaveMissed(); got != test.want {
				t.Errorf("%s, with %s: suspected is %v", name, file, got)
			}
		}
	}
}

func TestALookSeesAKillInEitherVersion(t *testing.T) {
	for _, file := range []string{"memory.events", "memory.oom_control"} {
		var adopted, begun killCheck
		begun.begin(func() int64 { return 0 })
		own := cgroupWith(t, file, "oom_kill 1\n")
		if !adopted.look(own, true) || !begun.look(own, true) {
			t.Errorf("the kill in %s was not seen", file)
		}
	}
}
