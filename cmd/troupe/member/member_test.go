package member_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/cmd/troupe/member"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/messages"
)

func TestAnAgentJoinsAndADrainLastsUntilTheNextStart(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	system, nodes := logbridge.NewActorSystem(hclog.NewNullLogger()), make(chan string, 10)
	kinds := []hosted.Kind{{Name: "quick", Props: actor.PropsFromFunc(func(c actor.Context) {
		if start, ok := c.Message().(*messages.ActorStart); ok {
			nodes <- start.Node
			c.Respond(&messages.ActorDone{})
		}
	})}}
	start := func(config member.Config) *member.Member {
		config.Kinds = kinds
		m, err := member.Start(ctx, system, config)
		check(err)
		t.Cleanup(func() { check(m.Stop()) })
		return m
	}
	runsOn := func(server *member.Member, node string) {
		t.Helper()
		_, err := server.Call(ctx,
			&messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Spec: &messages.ServiceSpec{
				Name: node, Mode: messages.Mode_MODE_JOB, Placement: &messages.Placement{Node: node},
				Template: &messages.TaskTemplate{Actor: &messages.ActorSpec{Kind: "quick"}},
			}}}})
		check(err)
		_, err = server.Wait(ctx, "", node)
		check(err)
		if got := <-nodes; got != node {
			t.Errorf("it ran on %s, and not on %s", got, node)
		}
	}

	config := member.Config{DataDir: t.TempDir(), Name: "server", Listen: "127.0.0.1:0"}
	server := start(config)
	token, err := system.Root.RequestFuture(server.Gateway(),
		&messages.CreateTokenRequest{Role: messages.Role_ROLE_AGENT}, time.Minute).Result()
	check(err)
	agent := start(member.Config{
		DataDir: t.TempDir(), Name: "agent", AgentOnly: true, Join: token.(*messages.CreateTokenResponse).Token,
	})
	runsOn(server, agent.Name())
	refusal, err := system.Root.RequestFuture(server.Gateway(), &messages.RemoveServerRequest{Name: "server"},
		time.Minute).Result()
	check(err)
	if !strings.Contains(refusal.(*messages.Failure).Message, "join another before you remove it") {
		t.Errorf("the removal did not go by way of etcd's membership: %v", refusal)
	}

	check(server.Drain(ctx, 0))
	check(server.Stop())
	runsOn(start(config), "server")
}
