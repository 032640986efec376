//go:build linux

package byname

import (
	"context"
	"errors"

	"github.com/troupe/troupe/bench/internal/actornode"
	"github.com/troupe/troupe/bench/internal/lab"
)

var millionRows = []string{
	"actor_million_memory", "actor_million_heap", "actor_million_store_memory", "actor_million_store_disk",
}

// million gives each of a million identities a stored count, and measures what they take while all are active.
func million(ctx context.Context, l *lab.Lab) ([]lab.Row, error) {
	p, err := startTroupe(ctx, l)
	if err != nil {
		return nil, err
	}
	first := actornode.Load{Kind: actornode.Counter, Callers: 1, Identities: 1, Rounds: 1, Adds: true}
	if _, err := p.caller.run(first); err != nil {
		return nil, err
	}
	residentBefore, residentErr := p.host.resident()
	before, err := p.expectActors(1)
	if err := errors.Join(err, residentErr); err != nil {
		return nil, err
	}

	load := first
	load.Callers, load.First, load.Identities = 1024, 1, l.Size(1_000_000, 2000)
	timing, err := p.timed("actor_million", load)
	if err != nil {
		return nil, err
	}
	resident, residentErr := p.host.resident()
	storeResident, storeErr := p.caller.resident()
	storeDisk, diskErr := lab.DiskUsage(p.caller.config.Dir)
	after, err := p.expectActors(1 + load.Identities)
	if err := errors.Join(err, residentErr, storeErr, diskErr); err != nil {
		return nil, err
	}
	if err := p.expectStored(ctx, readsAfter(load)); err != nil {
		return nil, err
	}

	forEach := func(bytes int64) float64 { return float64(bytes) / float64(load.Identities) }
	const mebibyte = 1 << 20
	return []lab.Row{
		{Name: "actor_million", Unit: "s", Troupe: timing.Took.Seconds()},
		{Name: "actor_million_memory", Unit: "bytes/actor", Troupe: forEach(resident - residentBefore)},
		{Name: "actor_million_heap", Unit: "bytes/actor", Troupe: forEach(after.LiveBytes - before.LiveBytes)},
		{Name: "actor_million_store_memory", Unit: "MiB", Troupe: float64(storeResident) / mebibyte},
		{Name: "actor_million_store_disk", Unit: "MiB", Troupe: float64(storeDisk) / mebibyte},
	}, nil
}
