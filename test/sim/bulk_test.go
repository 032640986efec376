package sim

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// bulky is how many services, of nearly the largest size, make more assignments than a link can queue.
const bulky = 140

func (c *cluster) applyBulky(options ...option) {
	content := bytes.Repeat([]byte("x"), 490<<10)
	options = append(options, func(d *messages.ServiceDeclaration) {
		d.Spec.Template.Files = []*messages.File{{Name: "data", Source: &messages.File_Content{Content: content}}}
	})
	for i := range bulky {
		c.apply(service(fmt.Sprint("s", i), "", options...))
	}
}

func TestAnyAmountOfAssignmentsReachesANode(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addNode(1, labelled("ready", "no"))
	c.applyBulky(where("labels.ready == yes"))
	c.label(n.name, "ready", "yes")
	c.settle()
	expect(t, "the tasks that one change starts", len(c.runLog.runs), bulky)

	c.restartServer()
	c.act(messages.Verb_VERB_STOP, "s0")
	c.apply(service("small", ""))
	c.settle()
	expect(t, "after the full list", c.runLog.text("s0")+" "+c.runLog.text("small"), "0/1:stopped 0/1:running")
	expect(t, "the runs", len(c.runLog.runs), bulky+1)
	expect(t, "links that were dropped", strings.Count(c.log.String(), "dropped a link"), 0)
}

// dialAs opens a link as an agent of some protocol, which then only sends heartbeats.
func (c *cluster) dialAs(protocol uint32) link.Conn {
	c.t.Helper()
	conn, err := c.server.Dialer().Dial(c.t.Context(), "")
	if err != nil {
		c.t.Fatal(err)
	}
	send := func(frame *plumbing.AgentFrame) {
		data, err := proto.Marshal(frame)
		if err != nil {
			c.t.Fatal(err)
		}
		conn.Send(data)
	}
	send(&plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Hello{Hello: &plumbing.Hello{
		Protocol: protocol, Name: "n1", Identity: &plumbing.AgentIdentity{Key: "n1"},
	}}})
	for second := range time.Duration(60) {
		c.world.AfterFunc((1+second)*time.Second, func() {
			send(&plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Heartbeat{Heartbeat: &plumbing.Heartbeat{}}})
		})
	}
	return conn
}

func TestAFrameThatCannotBeSentIsLogged(t *testing.T) {
	c := newCluster(t, 1)
	c.world.Advance(time.Second)
	old := c.dialAs(1)
	var tasks int
	old.Notify(func() {
		c.world.Schedule(func() {
			frames, _ := old.Receive()
			for _, data := range frames {
				frame := &plumbing.ServerFrame{}
				if err := proto.Unmarshal(data, frame); err != nil || frame.GetPart() != nil {
					t.Errorf("an agent of the first protocol is sent what it cannot read: %v", err)
				}
				tasks += len(frame.GetAssignments().GetTasks())
			}
		})
	})
	c.applyBulky()
	c.world.Advance(time.Second)
	expect(t, "the tasks that an agent of the first protocol is sent", tasks, bulky)

	c.dialAs(1)
	c.world.Advance(time.Second)
	expectText(t, c.log.String(), "upgrade it")

	c.dialAs(2)
	c.world.Advance(40 * time.Second)
	expectText(t, c.log.String(), "the other end has stopped reading")
}
