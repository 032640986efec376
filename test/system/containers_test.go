//go:build system

package system

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/troupe/troupe/test/internal/lab"
)

// dockerNodes starts a server, and agents that each have an engine with the image box.
func dockerNodes(l *lab.Lab, layer []byte, names ...string) (engines []*lab.Engine) {
	for _, name := range names {
		engines = append(engines, l.Machine(name).Engine().Start())
	}
	l.Servers("s1")
	for i, name := range names {
		l.Agent(name, "--docker-host", engines[i].Import("box", layer).Socket)
	}
	return engines
}

// awaitLast waits until the newest task of a service is in a state, with a reason that has the text.
func awaitLast(l *lab.Lab, name, state, reason string) lab.Task {
	tasks := lab.AwaitLook(l, fmt.Sprintf("%s to be %s %q", name, state, reason), func(tasks []lab.Task) bool {
		return len(tasks) > 0 && tasks[len(tasks)-1].State == state &&
			strings.Contains(tasks[len(tasks)-1].Reason, reason)
	}, "tasks", name)
	return tasks[len(tasks)-1]
}

func awaitLog(l *lab.Lab, name, text string) {
	l.Await(name+" to write "+text, func() bool {
		return strings.Contains(l.Command(lab.Binary(), "logs", name).Start().Wait().Stdout.String(), text)
	})
}

func awaitWhy(l *lab.Lab, name, text string) {
	l.Await(name+" to say "+text, func() bool { return strings.Contains(l.Run(0, "why", name).Stdout.String(), text) })
}

func TestContainersOutliveTheirAgentAndAnEngineDisturbsNoProcess(t *testing.T) {
	l := lab.New(t)
	l.Servers("s1")
	engine := l.Machine("a1").Engine()
	a1 := l.Agent("a1", "--docker-host", engine.Socket)
	l.Write("shared/note", "mounted\n")
	l.Apply(`troupe: 1
services:
  plain: {command: [sleep, "600"]}
  peer: {image: box, command: "echo by-name >/tmp/index.html; httpd -f -p 80 -h /tmp"}
jobs:
  once:
    image: box
    command: |
      echo started >>/shared/starts; cat /shared/note; until wget -qO- peer; do sleep 0.1; done 2>/dev/null
      until [ -e /shared/go ]; do sleep 0.1; done; echo ended >&2; touch /shared/ended; exit 3
    volumes: [./shared:/shared]
  hog: {image: box, command: [dd, if=/dev/zero, of=/dev/null, bs=64M, count=1], resources: {memory: 16MiB}}
  typo: {image: box, command: [nosuch]}
`)
	process := awaitLast(l, "plain", "running", "")
	awaitWhy(l, "once", "no docker driver (no engine answers at "+engine.Socket+")")

	// The engine is found as soon as it starts, so the image is waited for with the agent away.
	a1.Kill()
	engine.Start().Import("box", l.Layer())
	a1.Restart()
	awaitLast(l, "hog", "failed", "16 MiB")
	awaitLast(l, "typo", "failed", `cannot start: exec: "nosuch": executable file not found`)
	awaitLog(l, "once", "by-name")
	peer := awaitLast(l, "peer", "running", "")

	a1.Kill()
	l.Write("shared/go", "")
	l.Await("the job to end unseen", func() bool { return len(engine.Docker("ps", "-q")) == 1 })
	a1.Restart()
	awaitLast(l, "once", "failed", "exit code 3")
	log := l.Run(0, "logs", "once")
	if strings.Count(log.Stdout.String(), "mounted") != 1 || !strings.Contains(log.String(), "ended") ||
		len(l.Lines("shared/starts")) != 1 {
		t.Errorf("after %d starts the log is %s", len(l.Lines("shared/starts")), log)
	}
	if adopted := awaitLast(l, "peer", "running", ""); adopted.ID != peer.ID {
		t.Errorf("task %s was replaced by %s", peer.ID, adopted.ID)
	}
	l.Await("ended containers to be removed", func() bool { return len(engine.Docker("ps", "-aq")) == 1 })

	engine.Stop()
	engine.Start()
	lab.AwaitLook(l, "the container to be lost and replaced", func(tasks []lab.Task) bool {
		return len(tasks) > 1 && tasks[0].State == "lost" && tasks[len(tasks)-1].State == "running"
	}, "tasks", "peer")
	if now := awaitLast(l, "plain", "running", ""); now.ID != process.ID {
		t.Errorf("the process %s was replaced by %s", process.ID, now.ID)
	}
}

func TestAWebContainerReachesADatabaseThatStaysWithItsVolume(t *testing.T) {
	l := lab.New(t)
	engines := dockerNodes(l, l.Layer(), "a1", "a2")
	const db = `troupe: 1
services:
  db:
    image: box
    command: echo "$TROUPE_NODE" >>/data/starts; httpd -f -p $TROUPE_PORT_SQL -h /data
    volumes: ["data:/data"]
    ports: {sql: {target: 80, publish: 5432}}
`
	l.Apply(db+`    placement: {node: a2}
  web:
    image: box
    command: while sleep 0.2; do rows=$(timeout 2 wget -qO- db:5432/starts) && echo got $rows.; done
    placement: {node: a1}
`, "--wait")
	awaitLog(l, "web", "got a2.")
	for _, port := range []int{5432, awaitLast(l, "db", "running", "").Ports["sql"]} {
		if conn, err := net.Dial("tcp", net.JoinHostPort(l.Machine("a2").Address, fmt.Sprint(port))); err == nil {
			conn.Close()
			t.Errorf("port %d of the database's node is open to outside", port)
		}
	}

	l.Run(1, "volume", "forget", "data").Says("is in use on a2")
	l.Run(0, "rm", "db")
	l.Await("the database to end", func() bool { return len(engines[1].Docker("ps", "-aq")) == 0 })
	l.Apply(db)
	awaitLog(l, "web", "got a2 a2.")

	l.Run(0, "node", "rm", "a2")
	awaitWhy(l, "db", "slot 0 has volume data on a2, which was removed")
	l.Run(0, "volume", "ls").Prints("data", "a2", "removed", "db")
	if volumes := engines[0].Docker("volume", "ls", "-q"); len(volumes) > 0 {
		t.Errorf("the other node has made %v", volumes)
	}
	forgotten := strings.Fields(l.Run(0, "volume", "forget", "data").Stdout.String())
	awaitLog(l, "web", "got a1.")
	if kept := engines[1].Docker("volume", "ls", "-q"); !slices.Equal(kept, forgotten[len(forgotten)-1:]) {
		t.Errorf("after %q the removed node has %v", forgotten, kept)
	}
}
