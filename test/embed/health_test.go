package embed

import (
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

func TestAnActorSaysWhetherItIsHealthy(t *testing.T) {
	t.Parallel()
	h, parents := newHost(t, newSystem(), supervisor.ServerConfig{}), make(chan *actor.PID, 10)
	h.node("n", kind("patient", "", func(c actor.Context, start *messages.ActorStart) {
		if c.Message() == start {
			parents <- c.Parent()
		}
	}))
	spec := service("s", "patient")
	spec.Template.Health = &messages.HealthCheck{
		Probe: &messages.HealthCheck_Actor{Actor: true}, Interval: durationpb.New(10 * time.Millisecond),
		StartPeriod: durationpb.New(time.Hour),
	}
	h.apply(spec)
	parent, found := next(h, parents), h.locate()
	h.waitsFor("s", "its actor has not reported that it is healthy")
	h.same(found.Slot(0) == nil, true)

	h.system.Root.Send(parent, &messages.ActorHealthy{})
	h.wait("s")
	h.settled(found, func() bool { return found.Slot(0) != nil })

	h.system.Root.Send(parent, &messages.ActorUnhealthy{Reason: "no database"})
	parent = next(h, parents)
	h.same(h.tasks("s")[0].Reason, "it failed 3 health checks in a row: no database")
	h.settled(found, func() bool { return found.Slot(0) == nil })
	h.system.Root.Send(parent, &messages.ActorHealthy{})
	h.wait("s")

	// A version that never reports is rolled back.
	spec = proto.CloneOf(spec)
	spec.Template.Actor.Config, spec.Update = []byte("broken"), &messages.UpdatePolicy{
		Deadline: durationpb.New(time.Second),
	}
	h.apply(spec)
	next(h, parents)
	h.system.Root.Send(next(h, parents), &messages.ActorHealthy{})
	list := call[*messages.ListServicesResponse](h, &messages.ListServicesRequest{WithSpecs: true})
	h.same(string(list.Services[0].Spec.Template.Actor.Config), "")
}
