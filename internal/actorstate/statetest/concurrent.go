package statetest

import (
	"fmt"
	"strconv"

	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe/internal/actorstate"
)

func (s *suite) server(n int) actorstate.Store {
	if n%2 == 0 {
		return s.Store
	}
	return s.Other
}

func concurrentCommitsAreAllStored(s *suite) {
	const writers, rounds = 8, 10
	var group errgroup.Group
	for n := range writers {
		group.Go(func() error {
			// Each has a shard of both services, and half of them name those in the other order.
			shards := []*key{Shard("a", n), Shard("b", n)}
			one, other, task := shards[n/2%2], shards[1-n/2%2], uint64(n+1)
			request := Request(First(one, task, writers), First(other, task, writers))
			for round := range rounds + 1 {
				committed, err := s.server(n).Commit(s.ctx, request)
				if err != nil {
					return err
				}
				if committed.Refusals[0]+committed.Refusals[1] != "" {
					return fmt.Errorf("refused: %q", committed.Refusals)
				}
				writes := []*write{Put(fmt.Sprint(round), "x"), Put("n", fmt.Sprint(round))}
				sequence := uint64(round + 2)
				request = Request(Next(one, task, sequence, writes...), Next(other, task, sequence, writes...))
			}
			return nil
		})
	}
	s.must(group.Wait())
	const actors = writers * (rounds + 1)
	s.lists(listed("a", writers, actors, 2*actors), listed("b", writers, actors, 2*actors))
	s.holds(Shard("b", writers-1), Put("n", fmt.Sprint(rounds-1)), Put("0", "x"))
}

// Tasks race for one shard. Each raises the fence, reads a counter, and adds to it until it is refused.
func aTakeoverLosesNoAcknowledgedWrite(s *suite) {
	const tasks, rounds = 12, 6
	shard := Shard("bank", 0)
	var acknowledged [tasks]int
	var group errgroup.Group
	group.SetLimit(3)
	for n := range tasks {
		group.Go(func() error {
			store, task := s.server(n), uint64(n+1)
			committed, err := store.Commit(s.ctx, Request(First(shard, task, 1)))
			if err != nil || committed.Refusals[0] != "" {
				return err
			}
			records, err := Load(s.ctx, store, shard, "counter")
			if err != nil {
				return err
			}
			counter, _ := strconv.Atoi(records[0]) // It is empty at first.
			for round := range uint64(rounds) {
				counter++
				next := Next(shard, task, round+2, Put("counter", fmt.Sprint(counter)))
				committed, err = store.Commit(s.ctx, Request(next))
				if err != nil || committed.Refusals[0] != "" {
					return err
				}
				acknowledged[n]++
			}
			return nil
		})
	}
	s.must(group.Wait())
	s.equal("the last task's writes", acknowledged[tasks-1], rounds)
	sum := 0
	for _, count := range acknowledged {
		sum += count
	}
	s.holds(shard, Put("counter", fmt.Sprint(sum)))
}
