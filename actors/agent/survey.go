package agent

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/internal/builtin"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
)

const (
	probePause   = 2 * time.Second
	probeTimeout = 10 * time.Second
)

// DriverStates lists drivers as their node offers them until they have been probed.
func DriverStates(drivers map[string]driver.Driver) (states []*messages.DriverState) {
	for _, name := range slices.Sorted(maps.Keys(drivers)) {
		state := &messages.DriverState{Name: name, ProcessVolumes: hasProcessVolumes(name, drivers[name])}
		if host, acts := drivers[name].(builtin.ActorHost); acts {
			state.Actors = host.Describe()
		}
		// Processes need nothing that may be missing at first, so their tasks do not wait for a probe.
		if _, fickle := drivers[name].(driver.Prober); fickle && name != messages.ProcessDriver {
			state.Problem = plumbing.NotProbedYet
		}
		if limited, ok := drivers[name].(driver.CaveatReporter); ok {
			state.Caveat = clipped(limited.Caveat())
		}
		states = append(states, state)
	}
	return states
}

func hasProcessVolumes(name string, d driver.Driver) bool {
	refuser, mayRefuse := d.(builtin.VolumeRefuser)
	return name == messages.ProcessDriver && (!mayRefuse || !refuser.RefusesVolumes())
}

func clipped(text string) string {
	return units.Truncate(text, validate.MaxDriverProblem)
}

// NeedsDriverMonitor reports whether any of the drivers is one to probe.
func NeedsDriverMonitor(drivers map[string]driver.Driver) bool {
	for _, d := range drivers {
		if _, able := d.(driver.Prober); able {
			return true
		}
	}
	return false
}

// NewDriverMonitor returns the actor that keeps the link told of which drivers work.
func NewDriverMonitor(drivers map[string]driver.Driver, link *actor.PID) kit.Actor {
	return &survey{drivers: drivers, link: link, states: DriverStates(drivers)}
}

type survey struct {
	drivers map[string]driver.Driver
	link    *actor.PID
	states  []*messages.DriverState
}

func (s *survey) Start(c *kit.Context) {
	for i, state := range s.states {
		if prober, fickle := s.drivers[state.Name].(driver.Prober); fickle {
			s.probe(c, i, prober)
		}
	}
}

func (*survey) Receive(*kit.Context, proto.Message) {}

// probe sends its finding even if that is no news, since the link may have restarted.
func (s *survey) probe(c *kit.Context, i int, prober driver.Prober) {
	look := func(ctx context.Context) (*messages.DriverState, error) { return examine(ctx, prober), nil }
	kit.Go(c, "probe", probeTimeout, look, func(now *messages.DriverState, err error) {
		was := s.states[i]
		if err != nil {
			now = &messages.DriverState{Problem: clipped(err.Error()), Caveat: was.Caveat}
		}
		now.Name, now.ProcessVolumes = was.Name, hasProcessVolumes(was.Name, s.drivers[was.Name])
		switch {
		case now.Problem == "" && was.Problem != "":
			c.Log().Info("a driver is ready", "driver", now.Name)
		case now.Problem != "" && was.Problem == "":
			c.Log().Warn("a driver takes no tasks for now", "driver", now.Name, "reason", now.Problem)
		}
		s.states[i] = now
		c.Send(s.link, &plumbing.Drivers{Drivers: slices.Clone(s.states)})
		c.After(probePause, func() { s.probe(c, i, prober) })
	})
}

// examine asks a driver whether it works, what it cannot do, and which external volumes it has.
func examine(ctx context.Context, prober driver.Prober) *messages.DriverState {
	state := &messages.DriverState{}
	err := prober.Probe(ctx)
	if lister, able := prober.(builtin.VolumeLister); able && err == nil {
		var names []string
		names, err = lister.ExternalVolumes(ctx)
		// No job file can ask for one whose name is not valid.
		names = slices.DeleteFunc(names, func(name string) bool { return validate.Name(name) != nil })
		slices.Sort(names)
		state.ExternalVolumes = names[:min(len(names), validate.MaxExternalVolumes)]
	}
	if err != nil {
		state.Problem = clipped(err.Error())
	}
	if limited, ok := prober.(driver.CaveatReporter); ok {
		state.Caveat = clipped(limited.Caveat())
	}
	return state
}
