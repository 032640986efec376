package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/messages"
)

var kinds = []hosted.Kind{
	{Name: "tenant", Version: "1", Props: actor.PropsFromProducer(func() actor.Actor { return &tenant{} })},
	{Name: "tickets", Version: "1", Props: actor.PropsFromProducer(func() actor.Actor { return &tickets{} })},
}

// life prints a line when a task's actor starts, and another when it stops.
type life struct{ *messages.ActorStart }

func (l *life) follow(c actor.Context) {
	say := func(what string) {
		fmt.Println(what, cmp.Or(l.Item, l.Service), l.Fence, time.Now().Format(time.RFC3339Nano))
	}
	switch message := c.Message().(type) {
	case *messages.ActorStart:
		l.ActorStart = message
		say("started")
	case *actor.Stopped:
		if l.ActorStart != nil {
			say("stopped")
		}
	}
}

type tenant struct{ life }

// Receive takes and replies with protobuf messages, since only those can be sent to another process.
func (t *tenant) Receive(c actor.Context) {
	t.follow(c)
	if _, ok := c.Message().(*emptypb.Empty); ok {
		c.Respond(wrapperspb.String(t.Item + " is on " + t.Node))
	}
}

// tickets is the singleton. Its count restarts with each new task, so each ticket begins with the task's fencing
// number, which only rises.
type tickets struct {
	life
	issued int
}

func (t *tickets) Receive(c actor.Context) {
	t.follow(c)
	if _, ok := c.Message().(*emptypb.Empty); ok {
		t.issued++
		c.Respond(wrapperspb.String(fmt.Sprintf("ticket %d.%d is from %s", t.Fence, t.issued, t.Node)))
	}
}
