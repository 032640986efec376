// Embed counts the words of some lines, with one actor for each line, in a cluster of one process.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"strings"
	"sync/atomic"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

var lines = []string{
	"All the world's a stage,", "And all the men and women merely players;",
	"They have their exits and their entrances",
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	var words atomic.Int64
	counter := actor.PropsFromFunc(func(c actor.Context) {
		if start, ok := c.Message().(*messages.ActorStart); ok {
			words.Add(int64(len(strings.Fields(start.Item))))
			c.Send(c.Parent(), &messages.ActorDone{})
		}
	})

	system := actor.NewActorSystem()
	server, err := supervisor.StartServer(system, supervisor.ServerConfig{})
	if err != nil {
		return err
	}
	agent, err := supervisor.StartAgent(system, supervisor.AgentConfig{
		Kinds: []hosted.Kind{{Name: "counter", Props: counter}},
	})
	if err != nil {
		return err
	}
	if err := agent.Ready(ctx); err != nil {
		return err
	}

	job := &messages.ServiceSpec{
		Name: "count", Mode: messages.Mode_MODE_JOB, Itemised: true,
		Template: &messages.TaskTemplate{Actor: &messages.ActorSpec{Kind: "counter"}},
	}
	_, err = server.Call(ctx, &messages.ApplyRequest{
		Services: []*messages.ServiceDeclaration{{Spec: job, Items: lines}},
	})
	if err != nil {
		return err
	}
	status, err := server.Wait(ctx, "", "count")
	if err == nil {
		fmt.Printf("%d actors counted %d words\n", status.Succeeded, words.Load())
	}
	return errors.Join(err, agent.Stop(ctx), server.Stop(ctx))
}
