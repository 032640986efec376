package sim

import (
	"bytes"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/seal"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

func TestASecretGoesOnlyToTheNodeThatRunsItsTask(t *testing.T) {
	c := newWorld(t, 1)
	server, err := supervisor.StartServer(c.system, supervisor.ServerConfig{
		Storage: c.store, Logger: c.logger, Runtime: c.world, SecretsKey: bytes.Repeat([]byte{1}, seal.KeyBytes),
	})
	if err != nil {
		t.Fatal(err)
	}
	c.server = server
	c.addNodes(3, 4)
	told, busy := map[uint64]bool{}, map[uint64]bool{}
	c.world.OnDelivery = func(_, _ string, message proto.Message) {
		frame, _ := message.(*plumbing.Assignments)
		var node uint64
		for _, task := range frame.GetTasks() {
			node, busy[task.Node] = task.Node, true
		}
		for _, secret := range frame.GetSecrets() {
			told[node] = true
			expect(t, "the secret", string(secret.Value), "db")
		}
	}
	for _, name := range []string{"db", "unused"} {
		call[*messages.SetSecretResponse](c, &messages.SetSecretRequest{
			RequestId: c.requestID(), Name: name, Value: []byte(name),
		})
	}
	c.apply(service("everywhere", "", global), service("web", "", func(d *messages.ServiceDeclaration) {
		d.Spec.Template.SecretEnv = map[string]string{"PASSWORD": "db"}
	}))
	c.wait("everywhere")
	c.wait("web")
	if len(busy) != 3 || len(told) != 1 {
		t.Errorf("tasks went to %v, and secrets to %v", busy, told)
	}
}
