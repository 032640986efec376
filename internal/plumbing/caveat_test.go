package plumbing

import (
	"fmt"
	"testing"

	"github.com/troupe/troupe/messages"
)

func TestACaveatConcernsOnlyTheLimitsThatItNames(t *testing.T) {
	const some = SomeLimitsNotEnforced + ": "
	kinds := []struct {
		name   string
		limits messages.Limits
	}{
		{"cpu", messages.Limits{CPUMillis: 1}},
		{"memory", messages.Limits{MemoryBytes: 1}},
		{"processes", messages.Limits{Processes: 1}},
	}
	for caveat, want := range map[string]string{
		"":                                    "[]",
		some + "the agent's cgroup lacks cpu": "[cpu]",
		some + "the agent's cgroup lacks memory and pids":             "[memory processes]",
		some + "the container engine cannot limit CPU or processes":   "[cpu processes]",
		some + "Your kernel does not support swap limit capabilities": "[memory]",
		some + "Limitation discarded.":                                "[cpu memory processes]",
		"no limits are enforced: it may not write to /cgroup/memory":  "[cpu memory processes]",
	} {
		var got []string
		for _, kind := range kinds {
			if UnenforcedLimitsOf(caveat).Affects(kind.limits) {
				got = append(got, kind.name)
			}
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%q concerns %v, want %s", caveat, got, want)
		}
	}
}
