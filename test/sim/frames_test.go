package sim

import (
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

// sendFrames sends frames to the leader as a peer, a moment apart, and reports whether the link stays open.
func (c *cluster) sendFrames(peer link.Peer, frames ...proto.Message) (open bool) {
	c.t.Helper()
	conn, err := c.connect("s1", peer)
	if err != nil {
		c.t.Fatal(err)
	}
	defer conn.Close()
	for _, frame := range frames {
		data, err := proto.Marshal(frame)
		if err != nil {
			c.t.Fatal(err)
		}
		conn.Send(data)
		c.world.Advance(10 * time.Millisecond)
	}
	_, err = conn.Receive()
	return err == nil
}

func TestAnAgentSpeaksOnlyForItsOwnNode(t *testing.T) {
	c := newThreeServers(t, 1)
	c.addNodes(1, 1)
	c.apply(service("web", ""))
	c.wait("web")
	victim, task := c.nodes[0], c.tasks("web")[0]
	admitted := call[*plumbing.AdmitNodeResponse](c, &plumbing.AdmitNodeRequest{Name: "rogue", Key: "rogue"})
	rogue := link.Peer{Role: messages.Role_ROLE_AGENT, Key: "rogue", Node: admitted.Node}
	hello := func(name string) *plumbing.AgentFrame {
		return &plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Hello{Hello: &plumbing.Hello{
			Protocol: 99, Name: name, Identity: &plumbing.AgentIdentity{Key: victim.peer.Key, Node: victim.peer.Node},
		}}}
	}
	removal := &plumbing.FollowerFrame{Call: 1, Kind: &plumbing.FollowerFrame_Act{Act: &messages.ActRequest{
		Actions: []*messages.Action{{Name: "web", Verb: messages.Verb_VERB_REMOVE}},
	}}}
	newer := &plumbing.AgentFrame{}
	newer.ProtoReflect().SetUnknown(protowire.AppendString(protowire.AppendTag(nil, 1000, protowire.BytesType),
		"from the future"))

	for _, test := range []struct {
		name   string
		peer   link.Peer
		frames []proto.Message
		open   bool
		logged string
	}{
		{"a frame of a newer version", rogue, []proto.Message{newer, hello("rogue"), newer}, true, ""},
		{"another node's name", rogue, []proto.Message{hello(victim.name)}, false, "another agent is named n1"},
		{"another node's task", rogue, []proto.Message{hello("rogue"),
			&plumbing.AgentFrame{Kind: &plumbing.AgentFrame_Statuses{Statuses: &plumbing.Statuses{
				Statuses: []*messages.TaskStatus{
					{Task: &messages.TaskRef{
						Service: c.status("web").Id, Id: task.Id,
					}, State: messages.TaskState_TASK_STATE_FAILED},
				},
			}}}}, true, "refused a report on another node's tasks"},
		{"a leader's frame", rogue, []proto.Message{hello("rogue"), &plumbing.ServerFrame{
			Kind: &plumbing.ServerFrame_Assignments{Assignments: &plumbing.Assignments{To: 1}},
		}}, false, "only a server may send"},
		{"a follower's frame", rogue, []proto.Message{removal}, false, "only a server may send"},
		{"a server that is no member", link.Peer{
			Role: messages.Role_ROLE_SERVER, Key: "s9",
		}, []proto.Message{removal}, true, "not a member"},
	} {
		c.log.Reset()
		expect(t, test.name+": the link stays open", c.sendFrames(test.peer, test.frames...), test.open)
		expectText(t, c.log.String(), test.logged)
		expect(t, test.name+": anything is logged", c.log.Len() > 0, test.logged != "")
		expect(t, test.name+": the task", proto.Equal(c.tasks("web")[0], task), true)
	}
	expect(t, "the service's runs", c.runLog.text("web"), "0/1:running")
}
