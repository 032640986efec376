package member_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/api/locator"
	"github.com/troupe/troupe/cmd/troupe/member"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/messages"
)

// counter adds what it is sent to its state, and answers with the sum.
var counter = troupe.Kind[*wrapperspb.Int64Value]{
	Name: "counter",
	New: func(state *troupe.State[*wrapperspb.Int64Value]) actor.Actor {
		return actor.ReceiveFunc(func(c actor.Context) {
			if add, ok := c.Message().(*wrapperspb.Int64Value); ok {
				state.Value.Value += add.Value
				c.Respond(wrapperspb.Int64(state.Value.Value))
			}
		})
	},
}

// cluster is a server that hosts no kinds. Each member has an actor system of its own.
type cluster struct {
	*testing.T
	ctx    context.Context
	server *member.Member
}

func newCluster(t *testing.T) *cluster {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	t.Cleanup(cancel)
	c := &cluster{T: t, ctx: ctx}
	c.server, _ = c.start(member.Config{DataDir: t.TempDir(), Name: "server", Listen: "127.0.0.1:0"})
	return c
}

func (c *cluster) check(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *cluster) start(config member.Config) (*member.Member, *actor.ActorSystem) {
	system := logbridge.NewActorSystem(hclog.NewNullLogger())
	m, err := member.Start(c.ctx, system, config)
	c.check(err)
	c.Cleanup(func() { c.check(m.Stop()) })
	return m, system
}

func (c *cluster) token(role messages.Role) *messages.CreateTokenResponse {
	response, err := c.server.Call(c.ctx, &messages.CreateTokenRequest{Role: role})
	c.check(err)
	return response.(*messages.CreateTokenResponse)
}

func (c *cluster) agentConfig(name string, kinds ...troupe.AnyKind) member.Config {
	return member.Config{
		DataDir: c.TempDir(), Name: name, AgentOnly: true, Kinds: troupe.Kinds(kinds...),
		Join: c.token(messages.Role_ROLE_AGENT).Token,
	}
}

// add adds one to each of some counters, and expects them all to have the sum.
func (c *cluster) add(from *member.Member, sum int64) {
	c.Helper()
	for i := range 16 {
		got, err := troupe.Request[*wrapperspb.Int64Value](
			c.ctx, troupe.On(from).Actors("counters"), fmt.Sprint("counter-", i), wrapperspb.Int64(1))
		c.check(err)
		if got.Value != sum {
			c.Fatalf("counter %d has %d when %s asks, and not %d", i, got.Value, from.Name(), sum)
		}
	}
}

func TestMembersWithoutAServerApplyCallAndDrain(t *testing.T) {
	c := newCluster(t)
	firstConfig := c.agentConfig("first", counter)
	first, _ := c.start(firstConfig)
	caller, system := c.start(c.agentConfig("caller"))
	c.check(troupe.On(first).Apply(c.ctx, troupe.Service("counters").OnDemand(counter).Shards(4)))
	c.check(troupe.On(caller).Wait(c.ctx, "counters"))
	c.add(first, 1)
	c.add(caller, 2)
	c.add(c.server, 3)

	shards, err := locator.Follow(system, "", "counters", caller.Gateway())
	c.check(err)
	defer func() { c.check(shards.Stop(c.ctx)) }()
	otherThan := func(old *actor.PID) *actor.PID {
		for {
			changed := shards.Changed()
			if pid := shards.Slot(0); pid != nil && !pid.Equal(old) {
				return pid
			}
			select {
			case <-changed:
			case <-c.ctx.Done():
				t.Fatal("the locator has not found the shard")
			}
		}
	}
	before := otherThan(nil)

	second, _ := c.start(c.agentConfig("second", counter))
	c.check(first.Drain(c.ctx, 0))
	c.add(caller, 4)
	otherThan(before)

	// The first takes tasks again after its next start, or the second could not drain to it.
	c.check(first.Stop())
	c.start(firstConfig)
	c.check(second.Drain(c.ctx, 0))
	c.add(second, 5)
}

func TestANodeHasOnlyItsOwnRightsUnlessItHasAToken(t *testing.T) {
	c := newCluster(t)
	spec := func(name string, change func(*messages.ServiceSpec)) *messages.ApplyRequest {
		spec := &messages.ServiceSpec{
			Name: name, Stopped: true, Template: &messages.TaskTemplate{Actor: &messages.ActorSpec{Kind: "counter"}},
		}
		if change != nil {
			change(spec)
		}
		return &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Spec: spec}}}
	}
	act := func(name string, verb messages.Verb) *messages.ActRequest {
		return &messages.ActRequest{Actions: []*messages.Action{{Name: name, Verb: verb}}}
	}
	process := func(s *messages.ServiceSpec) { s.Template = &messages.TaskTemplate{Shell: "true"} }
	secret := func(s *messages.ServiceSpec) { s.Template.SecretEnv = map[string]string{"KEY": "key"} }
	_, err := c.server.Call(c.ctx, spec("web", process))
	c.check(err)

	node, _ := c.start(c.agentConfig("node", counter))
	for _, request := range []proto.Message{
		spec("own", nil), act("own", messages.Verb_VERB_REMOVE), &messages.ListNodesRequest{},
		&messages.ListServicesRequest{}, &messages.ListServersRequest{},
	} {
		_, err := node.Call(c.ctx, request)
		c.check(err)
	}
	for want, request := range map[string]proto.Message{
		"apply a service that is not of an actor kind": spec("shell", process),
		`kind "other", which is missing from`: spec("other", func(s *messages.ServiceSpec) {
			s.Template.Actor.Kind = "other"
		}),
		"has secret_env": spec("own", secret),
		"has preempt":    spec("own", func(s *messages.ServiceSpec) { s.Preempt = true }),
		"replaces other services": spec("own", func(s *messages.ServiceSpec) {
			s.Placement = &messages.Placement{Replaces: []string{"web"}}
		}),
		"publishes a port": spec("own", func(s *messages.ServiceSpec) {
			s.Template.Ports = []*messages.Port{{Name: "http", Publications: []*messages.Publication{{Number: 80}}}}
		}),
		"apply pools":             &messages.ApplyRequest{Pools: []*messages.PoolDeclaration{{Name: "pool"}}},
		"may not change web":      spec("web", nil),
		"change web, which":       act("web", messages.Verb_VERB_REMOVE),
		"use VERB_ROLLBACK":       act("own", messages.Verb_VERB_ROLLBACK),
		"read specs":              &messages.ListServicesRequest{WithSpecs: true},
		"call CreateToken":        &messages.CreateTokenRequest{Role: messages.Role_ROLE_ADMIN},
		"call RemoveServer":       &messages.RemoveServerRequest{Name: "server"},
		"call SetSecret":          &messages.SetSecretRequest{Name: "key"},
		"call ReadOutput":         &messages.ReadOutputRequest{},
		"may not change a node":   &messages.ChangeNodeRequest{Name: "server", Verb: messages.NodeVerb_NODE_VERB_DRAIN},
		"drain or resume itself ": &messages.ChangeNodeRequest{Name: "node", Verb: messages.NodeVerb_NODE_VERB_LABEL},
	} {
		_, err := node.Call(c.ctx, request)
		if err == nil || messages.AsFailure(err).Code != messages.FailureCode_FAILURE_CODE_FORBIDDEN ||
			!strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "member.Config.Token") {
			t.Errorf("want a refusal with %q, got %v", want, err)
		}
	}

	token, config := c.token(messages.Role_ROLE_ADMIN), c.agentConfig("admin", counter)
	config.Token = token.Token
	admin, _ := c.start(config)
	for _, request := range []proto.Message{
		act("web", messages.Verb_VERB_REMOVE), &messages.CreateTokenRequest{Role: messages.Role_ROLE_VIEWER},
		&messages.RevokeTokenRequest{Id: token.Id},
		// Its own rights outlast the token.
		spec("own", nil),
	} {
		_, err := admin.Call(c.ctx, request)
		c.check(err)
	}
	if _, err := admin.Call(c.ctx, spec("shell", process)); err == nil || !strings.Contains(err.Error(), "revoked") {
		t.Errorf("with a token that was revoked: %v", err)
	}
}
