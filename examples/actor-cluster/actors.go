package main

import (
	"cmp"
	"fmt"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
)

var (
	tenantKind = troupe.Plain{
		Name: "tenant", Version: "1", Props: actor.PropsFromProducer(func() actor.Actor { return &tenant{} }),
	}
	ticketsKind = troupe.Kind[*wrapperspb.UInt64Value]{
		Name: "tickets", Version: "1",
		New: func(state *troupe.State[*wrapperspb.UInt64Value]) actor.Actor { return &tickets{issued: state} },
	}
)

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

// tickets is the singleton. Its count is stored before each reply, so no number is given twice or left out.
type tickets struct {
	life
	issued *troupe.State[*wrapperspb.UInt64Value]
}

func (t *tickets) Receive(c actor.Context) {
	t.follow(c)
	if _, ok := c.Message().(*emptypb.Empty); ok {
		t.issued.Value.Value++
		c.Respond(wrapperspb.String(fmt.Sprintf("ticket %d is from %s", t.issued.Value.Value, t.Node)))
	}
}
