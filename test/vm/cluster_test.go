//go:build vm

package vm

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// bootCluster starts a guest with the package, its two daemons, and the image busybox in Docker.
func bootCluster(t *testing.T) guest {
	t.Helper()
	g := boot(t)
	g.sh("dpkg -i %s", newPackage)
	g.startCluster()
	g.sh("docker import /opt/images/busybox.tar busybox")
	return g
}

// startCluster does what the manual says for a server and an agent. The node is named guest.
func (g guest) startCluster() {
	g.Helper()
	g.startServer()
	g.sh(`echo "TROUPE_JOIN=$(troupe token create --role agent)" >>/etc/troupe/agent.env
		echo TROUPE_CPU=32 >>/etc/troupe/agent.env
		systemctl enable --now troupe-agent`)
	g.await("troupe nodes | grep 'guest.*ready'")
}

func (g guest) startServer() {
	g.Helper()
	g.sh("systemctl enable --now troupe-server")
	g.await("test -e $TROUPE_CONFIG")
}

// apply applies a job file. It does not wait, unless the flags say so.
func (g guest) apply(file string, flags ...string) {
	g.Helper()
	g.put("job.yaml", file)
	g.sh("troupe apply job.yaml %s", strings.Join(flags, " "))
}

// task is a row of `troupe tasks`.
type task struct {
	ID                           json.Number
	Service, Node, State, Reason string
	Slot, Attempt, Restarts      int
}

// tasks runs `troupe tasks` with some arguments.
func (g guest) tasks(args ...string) []task {
	g.Helper()
	var tasks []task
	output := g.sh("troupe tasks -o json %s", strings.Join(args, " "))
	if err := json.Unmarshal([]byte(output), &tasks); err != nil {
		g.Fatalf("%v in:\n%s", err, output)
	}
	return tasks
}

// openPodmanTo lets a group use Podman, as the manual says to.
func (g guest) openPodmanTo(group string) {
	g.Helper()
	g.put("/etc/systemd/system/podman.socket.d/troupe.conf",
		"[Socket]\nSocketGroup="+group+"\nExecStartPost=/bin/chmod 711 /run/podman\n")
	g.sh("systemctl enable --now podman.socket")
}

// fixture returns a file of testdata.
func (g guest) fixture(name string) string {
	g.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		g.Fatal(err)
	}
	return string(text)
}

// startSecondAgent adds the node named second. Its unit has no cgroups to give its tasks.
func (g guest) startSecondAgent(engine string) {
	g.Helper()
	g.sh(`systemd-run --unit troupe-second --uid troupe-agent -p StateDirectory=troupe-second -p KillMode=process \
		troupe agent --data-dir /var/lib/troupe-second --name second --advertise 127.0.0.2 --cpu 32 --docker-host %s \
		--join "$(troupe token create --role agent)"`, engine)
	g.await("troupe nodes | grep 'second.*ready'")
}
