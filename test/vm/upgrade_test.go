//go:build vm

package vm

import (
	"slices"
	"testing"
)

const undisturbed = `troupe: 1
services:
  process:
    command: [/srv/work/worker, careful]
    resources: {memory: 64MiB}
    stop: {signal: USR1, grace: 60s}
    hooks: {stop: [/srv/work/worker, note, stop-hook]}
  container:
    image: busybox
    command: [/srv/work/worker, careful]
    stop: {signal: USR1, grace: 60s}
    volumes: ["/srv/work:/srv/work"]
jobs:
  job:
    command: [/srv/work/worker, polite]
`

func TestUpgradeDisturbsNoTask(t *testing.T) {
	g := boot(t)
	// Not every release has put its agent in the group.
	g.sh(`dpkg -i %s
		usermod --append --groups docker troupe-agent
		docker import /opt/images/busybox.tar busybox
		install -d -m 777 /srv/work`, oldPackage)
	g.put("/srv/work/worker", g.fixture("worker"))
	g.startCluster()
	g.apply(undisturbed)
	const notes = "cd /srv/work; cat container.0.log job.0.log process.0.log | xargs"
	g.await(`test "$(%s)" = 'started started started'; test "$(troupe tasks | grep -c ' running ')" = 3`, notes)

	const daemons = "systemctl show --value -p MainPID troupe-agent troupe-server"
	tasks := g.tasks()
	pids := g.sh(daemons)
	g.sh("dpkg -i %s", newPackage)
	g.sh(`for pid in $(%s); do test /proc/$pid/exe -ef /usr/bin/troupe; done`, daemons)
	if g.sh(daemons) == pids {
		g.Error("the daemons were not restarted")
	}
	g.await("troupe exec process -- true; troupe exec container -- true")
	if after := g.tasks(); !slices.Equal(tasks, after) {
		g.Errorf("the tasks were %+v, and are %+v", tasks, after)
	}
	g.sh(`test "$(%s)" = 'started started started'`, notes)
	g.expect(g.sh("troupe run -- echo new work"), "new work")

	g.run("and the next reboot is orderly", func(g guest) {
		g.reboot()
		const want = "started USR1 flushed started started TERM started started stop-hook USR1 flushed started"
		g.await(`%s | grep -x '%s'`, notes, want)
		g.put("hog.yaml", hog)
		g.expectKilledForMemory("troupe run hog.yaml")
	})
	g.run("nor does a removal", func(g guest) {
		before := g.sh(notes)
		g.sh("gpasswd --delete troupe-agent docker; dpkg -i %s; ! groups troupe-agent | grep docker", newPackage)
		g.sh("dpkg --remove troupe; ! systemctl is-active troupe-agent troupe-server troupe-tasks@agent")
		g.sh("touch /srv/work/enough")
		g.await("grep finished /srv/work/job.0.log; sed -i /finished/d /srv/work/job.0.log")
		if after := g.sh(notes); after != before {
			g.Errorf("the tasks had noted %q, and have noted %q", before, after)
		}
	})
}
