//go:build linux

package byname

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/bench/internal/actornode"
	"github.com/troupe/troupe/bench/internal/lab"
)

// failover measures how long actors are silent after the death of their member.
func failover(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	var samples []float64
	for range l.Size(5, 1) {
		err := l.InSublab(func(l *lab.Lab) error {
			took, err := killFollower(ctx, l)
			samples = append(samples, took.Seconds())
			return err
		})
		if err != nil {
			return nil, err
		}
	}
	return []lab.Row{l.Row("actor_failover", "s", slices.Max, samples, nil)}, nil
}

// killFollower returns the time from the kill until every counter has taken one more addition.
func killFollower(ctx context.Context, l *lab.Lab) (time.Duration, error) {
	members, err := startMembers(ctx, l, "a", "b", "c")
	if err != nil {
		return 0, err
	}
	var leader string
	if err := members[0].do("Leader", actornode.None{}, &leader); err != nil {
		return 0, err
	}
	followers := slices.DeleteFunc(members, func(n *node) bool { return n.config.Name == leader })
	caller, victim := followers[0], followers[1]

	identities := l.Size(1000, 100)
	load := actornode.Load{Kind: actornode.Counter, Callers: identities, Identities: identities, Rounds: 1, Adds: true}
	if _, err := caller.run(load); err != nil {
		return 0, err
	}
	census, err := victim.census()
	if err != nil {
		return 0, err
	}
	if census.Active == 0 {
		return 0, fmt.Errorf("member %s has none of the actors", victim.config.Name)
	}
	load.Count++
	began := time.Now()
	victim.Kill()
	_, err = caller.run(load)
	return time.Since(began), err
}

// startMembers starts a cluster in which each member is a server, and hosts actors.
func startMembers(ctx context.Context, l *lab.Lab, founder string, others ...string) ([]*node, error) {
	first, err := startNode(ctx, l, actornode.Config{Name: founder, Hosts: true})
	if err != nil {
		return nil, err
	}
	members := []*node{first}
	for _, name := range others {
		next, err := first.join(ctx, l, actornode.Config{Name: name, Hosts: true})
		if err != nil {
			return nil, err
		}
		members = append(members, next)
	}
	return members, nil
}
