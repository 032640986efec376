//go:build vm

package vm

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestProcessesUnderCgroupsVersion2(t *testing.T) {
	g := bootCluster(t)

	g.run("a task fails if any of its processes is killed for memory", func(g guest) {
		g.apply(`troupe: 1
jobs:
  piped: {command: 'dd if=/dev/zero bs=100M count=1 | wc -c', resources: {memory: 32MiB}}
  unaware: {command: 'dd if=/dev/zero of=/dev/null bs=100M count=1; exec sleep 600', resources: {memory: 32MiB}}
`)
		for _, job := range []string{"piped", "unaware"} {
			g.expect(g.sh("if troupe wait %s 2>&1; then exit 1; fi", job), "out of memory, with a limit of 32")
		}
	})

	g.run("a daemon that sheds its group and environment ends with its task", func(g guest) {
		g.apply(`troupe: 1
services:
  older: {command: exec sleep 600}
`, "--wait")
		pid := g.sh(`troupe run --no-prefix -- sh -c '(env -i setsid sleep 600 & echo $!); sleep 1'`)
		g.sh("test %s -gt 1; test ! -e /proc/%[1]s", pid)
		if tasks := g.tasks("older"); len(tasks) != 1 || tasks[0].State != "running" {
			g.Errorf("the older service has %+v", tasks)
		}
	})

	g.run("a memory limit below use kills no running replica", func(g guest) {
		// dd holds its buffer while it waits to write.
		const file = `troupe: 1
services:
  holder:
    command: dd if=/dev/zero bs=48M count=1 | { head -c 1 | grep -qa "" && touch full; sleep 600; }
    replicas: 2
    resources: {memory: %s}
    health: {command: test -e full, interval: 1s}
    update: {deadline: 10s}
`
		g.apply(fmt.Sprintf(file, "128MiB"), "--wait")
		before := g.tasks("holder")
		g.put("job.yaml", fmt.Sprintf(file, "16MiB"))
		if _, err := g.try("troupe apply job.yaml --wait"); err == nil {
			g.Error("the update succeeded")
		}
		after := g.tasks("holder")
		survives := func(old task) bool {
			return slices.ContainsFunc(after, func(now task) bool { return now.ID == old.ID && now.State == "running" })
		}
		killed := func(old task) bool {
			return slices.ContainsFunc(after, func(now task) bool {
				return now.ID == old.ID && strings.Contains(now.Reason, "out of memory")
			})
		}
		if !slices.ContainsFunc(before, survives) || slices.ContainsFunc(before, killed) {
			g.Errorf("the tasks were %+v, and are %+v", before, after)
		}
	})
}
