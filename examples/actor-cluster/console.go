package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/messages"
)

// timeout is longer than it takes to replace the actors of a process that has died.
const timeout = time.Minute

func obey(ctx context.Context, cluster *troupe.Cluster, line string) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	command, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
	switch names := strings.Fields(rest); command {
	case "deploy":
		count, err := strconv.Atoi(rest)
		if err != nil {
			return errors.New("deploy takes the number of tenants")
		}
		return deploy(ctx, cluster, count)
	case "add":
		return cluster.AddItems(ctx, "tenants", names...)
	case "remove":
		return cluster.RemoveItems(ctx, "tenants", names...)
	case "ask":
		for _, name := range names {
			if err := askTenant(ctx, cluster, name); err != nil {
				return err
			}
		}
		return nil
	case "ticket":
		// The singleton has state, so Troupe tries again by itself, and the request takes effect once.
		return ask(ctx, cluster.Actors("tickets"), "")
	}
	return errors.New("the commands are deploy N, add NAME..., remove NAME..., ask NAME... and ticket")
}

func deploy(ctx context.Context, cluster *troupe.Cluster, count int) error {
	var tenants []string
	for i := range count {
		tenants = append(tenants, "t"+strconv.Itoa(i))
	}
	// A lost actor is not replaced until its grace period is over.
	shortGrace := func(spec *messages.ServiceSpec) {
		spec.Template.Stop = &messages.StopPolicy{Grace: durationpb.New(time.Second)}
	}
	return cluster.Apply(ctx,
		troupe.Service("tenants").Run(tenantKind).Each(tenants...).With(shortGrace),
		troupe.Service("tickets").Run(ticketsKind).With(shortGrace))
}

// askTenant asks again if the tenant may have moved with the question. A tenant has no state, so Troupe does not know
// that this does no harm.
func askTenant(ctx context.Context, cluster *troupe.Cluster, name string) error {
	for {
		err := ask(ctx, cluster.Actors("tenants"), name)
		if !errors.Is(err, troupe.ErrOutcomeUnknown) || ctx.Err() != nil {
			return err
		}
	}
}

func ask(ctx context.Context, actors troupe.Actors, name string) error {
	reply, err := troupe.Request[*wrapperspb.StringValue](ctx, actors, name, &emptypb.Empty{})
	if err == nil {
		fmt.Println("answer", reply.Value)
	}
	return err
}
