package actornode

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/troupe/troupe/bench/internal/lab"
)

const identityPrefix = "user-"

// Load is some callers that go round some identities. Each waits for a reply before it makes its next call.
type Load struct {
	Kind    string
	Callers int
	// The identities are numbered from First, and each gets one call in each round.
	First, Identities, Rounds int
	// Adds has each call add 1 to a counter, and not only read it. Count is what each counter holds beforehand.
	Adds  bool
	Count int
}

// Timing is how long a load took.
type Timing struct {
	Calls int
	Took  time.Duration
	// Median is that of a call. It is taken only of a lone caller.
	Median time.Duration
}

// Run makes a load's calls, and fails unless every reply is right.
func (n *Node) Run(load Load, timing *Timing) error {
	request, err := n.cluster.open(load.Kind)
	if err != nil {
		return err
	}
	*timing, err = load.run(request)
	return err
}

func (load Load) run(request requester) (Timing, error) {
	identities := make([]string, load.Identities)
	for i := range identities {
		identities[i] = identityPrefix + strconv.Itoa(load.First+i)
	}
	calls := load.Identities * load.Rounds
	// given has a place for each count that each counter is to reach.
	given := make([]atomic.Bool, calls)
	call := func(serial int) error {
		at := serial % load.Identities
		reply, err := request(identities[at], &number{Value: load.argument(serial)})
		if err == nil {
			err = load.check(serial, reply.Value, given)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", load.Kind, identities[at], err)
		}
		return nil
	}

	began := time.Now()
	if load.Callers == 1 {
		median, err := callAlone(calls, call)
		return Timing{Calls: calls, Took: time.Since(began), Median: median}, err
	}
	err := callTogether(load.Callers, calls, call)
	return Timing{Calls: calls, Took: time.Since(began)}, err
}

func (load Load) argument(serial int) uint64 {
	switch {
	case load.Kind == Echo:
		return uint64(serial)
	case load.Adds:
		return 1
	}
	return 0
}

// check judges a reply. Additions may overtake each other, but each must get a count of its own.
func (load Load) check(serial int, reply uint64, given []atomic.Bool) error {
	at := serial % load.Identities
	want := load.Count
	switch {
	case load.Kind == Echo:
		want = serial + load.First + at
	case load.Adds:
		round := int(reply) - load.Count - 1
		if round < 0 || round >= load.Rounds {
			return fmt.Errorf("the count is %d, after %d and up to %d additions", reply, load.Count, load.Rounds)
		}
		if given[round*load.Identities+at].Swap(true) {
			return fmt.Errorf("two additions have the count %d", reply)
		}
		return nil
	}
	if reply != uint64(want) {
		return fmt.Errorf("the reply is %d, and should be %d", reply, want)
	}
	return nil
}

func callAlone(calls int, call func(serial int) error) (median time.Duration, _ error) {
	times := make([]time.Duration, calls)
	for serial := range calls {
		began := time.Now()
		if err := call(serial); err != nil {
			return 0, err
		}
		times[serial] = time.Since(began)
	}
	return lab.Median(times), nil
}

func callTogether(callers, calls int, call func(serial int) error) error {
	group, ctx := errgroup.WithContext(context.Background())
	var taken atomic.Int64
	for range callers {
		group.Go(func() error {
			for ctx.Err() == nil {
				serial := int(taken.Add(1)) - 1
				if serial >= calls {
					break
				}
				if err := call(serial); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return group.Wait()
}

// echoOf returns what an Echo replies.
func echoOf(identity string, request *number) *number {
	own, _ := strconv.ParseUint(strings.TrimPrefix(identity, identityPrefix), 10, 64) // The caller notices a zero.
	return &number{Value: request.Value + own}
}
