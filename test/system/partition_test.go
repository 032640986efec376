//go:build system

package system

import (
	"slices"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

func TestACutOffNodeIsReplacedAndStopsItsTaskOnItsReturn(t *testing.T) {
	l := lab.New(t)
	l.ServerFlags = []string{"--node-timeout", "3s"}
	l.Servers("s1")
	a1 := l.Agent("a1")
	l.Apply("troupe: 1\nservices:\n  web: {command: exec sleep 600}\n", "--wait")
	l.Agent("a2")
	if a1.Keeper() == 0 || len(a1.Processes()) != 3 {
		t.Fatalf("a1 has the processes %v, want an agent, a keeper and a task", a1.Processes())
	}

	l.Partition(a1)
	lab.AwaitLook(l, "the replacement", func(tasks []lab.Task) bool {
		return slices.ContainsFunc(tasks, func(t lab.Task) bool { return t.Node == "a2" && t.State == "running" })
	}, "tasks", "web")
	if len(a1.Processes()) != 3 {
		t.Fatalf("behind the partition a1 has the processes %v, want its task still among them", a1.Processes())
	}

	l.Heal()
	l.AwaitNodes("ready", "a1")
	l.Await("a1 to stop its task", func() bool { return len(a1.Processes()) < 3 })
}
