package sim

import (
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func encoded(f *testing.F, frame proto.Message, text string) []byte {
	if err := prototext.Unmarshal([]byte(text), frame); err != nil {
		f.Fatal(err)
	}
	data, err := proto.Marshal(frame)
	if err != nil {
		f.Fatal(err)
	}
	return data
}

func withWeb(t *testing.T) *cluster {
	c := newCluster(t, 1)
	c.addNodes(1, 1)
	c.apply(service("web", ""))
	c.wait("web")
	return c
}

// FuzzAgentFrames has an admitted agent send anything. No actor may panic, nor another node's task notice.
func FuzzAgentFrames(f *testing.F) {
	hello := encoded(f, &plumbing.AgentFrame{},
		`hello {protocol: 1 name: "other" resources {cpu_millis: 1} labels {key: "a" value: "b"}}`)
	for _, text := range []string{
		`heartbeat {}`, `lease {request: 1}`, `log_reply {stream: 1}`, `statuses {statuses {}}`,
		`statuses {statuses {task {service: 1 id: 1} state: TASK_STATE_FAILED exit_code: 1 reason: "r" restarts: 1}}`,
	} {
		f.Add(hello, encoded(f, &plumbing.AgentFrame{}, text))
	}
	f.Add([]byte{0xff}, hello)
	f.Fuzz(func(t *testing.T, first, second []byte) {
		c := withWeb(t)
		before := c.tasks("web")[0]
		admitted := call[*plumbing.AdmitNodeResponse](c, &plumbing.AdmitNodeRequest{Name: "other", Key: "other"})
		near, far := link.Pipe()
		c.server.Accept(far, link.Peer{Role: messages.Role_ROLE_AGENT, Key: "other", Node: admitted.Node})
		for _, frame := range [][]byte{first, second} {
			near.Send(frame)
			c.world.Advance(100 * time.Millisecond)
		}
		after := c.tasks("web")
		expect(t, "the task is as it was", len(after) == 1 && proto.Equal(after[0], before), true)
	})
}

// FuzzRequests sends anything that a follower can pass on. No actor may panic, and the request is answered.
func FuzzRequests(f *testing.F) {
	for _, text := range []string{
		`apply {pools {name: "p" pool {count: 1}} services {items: "a" spec {name: "j" mode: MODE_JOB itemised: true after: "web"
		  template {shell: "takes=1s" claims: "p" resources {cpu_millis: 1}} placement {with: "web"} restart {max_attempts: 1}}}}`,
		`apply {services {spec {name: "web" count: 2 priority: 9 template {argv: "x" ports {name: "p"}}}}}`,
		`apply {services {}}`, `act {actions {name: "web" verb: VERB_SCALE count: 2}}`,
		`change_node {name: "n1" verb: NODE_VERB_DRAIN}`,
	} {
		f.Add(encoded(f, &plumbing.FollowerFrame{}, text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		frame := &plumbing.FollowerFrame{}
		if proto.Unmarshal(data, frame) != nil || frame.Kind == nil {
			t.Skip("it is no request")
		}
		fields := frame.ProtoReflect()
		request := fields.Get(fields.WhichOneof(fields.Descriptor().Oneofs().Get(0))).Message().Interface()
		c := withWeb(t)
		// The tasks that it may ask for are not started, since their commands mean nothing to the driver.
		c.nodes[0].stop()
		expect(t, "it is answered", c.try(request) != nil, true)
		c.world.Advance(time.Second)
		call[*messages.ListServicesResponse](c, &messages.ListServicesRequest{AllNamespaces: true})
	})
}
