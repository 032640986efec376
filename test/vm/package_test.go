//go:build vm

package vm

import (
	"slices"
	"strings"
	"testing"
)

// hog is a job that needs more memory than it has asked for.
const hog = `troupe: 1
jobs:
  hog:
    command: [dd, if=/dev/zero, of=/dev/null, bs=100M, count=1]
    resources: {memory: 32MiB}
`

// limited is a service with every kind of limit.
const limited = `troupe: 1
services:
  limited:
    command: [sleep, infinity]
    resources: {cpu: 0.5, memory: 64MiB, processes: 20}
`

func TestShippedUnits(t *testing.T) {
	g := boot(t)
	// This leaves the machine as it was before Docker's package was configured.
	g.sh("systemctl stop docker.socket docker.service; rm -f /run/docker.sock; groupdel docker")
	g.sh("dpkg -i %s", newPackage)
	g.startCluster()
	g.put("/srv/hog.yaml", hog)

	g.run("a container runs once Docker is installed", containerRunsOnceDockerIsInstalled)
	g.run("limits are enforced", limitsAreEnforced)
	g.run("limits outlast the agent", limitsOutlastTheAgent)
	g.run("limits are enforced in a user's scope", limitsAreEnforcedInUsersScope)
	g.run("commands say where limits are not enforced", commandsSayWhereLimitsAreNotEnforced)
	g.run("a daemon that crashes comes back", crashedDaemonComesBack)
	g.run("bad usage does not loop", badUsageDoesNotLoop)
	g.run("a server waits for its address", serverWaitsForItsAddress)
}

func containerRunsOnceDockerIsInstalled(g guest) {
	g.sh(`DEBIAN_FRONTEND=noninteractive dpkg-reconfigure docker.io
		docker import /opt/images/busybox.tar busybox`)
	g.await("troupe nodes -o json | tr -d ' \n' | grep '\"drivers\":[^]]*docker'")
	g.put("hello.yaml", "troupe: 1\njobs:\n  hello: {image: busybox, command: [ls, /.dockerenv]}\n")
	g.expect(g.sh("troupe run hello.yaml"), "/.dockerenv")
}

// expectKilledForMemory runs a command that runs the hog.
func (g guest) expectKilledForMemory(command string) {
	g.Helper()
	output, err := g.try("%s 2>&1", command)
	if err == nil || strings.Contains(output, "warning") {
		g.Errorf("the limit was not enforced:\n%s", output)
	}
	g.expect(output, "out of memory")
}

func limitsAreEnforced(g guest) {
	g.expectKilledForMemory("troupe run /srv/hog.yaml")
	g.sh("troupe rm hog")

	g.apply(limited, "--wait")
	g.expectLimits()
	output, _ := g.try("troupe exec limited -- sh -c 'for i in $(seq 30); do sleep 5 & done' 2>&1")
	g.expect(output, "Cannot fork")
}

// expectLimits reads those of the service named limited from the kernel.
func (g guest) expectLimits() {
	g.Helper()
	got := g.sh(`cd "/sys/fs/cgroup$(troupe exec limited -- cut -d: -f3 /proc/self/cgroup)"
		until [ -e memory.max ]; do cd ..; test "$PWD" != /; done
		cat cpu.max memory.max pids.max`)
	if want := "50000 100000\n67108864\n20"; got != want {
		g.Errorf("the task's limits are %q, want %q", got, want)
	}
}

func limitsOutlastTheAgent(g guest) {
	before := g.tasks("limited")
	g.sh("systemctl stop troupe-agent; systemctl daemon-reload; systemctl start troupe-agent; systemctl restart " +
		"troupe-agent")
	g.sh("! systemctl restart troupe-tasks@agent")
	g.expectKilledForMemory("troupe run /srv/hog.yaml")
	g.sh("troupe rm hog")
	g.expectLimits()
	if after := g.tasks("limited"); !slices.Equal(before, after) {
		g.Errorf("the tasks were %+v, and are %+v", before, after)
	}
}

func limitsAreEnforcedInUsersScope(g guest) {
	g.sh("systemctl start user@1000.service")
	g.expectKilledForMemory("cd /srv; runuser -u alice -- env XDG_RUNTIME_DIR=/run/user/1000 " +
		"systemd-run --user --scope -p Delegate=yes troupe run --local hog.yaml")
}

func commandsSayWhereLimitsAreNotEnforced(g guest) {
	const warning = "no limits are enforced"
	const onSecond = "    placement: {node: second}\n"
	g.expect(g.sh("cd /srv; runuser -u alice -- troupe run --local hog.yaml 2>&1"), warning)

	g.startSecondAgent("off")
	g.put("hog.yaml", hog+onSecond)
	g.put("free.yaml", strings.Replace(limited, "limited", "free", 1)+onSecond)
	for _, command := range []string{"run hog.yaml", "apply --wait free.yaml", "status", "status free", "nodes"} {
		g.expect(g.sh("troupe %s 2>&1", command), warning)
	}
	if status := g.sh("troupe status limited"); strings.Contains(status, warning) {
		g.Errorf("a service whose limits are enforced has the warning:\n%s", status)
	}
}

func crashedDaemonComesBack(g guest) {
	before := g.tasks("limited")
	for _, unit := range []string{"troupe-agent", "troupe-server"} {
		// Go's runtime takes this for a fatal error, and ends the program as it does after a panic.
		g.sh("systemctl kill --kill-whom main --signal SEGV %s", unit)
		g.await(`test "$(systemctl show --value -p NRestarts %[1]s)" = 1; systemctl is-active %[1]s`, unit)
		g.sh("journalctl --unit %s --grep 'segmentation violation'", unit)
		g.await("troupe exec limited -- true")
	}
	if after := g.tasks("limited"); !slices.Equal(before, after) {
		g.Errorf("the tasks were %+v, and are %+v", before, after)
	}
}

func badUsageDoesNotLoop(g guest) {
	g.sh("echo TROUPE_LOG_LEVEL=loud >>/etc/troupe/agent.env; systemctl restart troupe-agent")
	g.await("systemctl is-failed troupe-agent")
	g.expect(g.sh("systemctl show -p ExecMainStatus -p NRestarts troupe-agent"), "ExecMainStatus=2", "NRestarts=0")
}

func serverWaitsForItsAddress(g guest) {
	g.sh("echo TROUPE_LISTEN=192.0.2.1:4848 >>/etc/troupe/server.env; systemctl restart troupe-server")
	g.await(`test "$(systemctl show --value -p NRestarts troupe-server)" -ge 2`)
	g.sh("ip address add 192.0.2.1/32 dev lo")
	g.await("troupe servers | grep 192.0.2.1:4848")
}
