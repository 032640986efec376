//go:build linux

package byname

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/troupe/troupe/bench/internal/actornode"
	"github.com/troupe/troupe/bench/internal/lab"
)

// pair is a process that calls and one that has all the actors. With Troupe the caller is the server, so the host
// reaches its store through a socket, as the peer's host reaches Redis.
type pair struct {
	lab          *lab.Lab
	caller, host *node
}

func startTroupe(ctx context.Context, l *lab.Lab) (_ *pair, err error) {
	p := &pair{lab: l}
	p.caller, err = startNode(ctx, l, actornode.Config{Name: "caller"})
	if err != nil {
		return nil, err
	}
	p.host, err = p.caller.join(ctx, l, actornode.Config{Name: "host", Hosts: true, AgentOnly: true})
	return p, err
}

// startStock starts Proto.Actor's cluster, with a Redis if the kind needs one.
func startStock(ctx context.Context, l *lab.Lab, kind string) (_ *pair, err error) {
	host := actornode.Config{Name: "host", Stock: true, Hosts: true}
	if kind == actornode.Counter {
		host.RedisAddress, host.RedisPassword, err = startRedis(ctx, l)
		if err != nil {
			return nil, err
		}
	}
	p := &pair{lab: l}
	p.host, err = startNode(ctx, l, host)
	if err != nil {
		return nil, err
	}
	p.caller, err = p.host.join(ctx, l, actornode.Config{Name: "caller", Stock: true})
	return p, err
}

// timed runs a load. If profiles were asked for, it saves those of Troupe's processes under a name.
func (p *pair) timed(name string, load actornode.Load) (actornode.Timing, error) {
	if err := p.profile("StartProfile", name, ".pprof"); err != nil {
		return actornode.Timing{}, err
	}
	timing, err := p.caller.run(load)
	if err != nil {
		return timing, err
	}
	return timing, p.profile("EndProfile", name, "_heap.pprof")
}

func (p *pair) profile(command, name, suffix string) error {
	if p.lab.Profiles == "" || p.host.config.Stock {
		return nil
	}
	for _, n := range []*node{p.caller, p.host} {
		path := filepath.Join(p.lab.Profiles, name+"_"+n.config.Name+suffix)
		if err := n.do(command, path, &actornode.None{}); err != nil {
			return err
		}
	}
	return nil
}

// expectActors fails unless the host has started so many actors, and still has them all.
func (p *pair) expectActors(want int) (actornode.Census, error) {
	census, err := p.host.census()
	if err == nil && (census.Activations != want || census.Active != want) {
		err = fmt.Errorf("the host started %d actors and has %d, for %d identities",
			census.Activations, census.Active, want)
	}
	return census, err
}

// expectStored kills the host, starts it again, and fails unless a load of reads finds its counts.
func (p *pair) expectStored(ctx context.Context, reads actornode.Load) (err error) {
	p.host.Kill()
	p.host, err = startNode(ctx, p.lab, p.host.config)
	if err != nil {
		return err
	}
	if p.host.config.Stock {
		// Its client knows only the member that it was given.
		p.caller.Kill()
		p.caller, err = p.host.join(ctx, p.lab, p.caller.config)
		if err != nil {
			return err
		}
	}
	if _, err := p.caller.run(reads); err != nil {
		return fmt.Errorf("after a restart of the host: %w", err)
	}
	return nil
}
