package supervisor

import (
	"cmp"
	"errors"
	"maps"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent"
	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/internal/machine"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/memory"
)

// complete fills in what a host has left out. It returns the actor driver, if there is to be one.
func (config *AgentConfig) complete(system *actor.ActorSystem) (actors agent.ActorDriver, err error) {
	if system == nil {
		return nil, errors.New("an agent needs an actor system")
	}
	if config.Name == "" {
		config.Name = machine.Name()
	}
	if config.Resources == nil {
		if config.Resources, err = machine.Resources(0, 0, nil); err != nil {
			return nil, err
		}
	}
	if config.Journal == nil {
		config.Journal = memory.New()
	}
	if config.Dialer == nil {
		server, err := serverListOf(system).only()
		if err != nil {
			return nil, err
		}
		config.Dialer = server.Dialer()
	}
	for name, d := range config.Drivers {
		if d == nil || name == messages.ActorDriver {
			return nil, errors.New("an agent's Drivers may hold neither nil nor the name actor, which is for its Kinds")
		}
	}
	if len(config.Kinds) == 0 && (config.Driver != nil || len(config.Drivers) > 0) {
		return nil, nil
	}

	if actors, err = agent.NewActorDriver(system, config.Name, config.Kinds, cmp.Or(config.Logger, hclog.NewNullLogger()).Named("actor")); err != nil {
		return nil, err
	}
	drivers := map[string]driver.Driver{messages.ActorDriver: actors}
	maps.Copy(drivers, config.Drivers)
	config.Drivers = drivers
	return actors, nil
}
