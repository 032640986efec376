//go:build vm

package vm

import (
	"fmt"
	"testing"
)

// TestContainersUnderEachEngine has a user who is not root run them, in an image whose /bin/sh is Debian's dash.
func TestContainersUnderEachEngine(t *testing.T) {
	g := boot(t)
	g.sh("dpkg -i %s", newPackage)
	g.put("/srv/saver", `trap "sleep 1; echo saved $1; exit 0" $1; echo ready $1; while :; do sleep 0.2; done`)
	g.sh(`mkdir image
		tar -C image -xf /opt/images/busybox.tar
		cp --parents --dereference $(ldd /bin/dash | grep -o '/[^ ]* (' | cut -d' ' -f1) /srv/saver image
		cp --remove-destination /bin/dash image/bin/sh
		tar -C image -cf dash.tar .
		docker import --change 'VOLUME /data' dash.tar dash
		podman import --change 'VOLUME /data' --change 'STOPSIGNAL 2' dash.tar docker.io/library/dash`)
	g.startCluster()
	g.run("Docker", func(g guest) { testEngine(g, "docker", "TERM") })

	g.sh(`echo TROUPE_DOCKER_HOST=/run/podman/podman.sock >>/etc/troupe/agent.env
		systemctl enable --now podman.socket
		systemctl restart troupe-agent`)
	g.await("troupe nodes | grep 'may not open /run/podman/podman.sock'")
	g.put("/etc/systemd/system/podman.socket.d/troupe.conf",
		"[Socket]\nSocketGroup=troupe-agent\nExecStartPost=/bin/chmod 711 /run/podman\n")
	g.sh("systemctl daemon-reload; systemctl stop podman; systemctl restart podman.socket")
	g.run("Podman", func(g guest) { testEngine(g, "podman", "INT") })
	g.run("a reboot while the agents are down finishes no work and repeats none", testRebootWithoutAgents)
}

func testRebootWithoutAgents(g guest) {
	const second = "systemd-run --unit second -p KillMode=process " +
		"$(command -v troupe) agent --data-dir /var/lib/second --name second --docker-host /run/docker.sock"
	g.sh(`%s --join "$(troupe token create --role agent)"`, second)
	g.put("/srv/work/job", `trap "exit 0" TERM INT; echo >>$1.starts; until [ -e $1.go ]; do sleep 1; done`)
	file := "troupe: 1\njobs:\n"
	for _, node := range []string{"guest", "second"} {
		for _, name := range []string{"early-" + node, "polite-" + node} {
			file += fmt.Sprintf("  %s: {image: dash, command: [sh, /work/job, /work/%[1]s], "+
				"volumes: [/srv/work:/work], placement: {node: %s}}\n", name, node)
		}
	}
	g.apply(file)
	g.await("test $(cat /srv/work/*.starts | wc -l) = 4")
	g.sh("systemctl stop troupe-agent second; touch /srv/work/early-{guest,second}.go")
	g.await("test $(docker ps -aq | wc -l) = 1 && test $(podman ps -aq | wc -l) = 1")
	g.reboot()
	g.sh(second)
	for _, node := range []string{"guest", "second"} {
		g.await("troupe tasks polite-%s | grep -E 'stopped|lost|succeeded|failed'", node)
		// The shipped units stop the task in order. It is lost without them, or if the node timeout passed first.
		if first := g.tasks("polite-" + node)[0]; first.State != "stopped" && first.State != "lost" {
			g.Errorf("the reboot was not taken for an interruption: %+v", first)
		}
		g.await("test $(wc -l </srv/work/polite-%s.starts) = 2", node)
		g.await("troupe tasks early-%s | grep succeeded", node)
		g.sh("test $(wc -l </srv/work/early-%s.starts) = 1", node)
	}
}

func testEngine(g guest, engine, signal string) {
	const hog = "dd if=/dev/zero bs=100M count=1 | wc -c"
	g.apply(fmt.Sprintf(`troupe: 1
services:
  saver:
    image: dash
    command: echo >>/data/starts; wc -l /data/starts; sh /srv/saver %[1]s
    stop: {grace: 60s}
  sick:
    image: dash
    command: [sleep, "600"]
    resources: {memory: 64MiB}
    stop: {grace: 0s}
    health:
      {command: "(setsid sleep 777 &); sleep 777", timeout: 2s, interval: 1h, start_period: 0s, retries: 1, on_failure: keep}
jobs:
  string: {image: dash, command: "%[2]s", resources: {memory: 32MiB}}
  list: {image: dash, command: [sh, -c, "%[2]s"], resources: {memory: 32MiB}}
`, signal, hog), "-n", engine)
	troupe := "troupe -n " + engine

	g.run("a job that loses a process for memory fails", func(g guest) {
		for _, name := range []string{"string", "list"} {
			g.await("%s tasks %s | grep -E 'failed|succeeded'", troupe, name)
			g.expect(g.tasks(name, "-n", engine)[0].Reason, "more than its 32 MiB of memory")
		}
	})
	g.run("a check that hangs is killed with all that it started", func(g guest) {
		g.await("%s tasks sick -o json | grep 'health check fails.*2s'", troupe)
		g.await("! pgrep -xf 'sleep 777'")
	})
	g.run("a string command has its signal and its grace, and its image's volume is kept", func(g guest) {
		g.await("%s logs saver | grep 'ready %s'", troupe, signal)
		g.sh("%s restart saver", troupe)
		g.await("%s logs saver | grep '2 /data/starts'", troupe)
		g.expect(g.sh("%s logs saver", troupe), "saved "+signal)
	})
	g.sh("%s rm saver sick", troupe)
	g.await(`test -z "$(%s ps -aq)"`, engine)
}
