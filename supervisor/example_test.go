package supervisor_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/actors/ballot/voter"
	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/api/locator"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func quietSystem() *actor.ActorSystem {
	return actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.DiscardHandler)
	}))
}

// each declares one actor of a kind for each item.
func each(name string, mode messages.Mode, kind string, items ...string) *messages.ApplyRequest {
	return &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Items: items, Spec: &messages.ServiceSpec{
		Name: name, Mode: mode, Itemised: true,
		Template: &messages.TaskTemplate{Actor: &messages.ActorSpec{Kind: kind}},
	}}}}
}

var greeter = hosted.Kind{Name: "greeter", Props: actor.PropsFromFunc(func(c actor.Context) {
	if start, ok := c.Message().(*messages.ActorStart); ok {
		fmt.Println("hello,", start.Item)
		c.Send(c.Parent(), &messages.ActorDone{})
	}
})}

func stop(ctx context.Context, stopping func(context.Context) error) {
	if err := stopping(ctx); err != nil {
		panic(err)
	}
}

// A cluster in one process runs a job of actors.
func Example() {
	ctx, system := context.Background(), quietSystem()
	server := must(supervisor.StartServer(system, supervisor.ServerConfig{}))
	defer stop(ctx, server.Stop)
	agent := must(supervisor.StartAgent(system, supervisor.AgentConfig{Kinds: []hosted.Kind{greeter}}))
	defer stop(ctx, agent.Stop)
	if err := agent.Ready(ctx); err != nil {
		panic(err)
	}

	must(server.Call(ctx, each("greet", messages.Mode_MODE_JOB, "greeter", "Ada", "Alan")))
	fmt.Println(must(server.Wait(ctx, "", "greet")).Succeeded, "succeeded")
	// Unordered output:
	// hello, Ada
	// hello, Alan
	// 2 succeeded
}

// A service keeps an actor alive for each item, and a locator finds it.
func Example_locator() {
	ctx, system := context.Background(), quietSystem()
	server := must(supervisor.StartServer(system, supervisor.ServerConfig{}))
	defer stop(ctx, server.Stop)
	tenant := actor.PropsFromProducer(func() actor.Actor {
		var name string
		return actor.ReceiveFunc(func(c actor.Context) {
			switch message := c.Message().(type) {
			case *messages.ActorStart:
				name = message.Item
			case string:
				c.Respond(name + " got " + message)
			}
		})
	})
	agent := must(supervisor.StartAgent(system, supervisor.AgentConfig{
		Kinds: []hosted.Kind{{Name: "tenant", Props: tenant}},
	}))
	defer stop(ctx, agent.Stop)
	if err := agent.Ready(ctx); err != nil {
		panic(err)
	}
	must(server.Call(ctx, each("tenants", messages.Mode_MODE_REPLICATED, "tenant", "acme", "globex")))

	tenants := must(locator.Follow(system, "", "tenants", server.Gateway()))
	defer stop(ctx, tenants.Stop)
	for changed := tenants.Changed(); tenants.Item("globex") == nil; changed = tenants.Changed() {
		<-changed
	}
	fmt.Println(must(system.Root.RequestFuture(tenants.Item("globex"), "an order", time.Minute).Result()))
	// Output: globex got an order
}

// An actor submits a job by message, and hears it end.
func ExampleServer_Gateway() {
	ctx, system := context.Background(), quietSystem()
	server := must(supervisor.StartServer(system, supervisor.ServerConfig{}))
	defer stop(ctx, server.Stop)
	agent := must(supervisor.StartAgent(system, supervisor.AgentConfig{Kinds: []hosted.Kind{greeter}}))
	defer stop(ctx, agent.Stop)
	if err := agent.Ready(ctx); err != nil {
		panic(err)
	}

	heard := make(chan any, 1)
	system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
		switch message := c.Message().(type) {
		case *actor.Started:
			c.Request(server.Gateway(), each("greet", messages.Mode_MODE_JOB, "greeter", "Grace"))
		case *messages.ApplyResponse:
			c.Request(server.Gateway(), &messages.SubscribeRequest{Names: []string{"greet"}})
		case *messages.Notification:
			if status := message.Services[0]; status.Readiness != messages.Readiness_READINESS_NOT_YET {
				heard <- status.State
				c.Stop(c.Self())
			}
		case *messages.Failure:
			heard <- message
		}
	}))
	fmt.Println(<-heard)
	// Output:
	// hello, Grace
	// SERVICE_STATE_SUCCEEDED
}

// A voter spends a budget that it keeps in the registry, and fails the tasks that are beyond it.
func ExampleServerConfig_voters() {
	ctx, system := context.Background(), quietSystem()
	budget := voter.Voter{Name: "budget", Vote: func(_ context.Context, ballot voter.Ballot) voter.Vote {
		// The same task may be asked about again, so the state says who has paid and not how many.
		switch payer := string(ballot.State.Get("payer")); payer {
		case "", ballot.Task.Item:
			ballot.State.Put("payer", []byte(ballot.Task.Item))
			return voter.Vote{}
		default:
			return voter.Vote{No: "the budget went to " + payer}
		}
	}}
	server := must(supervisor.StartServer(system, supervisor.ServerConfig{Voters: []voter.Voter{budget}}))
	defer stop(ctx, server.Stop)
	agent := must(supervisor.StartAgent(system, supervisor.AgentConfig{Kinds: []hosted.Kind{greeter}}))
	defer stop(ctx, agent.Stop)
	if err := agent.Ready(ctx); err != nil {
		panic(err)
	}

	must(server.Call(ctx, each("first", messages.Mode_MODE_JOB, "greeter", "Ada")))
	must(server.Wait(ctx, "", "first"))
	must(server.Call(ctx, each("second", messages.Mode_MODE_JOB, "greeter", "Alan")))
	_, err := server.Wait(ctx, "", "second")
	fmt.Println(err)
	// Output:
	// hello, Ada
	// second has failed: 1 of 1 slot failed; slot 0: the budget went to Ada
}

// The API is served under a path of the host's own HTTP server.
func ExampleServer_mountingTheAPI() {
	ctx := context.Background()
	server := must(supervisor.StartServer(quietSystem(), supervisor.ServerConfig{}))
	defer stop(ctx, server.Stop)
	if err := server.Ready(ctx); err != nil {
		panic(err)
	}
	routes := http.NewServeMux()
	routes.Handle("/troupe/", http.StripPrefix("/troupe", api.NewHandler(server, nil)))
	web := httptest.NewTLSServer(routes)
	defer web.Close()

	viewer := must(server.Call(ctx, &messages.CreateTokenRequest{
		Role: messages.Role_ROLE_VIEWER,
	})).(*messages.CreateTokenResponse)
	for _, token := range []string{"", viewer.Token} {
		request := must(http.NewRequest(http.MethodPost, web.URL+"/troupe/troupe.v1.TroupeService/ListPools",
			strings.NewReader("{}")))
		request.Header = http.Header{"Content-Type": {"application/json"}, "Authorization": {"Bearer " + token}}
		response, err := web.Client().Do(request)
		if err != nil {
			panic(err)
		}
		must(io.Copy(io.Discard, response.Body))
		response.Body.Close()
		fmt.Println(response.Status)
	}
	// Output:
	// 401 Unauthorized
	// 200 OK
}
