package supervisor

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/actors/gateway"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/backoff"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar"
	"github.com/troupe/troupe/registrar/registry"
	"github.com/troupe/troupe/registrar/storage"
)

// recoveryBackoff spaces out the tries of a server whose registrar has aborted.
var recoveryBackoff = backoff.Policy{First: 50 * time.Millisecond, Cap: 5 * time.Second}

// serverActor keeps a leader subtree for as long as the election says so, and otherwise follows.
type serverActor struct {
	config  ServerConfig
	outside *Server
	handle  *registry.Handle

	gateway *actor.PID
	links   uint64
	// followers are the links that other servers have dialled.
	followers []*actor.PID

	elected                 bool
	leader, replica, uplink role
	// serving is set while the leader can take requests, and following while the replica can.
	serving, following bool
	// directory is what the uplink last said.
	directory *plumbing.Directory
	pause     *kit.Pending
	aborts    int
}

// role is a child that comes and goes. Its name is free only once it has stopped.
type role struct {
	pid      *actor.PID
	stopping bool
}

func (r *role) keep(c *kit.Context, wanted bool, name string, produce func() kit.Actor) {
	switch {
	case wanted && r.pid == nil:
		r.pid = c.Spawn(name, produce)
	case !wanted && r.running():
		r.stopping = true
		c.StopChild(r.pid)
	}
}

func (r *role) running() bool { return r.pid != nil && !r.stopping }

func (s *serverActor) Start(c *kit.Context) {
	config := gateway.Config{
		Requests: &s.config.meter.Requests,
		Name:     cmp.Or(s.config.Name, s.config.Key),
		Registry: registrar.Client{PID: c.Descendant("leader/registrar"), Handle: s.handle},
		Ballot:   c.Descendant("leader/ballot"), Nodes: c.Descendant("leader/nodes"),
		Replica: registrar.Client{PID: c.Descendant("replica"), Handle: s.handle}, Uplink: c.Descendant("uplink"), SecretsKey: s.config.key,
	}
	s.directory = &plumbing.Directory{}
	s.gateway = c.Spawn("gateway", func() kit.Actor { return gateway.New(config) })
	source := s.config.Election
	c.Spawn("election", func() kit.Actor { return &election{source: source} })

	accept := func(conn link.Conn, peer link.Peer) { c.Post("accept", func() { s.serve(c, conn, peer) }) }
	s.outside.accept.Store(&accept)
}

func (s *serverActor) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.Leadership:
		s.elected = message.Leading
		s.settle(c)
	case *plumbing.Serving:
		s.heard(c, message)
	case *plumbing.Directory:
		s.directory = message
		s.outside.linked.Store(message.Leader != "")
		c.Send(s.gateway, message)
	case *plumbing.Aborted:
		s.outside.ready.note(message.Failure, !message.Failure.Retryable())
		if s.elected && message.Failure.Code == messages.FailureCode_FAILURE_CODE_UNREADABLE {
			s.outside.unfit.note(message.Failure, true)
		}
		s.pause.Cancel()
		s.pause = c.After(recoveryBackoff.Delay(s.aborts, c.Random()), func() { s.settle(c) })
		s.aborts++
		s.config.meter.Aborts.Add(1)
		s.settle(c)
	case *actor.Terminated:
		s.forget(c, message.Who)
	case *plumbing.Resend:
		s.tellGateway(c)
		c.Send(s.gateway, s.directory)
	case *plumbing.Disconnect:
		c.StopChild(c.Sender())
	}
}

func (s *serverActor) Stop(*kit.Context) {
	s.outside.accept.Store(nil)
	s.outside.leading.Store(false)
	s.outside.linked.Store(false)
}

// heard takes in that the replica is ready, or that the leader is or has ceased to be.
func (s *serverActor) heard(c *kit.Context, news *plumbing.Serving) {
	if news.Following {
		s.following = s.replica.running()
		c.Send(s.uplink.pid, &plumbing.Resend{})
	} else if s.serving = news.Serving && s.leader.running(); s.serving {
		s.aborts = 0
	}
	s.settle(c)
}

func (s *serverActor) forget(c *kit.Context, pid *actor.PID) {
	s.followers = slices.DeleteFunc(s.followers, pid.Equal)
	for _, r := range []*role{&s.leader, &s.replica, &s.uplink} {
		if pid.Equal(r.pid) {
			*r = role{}
			s.settle(c)
		}
	}
}

// settle starts and stops children to match the election. The replica stays until the leader serves,
// so that reads carry on meanwhile, and is not started just to be stopped.
func (s *serverActor) settle(c *kit.Context) {
	config, handle := s.config, s.handle
	lead := s.elected && !s.pause.Waiting()
	s.leader.keep(c, lead, "leader", func() kit.Actor { return &leader{config: config, handle: handle} })
	s.serving = s.serving && s.leader.running()

	shared, _ := config.Storage.(storage.Shared)
	follow := shared != nil && config.Election != nil && !s.serving && (!lead || s.replica.running())
	replica := registrar.Client{PID: c.Descendant("replica"), Handle: handle}
	s.replica.keep(c, follow, "replica", func() kit.Actor { return registrar.NewReplica(shared, handle) })
	s.uplink.keep(c, follow, "uplink", func() kit.Actor { return link.NewFollowerEnd(replica, config.Dialer, config.Key) })
	s.following = s.following && s.replica.running()

	if !s.serving {
		// Otherwise two servers could pass a request back and forth, each taking the other for the leader.
		for _, pid := range s.followers {
			c.StopChild(pid)
		}
		s.followers = nil
	}
	s.tellGateway(c)
	if s.serving || s.following {
		s.outside.ready.note(nil, true)
	}
}

func (s *serverActor) tellGateway(c *kit.Context) {
	s.outside.leading.Store(s.serving)
	c.Send(s.gateway, &plumbing.Serving{Serving: s.serving, Following: s.following})
}

func (s *serverActor) serve(c *kit.Context, conn link.Conn, peer link.Peer) {
	s.links++
	name, handle := "link-"+strconv.FormatUint(s.links, 10), s.handle
	switch agent := peer.Role == messages.Role_ROLE_AGENT; {
	case s.serving && agent:
		nodes := c.Descendant("leader/nodes")
		c.Spawn(name, func() kit.Actor { return link.ServeAgent(conn, peer, nodes) })
	case s.serving && peer.Role == messages.Role_ROLE_SERVER:
		gatewayPID := s.gateway
		s.followers = append(s.followers, c.Spawn(name, func() kit.Actor { return link.ServeFollower(conn, peer, handle, gatewayPID) }))
	case s.following && agent:
		link.Redirect(c, conn, &plumbing.Directory{Servers: handle.Snapshot().Directory().Servers, Leader: s.directory.Leader})
	default:
		conn.Close()
	}
}
