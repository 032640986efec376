// Actor-cluster is one process of a cluster that keeps an actor alive for each tenant, and one singleton.
// Each process is a Troupe server and agent, and calls any of the actors by its name.
//
// Start three, each in a terminal. The first prints the token that the others need:
//
//	go run ./examples/actor-cluster -dir data/a -name a
//	go run ./examples/actor-cluster -dir data/b -name b -join TOKEN
//	go run ./examples/actor-cluster -dir data/c -name c -join TOKEN
//
// Then type commands into any of them, kill one, and ask again:
//
//	deploy 200       declares the singleton, and the tenants t0 to t199
//	add NAME...      adds tenants, and remove takes them away
//	ask NAME...      asks those tenants where they are
//	ticket           asks the singleton for its next number
//
// Ctrl-C, or the end of the input, drains the process and stops it.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"os"
	"os/signal"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/cmd/troupe/member"
	"github.com/troupe/troupe/messages"
)

func main() {
	config := member.Config{
		Listen: "127.0.0.1:0", Kinds: troupe.Kinds(tenantKind, ticketsKind),
		Logger: hclog.New(&hclog.LoggerOptions{Level: hclog.Warn}),
	}
	flag.StringVar(&config.DataDir, "dir", "", "the data directory")
	flag.StringVar(&config.Name, "name", "", "the name of this process in the cluster")
	flag.StringVar(&config.Join, "join", "", "the token that the first process printed")
	flag.DurationVar(&config.NodeTimeout, "node-timeout", 3*time.Second, "how long a process may be silent")
	flag.Parse()
	if err := run(config); err != nil {
		log.Fatal(err)
	}
}

func run(config member.Config) error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	system := actor.NewActorSystem(actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger {
		return slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	}))
	self, err := member.Start(ctx, system, config)
	if err != nil {
		return err
	}
	if config.Join == "" {
		if err := printToken(ctx, self); err != nil {
			return errors.Join(err, self.Stop())
		}
	}
	fmt.Println("ready")
	go func() {
		defer stop()
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			if err := obey(ctx, troupe.On(self), input.Text()); err != nil {
				fmt.Println("error:", err)
			} else {
				fmt.Println("ok")
			}
		}
	}()
	if err := self.Run(ctx); err != nil {
		return errors.Join(err, self.Stop())
	}

	leaving, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	return errors.Join(self.Drain(leaving, 0), self.Stop())
}

func printToken(ctx context.Context, self *member.Member) error {
	response, err := self.Call(ctx, &messages.CreateTokenRequest{Role: messages.Role_ROLE_SERVER})
	if err == nil {
		fmt.Println("token", response.(*messages.CreateTokenResponse).Token)
	}
	return err
}
