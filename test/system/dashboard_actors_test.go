//go:build system

package system

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/api"
	"github.com/troupe/troupe/api/dashboard"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
	"github.com/troupe/troupe/test/internal/lab"
)

func TestDashboardShowsWhatActorsDo(t *testing.T) {
	l := lab.New(t)
	opened := make(chan struct{})
	open := sync.OnceFunc(func() { close(opened) })
	door := troupe.Stateless{Name: "door", New: func(*troupe.Self) actor.Actor {
		return actor.ReceiveFunc(func(c actor.Context) {
			knock, _ := c.Message().(*wrapperspb.StringValue)
			switch knock.GetValue() {
			case "wait":
				<-opened
			case "refuse":
				c.Respond(errors.New("no"))
			}
		})
	}}
	system := actor.NewActorSystem()
	server, err := supervisor.StartServer(system, supervisor.ServerConfig{})
	l.Must(err)
	defer func() { l.Must(server.Stop(context.Background())) }()
	agent, err := supervisor.StartAgent(system, supervisor.AgentConfig{Kinds: troupe.Kinds(door)})
	l.Must(err)
	defer func() { l.Must(agent.Stop(context.Background())) }()
	defer open()
	l.Must(agent.Ready(t.Context()))
	cluster := troupe.On(server)
	l.Must(cluster.Apply(t.Context(), troupe.Service("doors").OnDemand(door)))
	created, err := server.Call(t.Context(), &messages.CreateTokenRequest{Role: messages.Role_ROLE_VIEWER})
	l.Must(err)

	desktop, b := newDesktop(l)
	host := serveOn(desktop, dashboard.NewHandler(api.NewHandler(server, nil)))
	defer host.Close()
	b.Open(host.URL + "/#/services/default/doors")
	b.Await("document.activeElement.name", "token")
	b.Type(created.(*messages.CreateTokenResponse).Token)
	b.Press("Enter")
	b.Shows("main", "64 of 64 healthy")

	knock := func(identity, how string) error {
		return troupe.Send(t.Context(), cluster.Actors("doors"), identity, wrapperspb.String(how))
	}
	for i := range 20 {
		l.Must(knock(fmt.Sprint("door", i%5), "pass"))
	}
	if err := knock("door0", "refuse"); !errors.Is(err, troupe.ErrRefused) {
		t.Fatalf("a refusal: %v", err)
	}
	waited := make(chan error, 3)
	for range cap(waited) {
		go func() { waited <- knock("door1", "wait") }()
	}
	b.Shows("main", "Active 5", "In mailboxes 3", "21 in all Failed calls 1", "5 in all Mean latency", "99% of calls within")

	open()
	for range cap(waited) {
		l.Must(<-waited)
	}
	b.Shows("main", "In mailboxes 0", "24 in all")
}
