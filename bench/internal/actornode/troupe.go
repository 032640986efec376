package actornode

import (
	"context"
	"errors"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/cmd/troupe/member"
	"github.com/troupe/troupe/internal/guard"
	"github.com/troupe/troupe/messages"
)

// idleAfter keeps every actor active until the benchmark ends, as the peer does.
const idleAfter = time.Hour

// troupeMember is a member with its defaults. Its contexts have no end, since the benchmark kills it in time.
type troupeMember struct {
	member *member.Member
	kinds  map[string]troupe.AnyKind
	opened map[string]requester
}

func (n *Node) startTroupe(system *actor.ActorSystem, config Config) (*troupeMember, error) {
	echo := troupe.Stateless{Name: Echo, IdleAfter: idleAfter, New: func(self *troupe.Self) actor.Actor {
		return &troupeEcho{n, self}
	}}
	counter := troupe.Kind[*number]{Name: Counter, IdleAfter: idleAfter}
	counter.New = func(state *troupe.State[*number]) actor.Actor { return &troupeCounter{n, state} }

	settings := member.Config{
		Name: config.Name, DataDir: config.Dir, Join: config.Join, AgentOnly: config.AgentOnly,
		Listen: "127.0.0.1:0", Logger: hclog.New(&hclog.LoggerOptions{Level: hclog.Warn}),
	}
	if config.Hosts {
		settings.Kinds = troupe.Kinds(echo, counter)
	}
	self, err := member.Start(context.Background(), system, settings)
	kinds := map[string]troupe.AnyKind{Echo: echo, Counter: counter}
	return &troupeMember{member: self, kinds: kinds, opened: map[string]requester{}}, err
}

func (t *troupeMember) invitation(agentOnly bool) (string, error) {
	request := &messages.CreateTokenRequest{Role: messages.Role_ROLE_SERVER}
	if agentOnly {
		request.Role = messages.Role_ROLE_AGENT
	}
	response, err := guard.Call[*messages.CreateTokenResponse](context.Background(), t.member, request)
	return response.GetToken(), err
}

func (t *troupeMember) leader() (string, error) {
	request := &messages.ListServersRequest{}
	list, err := guard.Call[*messages.ListServersResponse](context.Background(), t.member, request)
	for _, server := range list.GetServers() {
		if server.Leader {
			return server.Name, nil
		}
	}
	return "", errors.Join(err, errors.New("none of the servers leads"))
}

// open declares the service the first time.
func (t *troupeMember) open(kind string) (requester, error) {
	if request := t.opened[kind]; request != nil {
		return request, nil
	}
	ctx := context.Background()
	cluster := troupe.On(t.member)
	if err := cluster.Apply(ctx, troupe.Service(kind).OnDemand(t.kinds[kind])); err != nil {
		return nil, err
	}
	if err := cluster.Wait(ctx, kind); err != nil {
		return nil, err
	}
	actors := cluster.Actors(kind)
	t.opened[kind] = func(identity string, message *number) (*number, error) {
		return troupe.Request[*number](ctx, actors, identity, message)
	}
	return t.opened[kind], nil
}

type troupeEcho struct {
	node *Node
	self *troupe.Self
}

func (e *troupeEcho) Receive(c actor.Context) {
	switch message := c.Message().(type) {
	case *number:
		c.Respond(echoOf(e.self.Identity(), message))
	default:
		e.node.countLife(message)
	}
}

type troupeCounter struct {
	node  *Node
	state *troupe.State[*number]
}

func (t *troupeCounter) Receive(c actor.Context) {
	switch message := c.Message().(type) {
	case *number:
		t.state.Value.Value += message.Value
		c.Respond(&number{Value: t.state.Value.Value})
	default:
		t.node.countLife(message)
	}
}
