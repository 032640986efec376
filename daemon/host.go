package daemon

import (
	"context"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/actors/ballot/voter"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// Host is what a program that embeds a daemon brings. Such a daemon runs no other tasks than the host's,
// and leaves the process's memory alone.
type Host struct {
	// System is nil if the daemon is the program.
	System      *actor.ActorSystem
	Kinds       []hosted.Kind
	Drivers     map[string]driver.Driver
	Voters      []voter.Voter
	GatewayName string
}

func (d *Daemon) hosted() bool { return d.config.Host.System != nil }

// Server returns the server's actors, or nil for an agent.
func (d *Daemon) Server() *supervisor.Server {
	if d.server == nil {
		return nil
	}
	return d.server.actors.Load()
}

// Call answers a request as a server's API would.
func (d *Daemon) Call(ctx context.Context, request proto.Message) (proto.Message, error) {
	return d.server.Call(ctx, request)
}

// Drain empties a server's own node until its next start.
func (d *Daemon) Drain(ctx context.Context, jobs time.Duration) error {
	if err := d.memory.change(func(s *state) { s.Drained = true }); err != nil {
		return err
	}
	return d.Server().Drain(ctx, d.Name, jobs)
}

func (s *server) undrain(ctx context.Context) error {
	if !s.memory.get().Drained {
		return nil
	}
	err := s.persist(ctx, noQuorum, func() error {
		_, err := s.Call(ctx, &messages.ChangeNodeRequest{Name: s.Name, Verb: messages.NodeVerb_NODE_VERB_RESUME})
		return err
	})
	if err != nil && !failed(err, messages.FailureCode_FAILURE_CODE_NOT_FOUND) {
		return err
	}
	return s.memory.change(func(now *state) { now.Drained = false })
}
