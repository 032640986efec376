package actornode

import (
	"errors"
	"sync"
	"testing"
)

// counters adds what step makes of each addition, to counts that begin at 2.
func counters(step func(uint64) uint64) requester {
	var mu sync.Mutex
	counts := map[string]uint64{}
	return func(identity string, request *number) (*number, error) {
		mu.Lock()
		defer mu.Unlock()
		counts[identity] += step(request.Value)
		return &number{Value: 2 + counts[identity]}, nil
	}
}

func TestALoadPassesOnlyIfEveryReplyIsRight(t *testing.T) {
	echo := func(identity string, request *number) (*number, error) { return echoOf(identity, request), nil }
	misrouted := func(_ string, request *number) (*number, error) { return echo("user-5", request) }
	failing := func(string, *number) (*number, error) { return nil, errors.New("no") }
	once := func(n uint64) uint64 { return n }
	twice := func(n uint64) uint64 { return 2 * n }
	var firstOnly sync.Once
	losing := func(n uint64) (step uint64) {
		firstOnly.Do(func() { step = n })
		return step
	}
	for _, test := range []struct {
		name    string
		load    Load
		request requester
		passes  bool
	}{
		{"echoes", Load{Kind: Echo, Callers: 1, Identities: 3}, echo, true},
		{"the wrong actor", Load{Kind: Echo, Callers: 4, Identities: 3}, misrouted, false},
		{"an error", Load{Kind: Echo, Callers: 1, Identities: 3}, failing, false},
		{"additions", Load{Kind: Counter, Callers: 4, Identities: 3, Adds: true, Count: 2}, counters(once), true},
		{"doubled additions", Load{Kind: Counter, Callers: 4, Identities: 3, Adds: true, Count: 2}, counters(twice), false},
		{"lost additions", Load{Kind: Counter, Callers: 4, Identities: 1, Adds: true, Count: 2}, counters(losing), false},
		{"reads", Load{Kind: Counter, Callers: 4, Identities: 3, Count: 2}, counters(once), true},
		{"a lost count", Load{Kind: Counter, Callers: 4, Identities: 3, Count: 3}, counters(once), false},
	} {
		test.load.First, test.load.Rounds = 5, 10
		if _, err := test.load.run(test.request); (err == nil) != test.passes {
			t.Errorf("%s: got %v", test.name, err)
		}
	}
}
