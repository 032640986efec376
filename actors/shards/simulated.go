package shards

import (
	stdcontext "context"

	"github.com/troupe/troupe/internal/named"
)

// simulatedCourier is an actor's courier in a simulation. That has one thread, so a call that blocked would never end.
type simulatedCourier struct{ named.Courier }

func (simulatedCourier) Do(stdcontext.Context, named.Call) named.Result {
	panic("troupetest: an actor has made a call that blocks: use troupe.Ask or troupe.Tell there")
}
