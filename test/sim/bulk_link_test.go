package sim

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/sim/internal/fakedriver"
)

// tappedLink notes what an agent sends on one of its links.
type tappedLink struct {
	link.Conn
	heartbeats, answers int
	// stalled loses all that is sent. released hides that the agent can open a second link.
	stalled, released, closed bool
}

func (l *tappedLink) Send(data []byte) {
	frame := &plumbing.AgentFrame{}
	if err := proto.Unmarshal(data, frame); err != nil {
		panic(err)
	}
	switch kind := frame.Kind.(type) {
	case *plumbing.AgentFrame_Heartbeat:
		l.heartbeats++
	case *plumbing.AgentFrame_Output, *plumbing.AgentFrame_LogReply, *plumbing.AgentFrame_Exec:
		l.answers++
	case *plumbing.AgentFrame_Hello:
		kind.Hello.Bulk = !l.released
		data, _ = proto.Marshal(frame) // It was read a moment ago.
	}
	if !l.stalled {
		l.Conn.Send(data)
	}
}

func (l *tappedLink) Close() {
	l.closed = true
	l.Conn.Close()
}

// tappedNode is a node on which a job has written output.
type tappedNode struct {
	*node
	links []*tappedLink
	// output and logs ask for that.
	output *messages.ReadOutputRequest
	logs   *plumbing.ReadLogsRequest
}

func (c *cluster) addTappedNode(released bool) *tappedNode {
	tapped := &tappedNode{}
	tapped.node = c.addNode(4, func(n *node) {
		n.driver.Writing = &fakedriver.Writing{Wrote: func(uint64, messages.LogStream, string) {}}
		n.tap = func(conn link.Conn) link.Conn {
			tapped.links = append(tapped.links, &tappedLink{Conn: conn, released: released})
			return tapped.links[len(tapped.links)-1]
		}
	})
	c.apply(job("work", "takes=1s"))
	id := c.wait("work").Id
	node := call[*messages.ListResultsResponse](c, &messages.ListResultsRequest{Service: id}).Results[0].Node
	tapped.output = &messages.ReadOutputRequest{Service: id, Node: node}
	query := &messages.LogQuery{Service: id}
	tapped.logs = &plumbing.ReadLogsRequest{Node: node, Request: &plumbing.LogRequest{Stream: 1, Query: query}}
	return tapped
}

func (n *tappedNode) traffic() (text string) {
	for _, l := range n.links {
		text += fmt.Sprintf("[heartbeats: %t, answers: %d, closed: %t]", l.heartbeats > 0, l.answers, l.closed)
	}
	return text
}

func TestOutputHasALinkOfItsOwnWhileItIsRead(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addTappedNode(false)
	expect(t, "the chunks", len(call[*messages.ReadOutputResponse](c, n.output).Chunks) > 0, true)
	call[*plumbing.LogReply](c, n.logs)
	c.world.Advance(20 * time.Second)
	const first = "[heartbeats: true, answers: 0, closed: false]"
	expect(t, "the links", n.traffic(), first+"[heartbeats: false, answers: 2, closed: false]")

	c.world.Advance(20 * time.Second)
	call[*messages.ReadOutputResponse](c, n.output)
	expect(t, "the links after a pause", n.traffic(),
		first+"[heartbeats: false, answers: 2, closed: true][heartbeats: false, answers: 1, closed: false]")
}

func TestABrokenBulkLinkCostsOnlyARetry(t *testing.T) {
	for name, fault := range map[string]func(*tappedLink){
		"stalled": func(l *tappedLink) { l.stalled = true },
		"closed":  func(l *tappedLink) { l.Conn.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			c := newCluster(t, 1)
			n := c.addTappedNode(false)
			want := call[*messages.ReadOutputResponse](c, n.output)
			fault(n.links[1])
			expect(t, "the same output", proto.Equal(call[*messages.ReadOutputResponse](c, n.output), want), true)
			expect(t, "the links that were dialled", len(n.links), 3)
			expect(t, "the first link is closed", n.links[0].closed, false)
			expect(t, "the log", c.log.String(), "")
		})
	}
}

func TestANodeThatCannotDialAgainIsNamedAndStaysReady(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addTappedNode(false)
	n.cut = true
	failure := c.try(n.output).(*messages.Failure)
	expect(t, "the failure", failure.Message, "node n1 did not open a second connection to the leader")
	expect(t, "it may be tried again", failure.Retryable(), true)
	n.cut = false
	call[*messages.ReadOutputResponse](c, n.output)
	expect(t, "the first link is closed", n.links[0].closed, false)
}

func TestAnAgentOfTheReleaseKeepsItsOneLink(t *testing.T) {
	c := newCluster(t, 1)
	n := c.addTappedNode(true)
	call[*plumbing.LogReply](c, n.logs)
	expectText(t, c.send(n.output).(*messages.Failure).Message, "node n1 runs an older version")
	c.world.Advance(20 * time.Second)
	expect(t, "the links", n.traffic(), "[heartbeats: true, answers: 1, closed: false]")
}

func TestABulkLinkNeedsATicketThatWasGiven(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 1)
	c.settle()
	peer := c.nodes[0].peer
	hello := &plumbing.AgentFrame_BulkHello{BulkHello: &plumbing.BulkTicket{Node: peer.Node}}
	expect(t, "the link stays open", c.sendFrames(peer, &plumbing.AgentFrame{Kind: hello}), false)
}

// lateStreams is a driver whose task has no streams to attach to, until it has been asked a few times.
type lateStreams struct {
	*fakedriver.Driver
	tries int
}

func (d *lateStreams) Exec(context.Context, *messages.TaskRef, driver.Exec) (int, error) {
	d.tries++
	if d.tries < 5 {
		return 0, errors.New("the task has not started")
	}
	return 0, nil
}

func TestASessionWaitsForTheTaskThatItAttachesTo(t *testing.T) {
	c := newCluster(t, 1)
	late := &lateStreams{Driver: fakedriver.New(c.world, c.runLog.begin)}
	c.addNode(4, func(n *node) { n.drivers = map[string]driver.Driver{messages.DockerDriver: late} })
	c.apply(job("shell", "", image("a")))
	c.world.Advance(time.Second)
	id := c.status("shell").Id
	task := call[*messages.ListResultsResponse](c, &messages.ListResultsRequest{Service: id, MaxLive: 1}).Live[0]

	attach := &messages.StepExecRequest_Attach{Attach: &messages.AttachedTask{Service: id, Task: task.Task}}
	for range 2 {
		call[*messages.StepExecResponse](c, &messages.StepExecRequest{Node: task.Node, Session: 1, Step: attach})
	}
	read := &messages.StepExecRequest{Node: task.Node, Session: 1, Step: &messages.StepExecRequest_Read{}}
	expect(t, "the session has ended well", call[*messages.StepExecResponse](c, read).ExitCode != nil, true)
	expect(t, "the tries", late.tries, 5)
}

func TestASlotsOutputIsFoundOnceItsRecordsAreGone(t *testing.T) {
	c := newCluster(t, 1)
	c.addNodes(2, 16)
	nodesOf := func(name string, slots ...uint64) string {
		request := &plumbing.LocateLogsRequest{Service: c.status(name).Id, Slots: slots}
		return fmt.Sprint(slices.Sorted(maps.Values(call[*plumbing.LocateLogsResponse](c, request).Nodes)))
	}
	c.apply(job("many", "takes=1s", count(5200)))
	c.wait("many")
	c.settle()
	recorded := func(task *messages.TaskInfo) bool { return task.Slot == 17 }
	expect(t, "slot 17 has a record", slices.ContainsFunc(c.tasks("many"), recorded), false)
	at := slices.IndexFunc(c.runLog.runs, func(r *run) bool { return r.env["TROUPE_SLOT"] == "17" })
	expect(t, "the nodes of slot 17", nodesOf("many", 17), "["+c.runLog.runs[at].node()+"]")

	// The first of these tasks runs on one node, and more than are remembered on the other.
	c.apply(service("loop", "takes=1s fails=1", noDelay))
	c.until("its first task", func() bool { return c.runLog.running["loop"] == 1 })
	first := c.runLog.runs[len(c.runLog.runs)-1].node()
	c.changeNode(&messages.ChangeNodeRequest{Name: first, Verb: messages.NodeVerb_NODE_VERB_DRAIN})
	c.world.Advance(10 * time.Minute)
	onFirst := func(task *messages.TaskInfo) bool { return task.Node == first }
	expect(t, "the first has a record", slices.ContainsFunc(c.tasks("loop"), onFirst), false)
	expect(t, "the nodes of a crash loop", nodesOf("loop", 0), "[n1 n2]")
}
