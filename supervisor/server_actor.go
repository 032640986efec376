package supervisor

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/actorroutes"
	"github.com/troupe/troupe/actors/gateway"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/storage"
)

// recoveryBackoff spaces out the tries of a server whose registrar has aborted.
var recoveryBackoff = backoff.Policy{First: 50 * time.Millisecond, Cap: 5 * time.Second}

// serverActor keeps a leader subtree for as long as the election says so, and otherwise follows.
type serverActor struct {
	config ServerConfig
	server *Server

	gateway, actorRoutes, courier *actor.PID
	links                         uint64
	// followers are the links that other servers have dialled, and actorsLinks the actors links of agents.
	followers, actorsLinks []*actor.PID

	elected                 bool
	leader, replica, uplink optionalChild
	// serving is set while the leader can take requests, and following while the replica can.
	serving, following bool
	// directory is what the uplink last said.
	directory *plumbing.Directory
	// pause keeps the server from leading for a while after its registrar aborts, and aborts counts those in a row.
	pause  *kit.Pending
	aborts int
}

// optionalChild is a child that comes and goes. Its name is free only once it has stopped.
type optionalChild struct {
	pid      *actor.PID
	stopping bool
}

// ensure starts the child if it is wanted and absent, and stops it if it runs and is not wanted.
func (r *optionalChild) ensure(c *kit.Context, wanted bool, name string, produce func() kit.Actor) {
	switch {
	case wanted && r.pid == nil:
		r.pid = c.Spawn(name, produce)
	case !wanted && r.running():
		r.stopping = true
		c.StopChild(r.pid)
	}
}

func (r *optionalChild) running() bool { return r.pid != nil && !r.stopping }

func (s *serverActor) Start(c *kit.Context) {
	config := gateway.Config{
		Requests: &s.config.meter.Requests,
		Name:     cmp.Or(s.config.Name, s.config.Key),
		Registry: registrar.Client{PID: c.Descendant("leader/registrar"), Handle: s.server.handle},
		Ballot:   c.Descendant("leader/ballot"), Nodes: c.Descendant("leader/nodes"),
		Usage:   c.Descendant("leader/usage"),
		Replica: registrar.Client{PID: c.Descendant("replica"), Handle: s.server.handle},
		Uplink:  c.Descendant("uplink"), SecretsKey: s.config.secretsKey,
	}
	s.directory = &plumbing.Directory{}
	s.gateway = c.Spawn("gateway", func() kit.Actor { return gateway.New(config) })
	routes := c.Spawn("actor-routes", func() kit.Actor { return actorroutes.New(config.Registry, config.Replica) })
	s.actorRoutes = routes
	s.courier = c.Spawn("courier", func() kit.Actor { return s.server.courier.Actor(routes) })
	source := s.config.Election
	c.Spawn("election", func() kit.Actor { return &election{source: source} })

	accept := func(conn link.Conn, peer link.Peer) { c.Post("accept", func() { s.serveLink(c, conn, peer) }) }
	s.server.accept.Store(&accept)
}

func (s *serverActor) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Leadership:
		s.elected = message.Leading
		s.updateChildren(c)
	case *plumbing.Serving:
		s.onServing(c, message)
	case *plumbing.Directory:
		s.directory = message
		s.server.linked.Store(message.Leader != "")
		c.Send(s.gateway, message)
	case *plumbing.Aborted:
		s.server.ready.note(message.Failure, !message.Failure.Retryable())
		if s.elected && message.Failure.Code == messages.FailureCode_FAILURE_CODE_UNREADABLE {
			s.server.unreadable.note(message.Failure, true)
		}
		s.pause.Cancel()
		s.pause = c.After(recoveryBackoff.Delay(s.aborts, c.Random()), func() { s.updateChildren(c) })
		s.aborts++
		s.config.meter.Aborts.Add(1)
		s.updateChildren(c)
	case *actor.Terminated:
		s.onTerminated(c, message.Who)
	case *plumbing.Resend:
		s.announceRole(c)
		c.Send(s.gateway, s.directory)
		if c.Sender().Equal(s.actorRoutes) {
			// It has lost its watches. An agent makes its own again on a new link.
			s.actorsLinks = stopAll(c, s.actorsLinks)
			c.Send(s.courier, message)
		}
	case *plumbing.ActorsHello:
		s.actorsLinks = append(s.actorsLinks, c.Sender())
		if !s.serving {
			s.actorsLinks = stopAll(c, s.actorsLinks)
		}
	case *plumbing.Disconnect:
		c.StopChild(c.Sender())
	}
}

func (s *serverActor) Stop(*kit.Context) {
	s.server.accept.Store(nil)
	s.server.leading.Store(false)
	s.server.linked.Store(false)
}

// onServing records that the replica is ready, or that the leader is ready or has stopped.
func (s *serverActor) onServing(c *kit.Context, message *plumbing.Serving) {
	if message.Following {
		s.following = s.replica.running()
		c.Send(s.uplink.pid, &plumbing.Resend{})
	} else {
		s.serving = message.Leading && s.leader.running()
		if s.serving {
			s.aborts = 0
		}
	}
	s.updateChildren(c)
}

func (s *serverActor) onTerminated(c *kit.Context, pid *actor.PID) {
	s.followers = slices.DeleteFunc(s.followers, pid.Equal)
	s.actorsLinks = slices.DeleteFunc(s.actorsLinks, pid.Equal)
	for _, r := range []*optionalChild{&s.leader, &s.replica, &s.uplink} {
		if pid.Equal(r.pid) {
			*r = optionalChild{}
			s.updateChildren(c)
		}
	}
}

// updateChildren starts and stops children to match the election. The replica stays until the leader serves,
// so that reads carry on meanwhile, and is not started just to be stopped.
func (s *serverActor) updateChildren(c *kit.Context) {
	config := s.config
	handle := s.server.handle
	lead := s.elected && !s.pause.Waiting()
	s.leader.ensure(c, lead, "leader", func() kit.Actor { return &leader{config: config, handle: handle} })
	s.serving = s.serving && s.leader.running()

	shared, _ := config.Storage.(storage.Shared)
	follow := shared != nil && config.Election != nil && !s.serving && (!lead || s.replica.running())
	replica := registrar.Client{PID: c.Descendant("replica"), Handle: handle}
	s.replica.ensure(c, follow, "replica", func() kit.Actor { return registrar.NewReplica(shared, handle) })
	s.uplink.ensure(c, follow, "uplink", func() kit.Actor {
		return link.NewFollowerEnd(replica, config.Dialer, config.Key)
	})
	s.following = s.following && s.replica.running()

	if !s.serving {
		// Otherwise two servers could pass a request back and forth, each taking the other for the leader.
		s.followers = stopAll(c, s.followers)
		s.actorsLinks = stopAll(c, s.actorsLinks)
	}
	s.announceRole(c)
	if s.serving || s.following {
		s.server.ready.note(nil, true)
	}
}

// stopAll stops some children, and returns an empty list in their place.
func stopAll(c *kit.Context, children []*actor.PID) []*actor.PID {
	for _, pid := range children {
		c.StopChild(pid)
	}
	return children[:0]
}

// announceRole tells the actors that work in either role which one the server has.
func (s *serverActor) announceRole(c *kit.Context) {
	s.server.leading.Store(s.serving)
	role := &plumbing.Serving{Leading: s.serving, Following: s.following}
	c.Send(s.gateway, role)
	c.Send(s.actorRoutes, role)
}

func (s *serverActor) serveLink(c *kit.Context, conn link.Conn, peer link.Peer) {
	s.links++
	name := "link-" + strconv.FormatUint(s.links, 10)
	agent := peer.Role == messages.Role_ROLE_AGENT
	switch {
	case s.serving && agent:
		config := link.ServerConfig{
			Nodes: c.Descendant("leader/nodes"), Registry: s.server.handle, ActorState: s.config.ActorState,
			ActorRoutes: s.actorRoutes, Gateway: s.server.Gateway(), Usage: c.Descendant("leader/usage"),
		}
		c.Spawn(name, func() kit.Actor { return link.ServeAgent(conn, peer, config) })
	case s.serving && peer.Role == messages.Role_ROLE_SERVER:
		pid := c.Spawn(name, func() kit.Actor { return link.ServeFollower(conn, peer, s.server.handle, s.gateway) })
		s.followers = append(s.followers, pid)
	case s.following && agent:
		servers := s.server.handle.Snapshot().Directory().Servers
		link.Redirect(c, conn, &plumbing.Directory{Servers: servers, Leader: s.directory.Leader})
	default:
		conn.Close()
	}
}

// election tells its parent whether to lead.
type election struct {
	source Election
	cancel func()
}

func (e *election) Start(c *kit.Context) {
	tell := func(leading bool) { c.Send(c.Parent(), &plumbing.Leadership{Leading: leading}) }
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
