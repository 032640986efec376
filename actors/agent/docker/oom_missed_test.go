package docker

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"

	"github.com/troupe/troupe/actors/agent/internal/cgroup"
)

func TestAKillThatWentWithItsCgroupIsSuspected(t *testing.T) {
	for name, test := range map[string]struct {
		// kills are counted above the container, and explained of them were seen in other containers.
		kills, explained int64
		// looked and ended say that the container's own count was then seen at zero, while it ran or afterwards.
		looked, ended, want bool
	}{
		"no kill":                   {},
		"a kill that nobody saw":    {kills: 1, want: true},
		"another container's kill":  {kills: 1, explained: 1},
		"that, and one more":        {kills: 2, explained: 1, want: true},
		"a kill before a last look": {kills: 1, looked: true},
		"a kill after its end":      {kills: 1, ended: true},
	} {
		parent := t.TempDir()
		own := filepath.Join(parent, "libpod-f00d.scope", "container")
		count := func(dir string, kills int64) error {
			return os.WriteFile(filepath.Join(dir, "memory.events"), fmt.Appendf(nil, "oom_kill %d\n", kills), 0o600)
		}
		const earlier = 5
		err := errors.Join(os.MkdirAll(own, 0o700), count(own, 0), count(parent, earlier))
		var check killCheck
		var explained atomic.Int64
		check.begin(cgroup.Dir(own), "f00d", &explained)
		if test.ended {
			check.look(true)
		}
		err = errors.Join(err, count(parent, earlier+test.kills))
		explained.Add(test.explained)
		if test.looked {
			check.look(false)
		}
		if err := errors.Join(err, os.RemoveAll(own)); err != nil {
			t.Fatal(err)
		}
		if got := check.mayHaveMissed(); got != test.want {
			t.Errorf("%s: suspected is %v", name, got)
		}
	}
}
