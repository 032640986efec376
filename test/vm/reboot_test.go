//go:build vm

package vm

import (
	"fmt"
	"strings"
	"testing"
)

// notesAtShutdown is what each slot of testdata/reboot.yaml notes as its task is stopped, on a node of any name.
var notesAtShutdown = map[string]string{
	"process-careful.0":   "stop-hook USR1 flushed post-stop ",
	"process-polite.0":    "TERM ",
	"process-polite.1":    "TERM ",
	"process-polite.2":    "TERM ",
	"process-plain.0":     "",
	"process-plain.1":     "",
	"process-plain.2":     "",
	"container-careful.0": "USR1 flushed ",
	"container-polite.0":  "TERM ",
	"container-plain.0":   "",
}

// rebootedNodes are the agent's unit with Docker, and `server --agent` with Podman.
var rebootedNodes = []string{"guest", "both"}

func TestRebootStopsTasksInOrderAndRunsThemAgain(t *testing.T) {
	g := boot(t)
	g.sh(`dpkg -i %s
		printf '%%s\n' TROUPE_AGENT=true TROUPE_NAME=both TROUPE_CPU=32 TROUPE_DOCKER_HOST=/run/podman/podman.sock \
			>>/etc/troupe/server.env
		docker import /opt/images/busybox.tar busybox
		podman import /opt/images/busybox.tar docker.io/library/busybox
		install -d -m 777 /srv/work`, newPackage)
	g.openPodmanTo("troupe")
	// A task here takes longer to stop than this, as one with a long grace does by default.
	g.put("/etc/systemd/system/troupe-agent.service.d/test.conf", "[Service]\nTimeoutStopSec=10\n")
	g.put("/etc/systemd/system/troupe-server.service.d/test.conf", "[Service]\nReadWritePaths=/srv/work\n")
	g.put("/srv/work/worker", g.fixture("worker"))
	g.startCluster()
	for _, node := range rebootedNodes {
		g.apply(strings.ReplaceAll(g.fixture("reboot.yaml"), "NODE", node))
	}
	g.awaitNotes(0, false)

	g.sh("systemctl restart troupe-agent troupe-server")
	rounds := []struct{ name, before string }{
		{"with the daemons running", ""},
		{"with no server", "systemctl stop troupe-server"},
		{"with the daemons stopped", "systemctl stop troupe-agent troupe-server"},
	}
	for done, round := range rounds {
		passed := g.run(round.name, func(g guest) {
			g.awaitNotes(done, false)
			g.sh("%s", round.before)
			g.reboot()
			g.awaitNotes(done+1, false)
			g.sh("! journalctl --boot -1 --unit 'troupe*' | grep 'timed out'")
		})
		if !passed {
			return
		}
	}

	g.sh("touch /srv/work/enough")
	g.awaitNotes(len(rounds), true)
	g.await(`test "$(troupe status | grep -c 'job *succeeded')" = 8`)
	states := map[string]int{}
	for _, task := range g.tasks() {
		states[task.State]++
		if task.Attempt != 1 || task.State == "failed" {
			g.Errorf("a reboot has spent an attempt: %+v", task)
		}
	}
	g.Logf("after %d reboots of %d slots, the tasks are %v", len(rounds), 2*len(notesAtShutdown), states)
}

// awaitNotes waits until every slot runs, or if it is a job's has finished, after so many reboots.
// It fails at once if a slot has noted anything else.
func (g guest) awaitNotes(reboots int, finished bool) {
	g.Helper()
	g.eventually("every slot to run", func() error {
		notes := map[string]string{}
		for line := range strings.Lines(g.sh("cd /srv/work; grep -H . *.log || true")) {
			slot, note, _ := strings.Cut(strings.TrimSpace(line), ".log:")
			notes[slot] += note + " "
		}
		var behind error
		for _, node := range rebootedNodes {
			for slot, stop := range notesAtShutdown {
				slot = node + "-" + slot
				want := strings.Repeat("started "+stop, reboots) + "started "
				if finished && !strings.Contains(slot, "careful") {
					want += "finished "
				}
				if !strings.HasPrefix(want, notes[slot]) {
					g.Errorf("%s noted %q, want %q", slot, notes[slot], want)
				} else if notes[slot] != want {
					behind = fmt.Errorf("%s has noted only %q", slot, notes[slot])
				}
			}
		}
		if g.Failed() {
			g.FailNow()
		}
		return behind
	})
	if !finished {
		g.await(`test "$(troupe tasks | grep -c ' running ')" = %d`, 2*len(notesAtShutdown))
	}
}
