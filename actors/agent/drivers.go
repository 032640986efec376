package agent

import (
	"context"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/actors/agent/internal/actordriver"
	"github.com/troupe/troupe/actors/agent/internal/router"
)

// CombineDrivers returns one driver for several, which are by the names that [messages.TaskTemplate.Driver] returns.
func CombineDrivers(drivers map[string]driver.Driver) driver.Driver { return router.New(drivers) }

// ActorDriver runs the tasks that are actors.
type ActorDriver interface {
	driver.Driver
	// Close stops every actor as its spec says, and waits for them. When ctx ends, so does their grace.
	Close(ctx context.Context) error
}

// NewActorDriver returns that of a node. The system's remote, if it is to have one, must have started.
func NewActorDriver(system *actor.ActorSystem, node string, kinds []hosted.Kind, log hclog.Logger) (ActorDriver, error) {
	d, err := actordriver.New(system, node, kinds, log)
	if err != nil {
		return nil, err
	}
	return d, nil
}
