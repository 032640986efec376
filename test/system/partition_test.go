//go:build system

package system

import (
	"fmt"
	"maps"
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

func TestAServerBehindAPartitionIsNotAlive(t *testing.T) {
	l := lab.New(t)
	servers := l.Servers("s1", "s2", "s3")
	type row struct {
		Name  string
		Alive bool
	}
	awaitAlive := func(want map[string]bool) {
		lab.AwaitLook(l, fmt.Sprint("the servers to be alive as in ", want), func(rows []row) bool {
			got := map[string]bool{}
			for _, server := range rows {
				got[server.Name] = server.Alive
			}
			return maps.Equal(got, want)
		}, "servers")
	}
	all := map[string]bool{"s1": true, "s2": true, "s3": true}
	awaitAlive(all)

	// The command line still reaches the server that is cut off.
	l.Partition(servers[0])
	awaitAlive(map[string]bool{"s1": false, "s2": true, "s3": true})

	l.Heal()
	awaitAlive(all)
}
