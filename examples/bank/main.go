// Bank is one member of a cluster that keeps accounts, and serves them over HTTP.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"log"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/cmd/troupe/member"

	"example.com/bank/account"
)

var (
	name    = flag.String("name", "a", "the name of this member, and of its data directory")
	join    = flag.String("join", "", "a token, for all members but the first")
	listen  = flag.String("listen", "127.0.0.1:4848", "the address for other members")
	web     = flag.String("http", "127.0.0.1:8001", "the address for customers")
	version = flag.String("version", "1", "the version of the accounts' code")
	timeout = flag.Duration("timeout", 10*time.Second, "how long a request may take")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	account.Kind.Version = *version
	node, err := member.Start(ctx, actor.NewActorSystem(), member.Config{
		Name: *name, DataDir: *name, Join: *join, Listen: *listen, Kinds: troupe.Kinds(account.Kind),
	})
	check(err)
	cluster := troupe.On(node)
	check(cluster.Apply(ctx, troupe.Service("accounts").OnDemand(account.Kind)))

	accounts := cluster.Actors("accounts")
	http.Handle("GET /{name}", forward(accounts, &account.GetAccount{}))
	http.Handle("POST /{name}/deposit", forward(accounts, &account.Deposit{}))
	http.Handle("POST /{name}/transfer", forward(accounts, &account.Transfer{}))
	http.Handle("POST /{name}/schedule", forward(accounts, &account.Schedule{}))
	go func() { check(http.ListenAndServe(*web, nil)) }()
	check(node.Run(ctx))

	stop() // A second Ctrl-C ends the program without waiting for the accounts to move.
	leaving, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	check(errors.Join(node.Drain(leaving, 0), node.Stop()))
}

// forward sends the body of each request to an account, as a message like the one given.
func forward(accounts troupe.Actors, like proto.Message) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		message := proto.Clone(like)
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1024))
		if err == nil && r.Method == http.MethodPost {
			err = protojson.Unmarshal(body, message)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), *timeout)
		defer cancel()
		id := troupe.RequestID(r.Header.Get("Idempotency-Key"))
		reply, err := troupe.Request[proto.Message](ctx, accounts, r.PathValue("name"), message, id)
		switch {
		case err == nil:
			_ = json.NewEncoder(w).Encode(reply) // The customer may have gone.
		case errors.Is(err, troupe.ErrOutcomeUnknown):
			http.Error(w, err.Error(), http.StatusGatewayTimeout)
		case errors.Is(err, troupe.ErrNotDelivered):
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		default:
			http.Error(w, err.Error(), http.StatusUnprocessableEntity)
		}
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
