package link

import (
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

// helloTimeout is how long a link may stay open without being welcomed.
const helloTimeout = 30 * time.Second

// Serve returns the server's end of a link. It passes frames to and from the nodes actor, and sends
// Disconnect to its parent once it is of no more use.
func Serve(conn Conn, nodes *actor.PID) kit.Actor { return &serverEnd{conn: conn, nodes: nodes} }

type serverEnd struct {
	conn    Conn
	nodes   *actor.PID
	welcome *kit.Pending
}

func (s *serverEnd) Start(c *kit.Context) {
	s.welcome = c.After(helloTimeout, s.conn.Close)
	listen(c, s.conn, func(frame *messages.AgentFrame) bool {
		c.SendAs(c.Self(), s.nodes, frame)
		return true
	}, func(err error) {
		c.SendAs(c.Self(), c.Parent(), &messages.Disconnect{Reason: err.Error()})
	})
}

func (s *serverEnd) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case *messages.ServerFrame:
		if welcome := message.GetWelcome(); welcome != nil {
			s.welcome.Cancel()
			agreed := proto.CloneOf(welcome)
			agreed.Protocol = min(agreed.Protocol, protocol)
			message = &messages.ServerFrame{Kind: &messages.ServerFrame_Welcome{Welcome: agreed}}
		}
		send(c, s.conn, message)
	case *messages.Disconnect, *actor.DeadLetterResponse:
		s.conn.Close()
	}
}

// Stop closes the stream on a restart too, since a frame may have been lost.
func (s *serverEnd) Stop(*kit.Context) { s.conn.Close() }
