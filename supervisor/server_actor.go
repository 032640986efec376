package supervisor

import (
	"strconv"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/gateway"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
)

// recoveryBackoff spaces out the tries of a tree whose registrar has aborted.
var recoveryBackoff = kit.Backoff{First: 50 * time.Millisecond, Cap: 5 * time.Second}

// serverActor keeps a leader subtree for as long as the election says so.
type serverActor struct {
	config  ServerConfig
	outside *Server
	handle  *registry.Handle

	gateway *actor.PID
	links   uint64

	elected bool
	// leader is set from its start until it has stopped, and serving while it can take requests.
	leader  *actor.PID
	serving bool
	pause   *kit.Pending
	aborts  int
}

func (s *serverActor) Start(c *kit.Context) {
	config := gateway.Config{
		Registry: registrar.Client{PID: c.Below("leader/registrar"), Handle: s.handle},
		Ballot:   c.Below("leader/ballot"), Nodes: c.Below("leader/nodes"),
	}
	s.gateway = c.Spawn("gateway", func() kit.Actor { return gateway.New(config) })
	source := s.config.Election
	c.Spawn("election", func() kit.Actor { return &election{source: source} })

	accept := func(conn link.Conn) { c.Post("accept", func() { s.serve(c, conn) }) }
	s.outside.accept.Store(&accept)
}

func (s *serverActor) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *messages.Leadership:
		s.elected = message.Leading
		s.follow(c)
	case *messages.Serving:
		s.setServing(c, message.Serving && s.elected && !s.pause.Waiting())
	case *messages.Aborted:
		s.outside.ready.note(message.Failure, !message.Failure.Retryable())
		s.pause.Cancel()
		s.pause = c.After(recoveryBackoff.Delay(s.aborts, c.Random()), func() { s.follow(c) })
		s.aborts++
		s.follow(c)
	case *actor.Terminated:
		if message.Who.Equal(s.leader) {
			s.leader = nil
			s.setServing(c, false)
			s.follow(c)
		}
	case *messages.Resend:
		c.Send(s.gateway, &messages.Serving{Serving: s.serving})
	case *messages.Disconnect:
		c.StopChild(c.Sender())
	}
}

func (s *serverActor) Stop(*kit.Context) { s.outside.accept.Store(nil) }

// follow starts or stops the leader. There is never more than one, so the handle has one writer.
func (s *serverActor) follow(c *kit.Context) {
	switch wanted := s.elected && !s.pause.Waiting(); {
	case wanted && s.leader == nil:
		config, handle := s.config, s.handle
		s.leader = c.Spawn("leader", func() kit.Actor { return &leader{config: config, handle: handle} })
	case !wanted && s.leader != nil:
		s.setServing(c, false)
		c.StopChild(s.leader)
	}
}

func (s *serverActor) setServing(c *kit.Context, serving bool) {
	s.serving = serving
	c.Send(s.gateway, &messages.Serving{Serving: serving})
	if serving {
		s.aborts = 0
		s.outside.ready.note(nil, true)
	}
}

func (s *serverActor) serve(c *kit.Context, conn link.Conn) {
	if !s.serving {
		conn.Close()
		return
	}
	s.links++
	nodes := c.Below("leader/nodes")
	c.Spawn("link-"+strconv.FormatUint(s.links, 10), func() kit.Actor { return link.Serve(conn, nodes) })
}

// election tells its parent whether to lead.
type election struct {
	source Election
	cancel func()
}

func (e *election) Start(c *kit.Context) {
	tell := func(leading bool) { c.Send(c.Parent(), &messages.Leadership{Leading: leading}) }
	if e.source == nil {
		tell(true)
		return
	}
	e.cancel = e.source.Observe(func(leading bool) { c.Post("election", func() { tell(leading) }) })
}

func (*election) Receive(*kit.Context, proto.Message) {}

func (e *election) Stop(*kit.Context) {
	if e.cancel != nil {
		e.cancel()
	}
}
