package sim

import (
	"context"
	"testing"
	"time"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

// execCounter is a driver that counts the commands which it is asked to run in its tasks.
type execCounter struct {
	*fakedriver.Driver
	commands int
}

func (d *execCounter) Exec(context.Context, *messages.TaskRef, driver.Exec) (int, error) {
	d.commands++
	return 0, nil
}

func TestALateCopyOfAnExecRunsNothingAfterItsAgentHasRestarted(t *testing.T) {
	c := newCluster(t, 1)
	counter := &execCounter{Driver: fakedriver.New(c.world, c.runLog.begin)}
	n := c.addNode(4, func(n *node) { n.drivers = map[string]driver.Driver{messages.DockerDriver: counter} })
	c.apply(service("db", "", image("a")))
	c.settle()
	exec := func(requestID string, session uint64) (refusal string) {
		request := &messages.StartExecRequest{
			RequestId: requestID, Session: session, Name: "db", Argv: []string{"migrate"},
		}
		failure, _ := c.send(request).(*messages.Failure)
		c.world.Advance(time.Second)
		return failure.GetMessage()
	}
	expect(t, "the refusal of the first", exec("first", 1), "")
	expect(t, "the refusal of a prompt copy", exec("first", 1), "")
	expect(t, "the commands that have run", counter.commands, 1)

	n.stop()
	n.start()
	c.settle()
	expectText(t, exec("first", 1), "no longer knows whether it has run the command")
	expect(t, "the commands after the late copy", counter.commands, 1)
	expect(t, "the refusal of another", exec("second", 2), "")
	expect(t, "the commands in all", counter.commands, 2)
}
