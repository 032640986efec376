package link

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/actorstate"
	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/registrar/registry"
)

// helloTimeout is how long a link may stay open without being welcomed.
const helloTimeout = 30 * time.Second

// ServerConfig is what the leader's ends of agents' links work through.
type ServerConfig struct {
	Nodes    *actor.PID
	Registry *registry.Handle

	// The rest is for actors links. ActorState may be nil.
	ActorState                  actorstate.Store
	ActorRoutes, Gateway, Usage *actor.PID
}

// ServeAgent returns the leader's end of any of an agent's links. It passes frames to and from the nodes
// actor, and sends Disconnect to its parent once it is of no more use. If the link proves to be an actors link,
// it sends its parent an empty ActorsHello, and is to be stopped when the server no longer leads.
func ServeAgent(conn Conn, peer Peer, config ServerConfig) kit.Actor {
	return &serverEnd{conn: conn, peer: peer, config: config}
}

// Redirect answers an agent that has dialled a server that does not lead, and closes the stream.
func Redirect(c *kit.Context, conn Conn, directory *plumbing.Directory) {
	send(c, conn, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Directory{Directory: directory}})
	conn.Close()
}

type serverEnd struct {
	conn    Conn
	peer    Peer
	config  ServerConfig
	welcome *kit.Pending
	flow    *flow
	// actors is set on an actors link.
	actors *actorsEnd
}

func (s *serverEnd) Start(c *kit.Context) {
	s.welcome = c.After(helloTimeout, s.conn.Close)
	s.flow = &flow{conn: s.conn, node: s.peer.Node, leader: true}
	leave := func(reason string) { c.SendAs(c.Self(), c.Parent(), &plumbing.Disconnect{Reason: reason}) }
	trusted := true
	receive(c, s.flow, func() bool { return trusted }, func(frame *plumbing.AgentFrame) {
		if isServersFrame(frame) {
			c.Log().Warn("refused a frame that only a server may send, and dropped the link", "node", s.peer.Node)
			leave("it sent a server's frame")
			trusted = false
			return
		}
		if s.actors != nil {
			s.actors.handle(c, frame)
			return
		}
		if hello := frame.GetActorsHello(); hello != nil && s.welcome.Waiting() {
			s.admitActorsLink(c, hello)
			return
		}
		if hello := frame.GetHello(); hello != nil && s.peer.Key != "" {
			// The identity in the certificate replaces whatever the agent claims.
			cluster := hello.Identity.GetCluster()
			hello.Identity = &plumbing.AgentIdentity{Key: s.peer.Key, Node: s.peer.Node, Cluster: cluster}
		}
		if ticket := frame.GetBulkHello(); ticket != nil && s.peer.Key != "" {
			ticket.Node = s.peer.Node
		}
		s.flow.bulk = s.flow.bulk || !s.flow.paced && frame.GetBulkHello() != nil
		c.SendAs(c.Self(), s.config.Nodes, frame)
	}, func(err error) { leave(err.Error()) })
}

// isServersFrame reports whether a frame has a field number that is reserved for servers. Other unknown fields come
// from a newer agent.
func isServersFrame(frame *plumbing.AgentFrame) bool {
	reserved := frame.ProtoReflect().Descriptor().ReservedRanges()
	for unknown := []byte(frame.ProtoReflect().GetUnknown()); len(unknown) > 0; {
		number, _, size := protowire.ConsumeField(unknown)
		if size < 0 || reserved.Has(number) {
			return true
		}
		unknown = unknown[size:]
	}
	return false
}

func (s *serverEnd) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *plumbing.ServerFrame:
		s.pass(c, message)
	case *plumbing.ActorRoutes:
		if s.actors != nil {
			s.actors.send(c, 0, message)
		}
	case *plumbing.ActorsFrame:
		if s.actors != nil {
			s.actors.relay(c, message)
		}
	case *plumbing.Disconnect, *actor.DeadLetterResponse:
		s.conn.Close()
	}
}

func (s *serverEnd) pass(c *kit.Context, frame *plumbing.ServerFrame) {
	switch kind := frame.Kind.(type) {
	case *plumbing.ServerFrame_Welcome:
		s.welcome.Cancel()
		agreed := proto.CloneOf(kind.Welcome)
		agreed.Protocol = min(agreed.Protocol, protocol)
		snapshot := s.config.Registry.Snapshot()
		agreed.ActorsLink, agreed.Leader, agreed.Version = true, snapshot.Meta().GetWriter(), snapshot.Version()
		s.flow.sendFirst(c, &plumbing.ServerFrame{Kind: &plumbing.ServerFrame_Welcome{Welcome: agreed}})
		s.flow.agree(agreed.Protocol)
	case *plumbing.ServerFrame_Heartbeat, *plumbing.ServerFrame_Lease:
		s.flow.sendFirst(c, frame)
	default:
		s.flow.send(c, frame)
	}
}

// Stop closes the stream on a restart too, since a frame may have been lost.
func (s *serverEnd) Stop(*kit.Context) { s.conn.Close() }
