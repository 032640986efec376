package embed

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/api/locator"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

const waitLimit = time.Minute

// host is a program with a server in its actor system.
type host struct {
	*testing.T
	ctx    context.Context
	system *actor.ActorSystem
	server *supervisor.Server
}

var quietly = actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) })

func newSystem() *actor.ActorSystem { return actor.NewActorSystem(quietly) }

func newHost(t *testing.T, system *actor.ActorSystem, config supervisor.ServerConfig) *host {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	t.Cleanup(cancel)
	h := &host{T: t, ctx: ctx, system: system}
	config.Logger = h.logger()
	server, err := supervisor.StartServer(system, config)
	h.check(err)
	h.server = server
	t.Cleanup(func() { h.check(server.Stop(ctx)) })
	h.check(server.Ready(ctx))
	return h
}

func (h *host) logger() hclog.Logger {
	return hclog.New(&hclog.LoggerOptions{Level: hclog.Warn, Output: h.Output()})
}

func (h *host) check(err error) {
	h.Helper()
	if err != nil {
		h.Fatal(err)
	}
}

func (h *host) node(name string, kinds ...hosted.Kind) *supervisor.Agent {
	h.Helper()
	return h.agent(h.system, supervisor.AgentConfig{Name: name, Kinds: kinds, Dialer: h.server.Dialer()})
}

func (h *host) agent(system *actor.ActorSystem, config supervisor.AgentConfig) *supervisor.Agent {
	h.Helper()
	config.Logger = h.logger()
	agent, err := supervisor.StartAgent(system, config)
	h.check(err)
	h.Cleanup(func() { h.check(agent.Stop(h.ctx)) })
	h.check(agent.Ready(h.ctx))
	return agent
}

func call[Response proto.Message](h *host, request proto.Message) Response {
	h.Helper()
	response, err := h.server.Call(h.ctx, request)
	h.check(err)
	return response.(Response)
}

func applying(spec *messages.ServiceSpec, items ...string) *messages.ApplyRequest {
	spec.Itemised = len(items) > 0
	return &messages.ApplyRequest{Services: []*messages.ServiceDeclaration{{Spec: spec, Items: items}}}
}

func (h *host) apply(spec *messages.ServiceSpec, items ...string) {
	h.Helper()
	call[*messages.ApplyResponse](h, applying(spec, items...))
}

// act and locate work on the service named s.
func (h *host) act(verb messages.Verb, items ...string) {
	h.Helper()
	call[*messages.ActResponse](h, &messages.ActRequest{
		Actions: []*messages.Action{{Name: "s", Verb: verb, Items: items}},
	})
}

func (h *host) wait(name string) *messages.ServiceStatus {
	h.Helper()
	status, err := h.server.Wait(h.ctx, "", name)
	h.check(err)
	return status
}

func (h *host) tasks(name string) []*messages.TaskInfo {
	h.Helper()
	return call[*messages.ListTasksResponse](h, &messages.ListTasksRequest{Name: name}).Tasks
}

// until returns a service's status once that passes a test.
func (h *host) until(name string, passes func(*messages.ServiceStatus) bool) *messages.ServiceStatus {
	h.Helper()
	watch := &messages.Watch{Timeout: durationpb.New(20 * time.Millisecond)}
	var status *messages.ServiceStatus
	for {
		response, err := h.server.Call(h.ctx, &messages.ListServicesRequest{
			Names: []string{name}, Watch: proto.CloneOf(watch),
		})
		if err != nil {
			h.Fatalf("%v; the last status is %v", err, status)
		}
		list := response.(*messages.ListServicesResponse)
		status, watch.AfterVersion = list.Services[0], list.Version
		if passes(status) {
			return status
		}
	}
}

func (h *host) waitsFor(name, reason string) *messages.ServiceStatus {
	h.Helper()
	return h.until(name, func(status *messages.ServiceStatus) bool { return strings.Contains(status.Reason, reason) })
}

func (h *host) locate(gateways ...*actor.PID) *locator.Locator {
	h.Helper()
	found, err := locator.Follow(h.system, "", "s", append(gateways, h.server.Gateway())...)
	h.check(err)
	h.Cleanup(func() { h.check(found.Stop(h.ctx)) })
	return found
}

// settled returns once a locator's knowledge passes a test.
func (h *host) settled(l *locator.Locator, passes func() bool) {
	h.Helper()
	for changed := l.Changed(); !passes(); changed = l.Changed() {
		next(h, changed)
	}
}

func next[T any](h *host, from <-chan T) T {
	h.Helper()
	select {
	case value := <-from:
		return value
	case <-h.ctx.Done():
		h.Fatal("nothing came in time")
		panic("unreachable")
	}
}

func (h *host) same(got, want any) {
	h.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		h.Errorf("got %v, want %v", got, want)
	}
}

func service(name, kind string) *messages.ServiceSpec {
	return &messages.ServiceSpec{Name: name, Template: &messages.TaskTemplate{Actor: &messages.ActorSpec{Kind: kind}}}
}

func job(kind string) *messages.ServiceSpec {
	spec := service("j", kind)
	spec.Mode, spec.Concurrency = messages.Mode_MODE_JOB, 100
	return spec
}

func counted(spec *messages.ServiceSpec, count uint32) *messages.ServiceSpec {
	spec.Count = &count
	return spec
}

// kind returns a kind of actor. Its receive function gets the ActorStart along with every message, including the
// ActorStart itself.
func kind(name, version string, receive func(c actor.Context, start *messages.ActorStart)) hosted.Kind {
	return hosted.Kind{Name: name, Version: version, Props: actor.PropsFromProducer(func() actor.Actor {
		var start *messages.ActorStart
		return actor.ReceiveFunc(func(c actor.Context) {
			if first, ok := c.Message().(*messages.ActorStart); ok {
				start = first
			}
			if start != nil {
				receive(c, start)
			}
		})
	})}
}

var (
	idler = kind("idler", "", func(actor.Context, *messages.ActorStart) {})
	quick = kind("quick", "", func(c actor.Context, _ *messages.ActorStart) {
		c.Send(c.Parent(), &messages.ActorDone{})
	})
)

// reportingKind returns a kind whose actors report each start and stop on a channel.
func reportingKind(version string, reports chan<- string) hosted.Kind {
	return kind("reporting", version, func(c actor.Context, start *messages.ActorStart) {
		switch message := c.Message().(type) {
		case *messages.ActorStart:
			reports <- fmt.Sprintf("%s%s starts on %s", start.Item, version, start.Node)
		case *messages.ActorStop:
			reports <- fmt.Sprintf("%s%s is told: %s", start.Item, version, message.Reason)
		case *actor.Stopped:
			reports <- fmt.Sprintf("%s%s has stopped", start.Item, version)
		}
	})
}

// reads checks that the next reports begin with these texts.
func (h *host) reads(reports <-chan string, entries ...string) {
	h.Helper()
	for _, want := range entries {
		if got := next(h, reports); !strings.HasPrefix(got, want) {
			h.Fatalf("got %q, want %q", got, want)
		}
	}
}

// inbox spawns an actor that sends a request, and passes on what comes of it. It takes a message only
// when the test does.
func (h *host) inbox(system *actor.ActorSystem, to *actor.PID, request proto.Message) <-chan proto.Message {
	received := make(chan proto.Message)
	pid := system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
		switch message := c.Message().(type) {
		case *actor.Started:
			c.Request(to, request)
		case *actor.Touch:
		case proto.Message:
			select {
			case received <- message:
			case <-h.Context().Done():
			}
		}
	}))
	h.Cleanup(func() { system.Root.Stop(pid) })
	return received
}

func kinds(all ...hosted.Kind) []hosted.Kind { return all }

// relay dials whichever server is the current one.
type relay struct {
	server *atomic.Pointer[supervisor.Server]
}

func (r relay) Dial(ctx context.Context, address string) (link.Conn, error) {
	return r.server.Load().Dialer().Dial(ctx, address)
}
