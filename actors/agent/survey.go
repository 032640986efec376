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
	"github.com/troupe/troupe/internal/units"
	"github.com/troupe/troupe/messages"
)

const (
	probePause   = 2 * time.Second
	probeTimeout = 10 * time.Second
)

// Offer lists drivers as their node offers them until they have been probed.
func Offer(drivers map[string]driver.Driver) (states []*messages.DriverState) {
	for _, name := range slices.Sorted(maps.Keys(drivers)) {
		state := &messages.DriverState{Name: name}
		if host, acts := drivers[name].(builtin.Describer); acts {
			state.Actors = host.Describe()
		}
		if _, fickle := drivers[name].(driver.Prober); fickle {
			state.Problem = messages.Unprobed
		}
		if limited, ok := drivers[name].(driver.Caveater); ok {
			state.Caveat = clipped(limited.Caveat())
		}
		states = append(states, state)
	}
	return states
}

func clipped(text string) string {
	return units.Clip(text, messages.MaxDriverProblem)
}

// NewSurvey returns the actor that keeps the link told of which drivers work.
func NewSurvey(drivers map[string]driver.Driver, link *actor.PID) kit.Actor {
	return &survey{drivers: drivers, link: link, states: Offer(drivers)}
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
	c.Do("probe", probeTimeout, func(ctx context.Context) error { return prober.Probe(ctx) }, func(err error) {
		was, now := s.states[i], &messages.DriverState{Name: s.states[i].Name, Caveat: s.states[i].Caveat}
		if err != nil {
			now.Problem = clipped(err.Error())
		}
		switch {
		case now.Problem == "" && was.Problem != "":
			c.Log().Info("a driver is ready", "driver", now.Name)
		case now.Problem != "" && was.Problem == "":
			c.Log().Warn("a driver takes no tasks for now", "driver", now.Name, "reason", now.Problem)
		}
		s.states[i] = now
		c.Send(s.link, &messages.Drivers{Drivers: slices.Clone(s.states)})
		c.After(probePause, func() { s.probe(c, i, prober) })
	})
}
