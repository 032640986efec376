// This program uses every Go name that the released manual shows. It is built, and never run.
// Add to it at each release. A line may change only beside an upgrade step in the changelog.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent/docker"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/actors/agent/process"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/api/dashboard"
	"github.com/troupe/troupe/api/locator"
	"github.com/troupe/troupe/cmd/troupe/member"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/bolt"
	"github.com/troupe/troupe/registrar/storage/etcd"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/supervisor"
)

var (
	ctx    = context.Background()
	system = actor.NewActorSystem()
	logger = hclog.Default()
	kinds  = []hosted.Kind{{Name: "greeter", Version: "2", Props: actor.PropsFromFunc(greet), StopsItself: true}}
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	if len(os.Args) > 1 {
		check(process.Keep(os.Args[2:]))
		return
	}
	store := must(bolt.Open("registry"))
	defer store.Close()
	server := must(supervisor.StartServer(system, supervisor.ServerConfig{
		Name: "one", Storage: store, Logger: logger, SecretsKey: make([]byte, 32), Voters: voters,
		GatewayName: "troupe",
	}))
	check(server.Ready(ctx))
	agent := startAgent(server.Dialer())

	declare(server)
	find(server.Gateway())
	serve(server)
	join()

	check(server.Drain(ctx, agent.Name(), time.Minute))
	must(server.Call(ctx, &messages.ChangeNodeRequest{Name: agent.Name(), Verb: messages.NodeVerb_NODE_VERB_RESUME}))
	check(errors.Join(agent.Stop(ctx), server.Stop(ctx)))
}

func startAgent(dialer link.Dialer) *supervisor.Agent {
	agent := must(supervisor.StartAgent(system, supervisor.AgentConfig{
		Name:      "one",
		Resources: &messages.Resources{CpuMillis: 1000, MemoryBytes: 1 << 30},
		Journal:   memory.New(),
		Dialer:    dialer,
		Logger:    logger,
		Kinds:     kinds,
		Driver:    must(process.New(process.Config{Dir: "tasks", KeeperCommand: []string{os.Args[0], "keeper"}})),
		Drivers:   map[string]driver.Driver{"docker": must(docker.New(docker.Config{})), "own": ownDriver{}},
	}))
	check(agent.Ready(ctx))
	return agent
}

var _ = []supervisor.ServerConfig{
	{Storage: must(etcd.Start(ctx, etcd.Config{}))},
	{Storage: must(etcd.Connect(ctx, etcd.ClientConfig{}))},
}

func declare(server *supervisor.Server) {
	job := &messages.ServiceSpec{Name: "greet", Mode: messages.Mode_MODE_JOB, Itemised: true,
		Template: &messages.TaskTemplate{Actor: &messages.ActorSpec{Kind: "greeter", KeepOnDisconnect: true}}}
	own := &messages.ServiceSpec{Name: "own", Mode: messages.Mode_MODE_REPLICATED,
		Template: &messages.TaskTemplate{Custom: &messages.CustomDriver{Name: "own"}}}
	_, err := server.Call(ctx, &messages.ApplyRequest{
		RequestId: "first",
		Retry:     true,
		Services:  []*messages.ServiceDeclaration{{Spec: job, Items: []string{"Ada", "Alan"}}, {Spec: own}},
	})
	if failure, ok := errors.AsType[*messages.Failure](err); ok && failure.Retryable() {
		return
	}
	for _, verb := range []messages.Verb{messages.Verb_VERB_ADD_ITEMS, messages.Verb_VERB_REMOVE_ITEMS} {
		must(server.Call(ctx, &messages.ActRequest{Actions: []*messages.Action{{Name: "greet", Verb: verb}}}))
	}
	must(server.Call(ctx, &messages.ListTasksRequest{Name: "greet", PageSize: 100}))
	must(server.Call(ctx, &messages.GetVoterStateRequest{Voter: "seats"}))
	must(server.Call(ctx, &messages.EditVoterStateRequest{Voter: "seats", Put: []*messages.Entry{{Key: "limit"}}}))
	fmt.Println(must(server.Wait(ctx, "", "greet")).Succeeded)
}

func greet(c actor.Context) {
	switch message := c.Message().(type) {
	case *messages.ActorStart:
		fmt.Println(message.Slot, message.Item, message.Attempt, message.Fence)
		fmt.Println(message.Grants, message.Ports, message.Env, message.Config)
		c.Send(c.Parent(), &messages.ActorHealthy{})
		c.Send(c.Parent(), &messages.ActorUnhealthy{})
		c.Send(c.Parent(), &messages.ActorDone{})
	case *messages.ActorStop:
		c.Send(c.Parent(), &messages.ActorFailed{Reason: message.Reason, ExitCode: 3})
	}
}

func find(gateway *actor.PID) {
	tenants := must(locator.Follow(system, "", "tenants", gateway))
	<-tenants.Changed()
	for _, pid := range []*actor.PID{tenants.Item("acme"), tenants.Slot(0)} {
		system.Root.Send(pid, "hello")
	}
	check(tenants.Stop(ctx))

	system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
		switch message := c.Message().(type) {
		case *actor.Started:
			c.Request(gateway, &messages.SubscribeRequest{Names: []string{"greet"}})
			c.Request(gateway, &messages.LogsRequest{Name: "greet"})
		case *messages.Notification:
			fmt.Println(message.Resync, message.Services[0].Readiness == messages.Readiness_READINESS_NOT_YET)
		case *messages.EndOfStream:
			c.Request(gateway, &messages.BackupRequest{})
		case *messages.ApplyResponse, *messages.Failure:
			c.Request(gateway, &messages.UnsubscribeRequest{})
		}
	}))
}

func serve(server *supervisor.Server) {
	calls := api.NewHandler(server, logger)
	routes := http.NewServeMux()
	routes.Handle("/troupe/", http.StripPrefix("/troupe", calls))
	routes.Handle("/dashboard/", http.StripPrefix("/dashboard", dashboard.NewHandler(calls)))
}

func join() {
	self := must(member.Start(ctx, system, member.Config{
		DataDir: "data", Name: "two", Listen: "10.0.0.5:4848", Join: "token", AgentOnly: true, Kinds: kinds,
		NodeTimeout: time.Minute, Logger: logger,
	}))
	created := must(self.Call(ctx, &messages.CreateTokenRequest{Role: messages.Role_ROLE_VIEWER}))
	useClient(must(api.NewClient(api.ClientConfig{Token: created.(*messages.CreateTokenResponse).Token})))
	check(errors.Join(self.Run(ctx), self.Drain(ctx, 0), self.Stop()))
	fmt.Println(self.Name(), self.Gateway())
}
