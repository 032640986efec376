package supervisor

import (
	"cmp"
	"errors"
	"fmt"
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
		server, err := onlyServer(system)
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

	logger := cmp.Or(config.Logger, hclog.NewNullLogger()).Named("actor")
	if actors, err = agent.NewActorDriver(system, config.Name, config.Kinds, logger); err != nil {
		return nil, err
	}
	drivers := map[string]driver.Driver{messages.ActorDriver: actors}
	maps.Copy(drivers, config.Drivers)
	config.Drivers = drivers
	return actors, nil
}

// onlyServer returns the one server that runs in an actor system. Each has its gateway's proxy registered there.
func onlyServer(system *actor.ActorSystem) (*Server, error) {
	var servers []*Server
	for _, bucket := range system.ProcessRegistry.LocalPIDs.LocalPIDs {
		bucket.IterCb(func(_ string, process any) {
			if proxy, ok := process.(*gatewayProxy); ok && proxy.open.Load() {
				servers = append(servers, proxy.server)
			}
		})
	}
	if len(servers) != 1 {
		return nil, fmt.Errorf("an agent without a Dialer joins the one server in its actor system, "+
			"but there are %d: start one first, or set Dialer to a server's", len(servers))
	}
	return servers[0], nil
}
