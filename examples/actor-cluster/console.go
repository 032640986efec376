package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe/api/locator"
	"github.com/troupe/troupe/cmd/troupe/member"
	"github.com/troupe/troupe/messages"
)

// timeout is longer than it takes to replace the actors of a process that has died.
const timeout = time.Minute

type console struct {
	system           *actor.ActorSystem
	self             *member.Member
	tenants, tickets *locator.Locator
}

func newConsole(system *actor.ActorSystem, self *member.Member) (c *console, err error) {
	c = &console{system: system, self: self}
	if c.tenants, err = locator.Follow(system, "", "tenants", self.Gateway()); err == nil {
		c.tickets, err = locator.Follow(system, "", "tickets", self.Gateway())
	}
	return c, err
}

func (c *console) obey(ctx context.Context, line string) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	command, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
	switch names := strings.Fields(rest); command {
	case "deploy":
		count, err := strconv.Atoi(rest)
		if err != nil {
			return errors.New("deploy takes the number of tenants")
		}
		return c.deploy(ctx, count)
	case "add":
		return c.change(ctx, messages.Verb_VERB_ADD_ITEMS, names)
	case "remove":
		return c.change(ctx, messages.Verb_VERB_REMOVE_ITEMS, names)
	case "ask":
		for _, name := range names {
			if err := c.ask(ctx, c.tenants, func() *actor.PID { return c.tenants.Item(name) }); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
		return nil
	case "ticket":
		return c.ask(ctx, c.tickets, func() *actor.PID { return c.tickets.Slot(0) })
	}
	return errors.New("the commands are deploy N, add NAME..., remove NAME..., ask NAME... and ticket")
}

func (c *console) deploy(ctx context.Context, count int) error {
	// The grace period is short, because a lost actor is not replaced until that is over.
	running := func(kind string) *messages.TaskTemplate {
		return &messages.TaskTemplate{
			Actor: &messages.ActorSpec{Kind: kind}, Stop: &messages.StopPolicy{Grace: durationpb.New(time.Second)},
		}
	}
	tenants := &messages.ServiceDeclaration{
		Spec: &messages.ServiceSpec{Name: "tenants", Itemised: true, Template: running("tenant")},
	}
	for i := range count {
		tenants.Items = append(tenants.Items, "t"+strconv.Itoa(i))
	}
	singleton := &messages.ServiceDeclaration{
		Spec: &messages.ServiceSpec{Name: "tickets", Template: running("tickets")},
	}
	return c.write(ctx, func(id string, retry bool) proto.Message {
		return &messages.ApplyRequest{
			RequestId: id, Retry: retry, Services: []*messages.ServiceDeclaration{tenants, singleton},
		}
	})
}

func (c *console) change(ctx context.Context, verb messages.Verb, items []string) error {
	return c.write(ctx, func(id string, retry bool) proto.Message {
		return &messages.ActRequest{
			RequestId: id, Retry: retry, Actions: []*messages.Action{{Name: "tenants", Verb: verb, Items: items}},
		}
	})
}

// write retries a request until a leader answers. The request ID keeps it from being applied twice.
func (c *console) write(ctx context.Context, request func(id string, retry bool) proto.Message) error {
	for id, retry := rand.Text(), false; ; retry = true {
		_, err := c.self.Call(ctx, request(id, retry))
		if err == nil || ctx.Err() != nil || !messages.AsFailure(err).Retryable() {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

// ask finds an actor and asks it. It tries again while there is no such actor, or the known one does not answer.
func (c *console) ask(ctx context.Context, in *locator.Locator, find func() *actor.PID) error {
	for ctx.Err() == nil {
		changed := in.Changed()
		if pid := find(); pid != nil {
			reply, _ := c.system.Root.RequestFuture(pid, &emptypb.Empty{}, time.Second).Result()
			if text, ok := reply.(*wrapperspb.StringValue); ok {
				fmt.Println("answer", text.Value)
				return nil
			}
		}
		select {
		case <-changed:
		case <-time.After(time.Second):
		}
	}
	return ctx.Err()
}
