package supervisor

import (
	"context"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/messages"
)

func TestAnAgentThatStopsStillStoresAndAnswersTheCallInHand(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	entered, proceed := make(chan struct{}), make(chan struct{})
	note := troupe.Kind[*wrapperspb.StringValue]{
		Name: "note", New: func(state *troupe.State[*wrapperspb.StringValue]) actor.Actor {
			return actor.ReceiveFunc(func(c actor.Context) {
				if text, ok := c.Message().(*wrapperspb.StringValue); ok {
					close(entered)
					<-proceed
					state.Value.Value = text.Value
					c.Respond(text)
				}
			})
		},
	}
	system := logbridge.NewActorSystem(hclog.NewNullLogger())
	server, err := StartServer(system, ServerConfig{})
	check(err)
	defer func() { check(server.Stop(ctx)) }()
	agent, err := StartAgent(system, AgentConfig{Kinds: troupe.Kinds(note)})
	check(err)
	check(agent.Ready(ctx))
	patient := func(spec *messages.ServiceSpec) {
		spec.Template.Stop = &messages.StopPolicy{Grace: durationpb.New(time.Minute)}
	}
	check(troupe.On(agent).Apply(ctx, troupe.Service("notes").Run(note).With(patient)))

	write := func(from troupe.Node) error {
		_, err := troupe.Request[*wrapperspb.StringValue](ctx, troupe.On(from).Actors("notes"), "", wrapperspb.String("text"))
		return err
	}
	answered, stopped := make(chan error, 1), make(chan error, 1)
	go func() { answered <- write(server) }()
	<-entered
	go func() { stopped <- agent.Stop(ctx) }()
	<-agent.tree.Stopped()
	close(proceed)
	check(<-answered)
	check(<-stopped)
	stored := mustCall[*messages.ListActorStateResponse](t, server, &messages.ListActorStateRequest{})
	if len(stored.Services) != 1 || stored.Services[0].Actors != 1 {
		t.Errorf("the store has %v", stored.Services)
	}
	if err := write(agent); err == nil || troupe.MayHaveTakenEffect(err) {
		t.Errorf("a call from an agent that has stopped: %v", err)
	}
}
