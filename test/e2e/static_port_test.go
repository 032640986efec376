package e2e

import (
	"fmt"
	"net"
	"strings"
	"testing"
)

func TestAnotherProgramOnAStaticPortDoesNotPassTheHealthCheck(t *testing.T) {
	c := newCluster(t)
	c.addAgents("a1")
	other, err := net.Listen("tcp", "127.0.0.1:0")
	c.must(err)
	defer other.Close()
	port := other.Addr().(*net.TCPAddr).Port
	c.applyFile(fmt.Sprintf(`troupe: 1
services:
  web:
    command: exec sleep 600
    ports: {p: {static: %d}}
    health: {tcp: p, interval: 50ms, start_period: 1h}
`, port))
	awaitReason := func(reason string) {
		says := func(tasks []task) bool { return len(tasks) == 1 && strings.Contains(tasks[0].Reason, reason) }
		awaitLook(c, "the task says: "+reason, says, "tasks", "web")
	}
	awaitReason(fmt.Sprintf("yet to pass: port %d is in use by another program", port))

	// Once the other program has gone, whoever takes the port counts as the task.
	c.must(other.Close())
	awaitReason("connection refused")
	own, err := net.Listen("tcp", other.Addr().String())
	c.must(err)
	defer own.Close()
	c.run(0, "wait", "web")
}
