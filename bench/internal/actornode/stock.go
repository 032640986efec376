package actornode

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	protocluster "github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/cluster/identitylookup/disthash"
	"github.com/asynkron/protoactor-go/remote"
	"github.com/redis/go-redis/v9"
	"google.golang.org/protobuf/proto"
)

const (
	redisPool = 256
	// stockTimeout keeps a busy machine from causing a retry, which would add twice.
	stockTimeout = time.Minute
)

// stock is Proto.Actor's own cluster, of one member and one client. It is also its own provider of members.
type stock struct {
	cluster *protocluster.Cluster
	member  *protocluster.Member
}

func (n *Node) startStock(system *actor.ActorSystem, config Config) (*stock, error) {
	s := &stock{member: &protocluster.Member{}}
	options := []protocluster.ConfigOption{protocluster.WithRequestTimeout(stockTimeout)}
	if config.Hosts {
		options = append(options, protocluster.WithKinds(n.stockKinds(config)...))
	} else if err := json.Unmarshal([]byte(config.Join), s.member); err != nil {
		return nil, err
	}
	loopback := remote.Configure("127.0.0.1", 0)
	s.cluster = protocluster.New(system, protocluster.Configure("bench", s, disthash.New(), loopback, options...))
	if config.Hosts {
		s.cluster.StartMember()
	} else {
		s.cluster.StartClient()
	}
	return s, nil
}

// StartMember implements cluster.ClusterProvider.
func (s *stock) StartMember(c *protocluster.Cluster) error {
	host, port, err := c.ActorSystem.GetHostPort()
	if err != nil {
		return err
	}
	s.member = &protocluster.Member{Id: c.ActorSystem.ID, Host: host, Port: int32(port), Kinds: c.GetClusterKinds()}
	return s.StartClient(c)
}

// StartClient implements cluster.ClusterProvider.
func (s *stock) StartClient(c *protocluster.Cluster) error {
	c.MemberList.UpdateClusterTopology(protocluster.Members{s.member})
	return nil
}

// Shutdown implements cluster.ClusterProvider.
func (*stock) Shutdown(bool) error { return nil }

func (s *stock) invitation(bool) (string, error) {
	text, err := json.Marshal(s.member)
	return string(text), err
}

func (*stock) leader() (string, error) { return "", errors.New("the stock cluster has no leader") }

func (s *stock) open(kind string) (requester, error) {
	return func(identity string, message *number) (*number, error) {
		reply, err := s.cluster.Request(identity, kind, message)
		if got, ok := reply.(*number); ok || err != nil {
			return got, err
		}
		return nil, fmt.Errorf("the reply is a %T", reply)
	}, nil
}

func (n *Node) stockKinds(config Config) []*protocluster.Kind {
	echo := actor.PropsFromProducer(func() actor.Actor { return &stockEcho{node: n} })
	kinds := []*protocluster.Kind{protocluster.NewKind(Echo, echo)}
	if config.RedisAddress == "" {
		return kinds
	}
	store := redis.NewClient(&redis.Options{
		Addr: config.RedisAddress, Password: config.RedisPassword, PoolSize: redisPool,
		ReadTimeout: stockTimeout, WriteTimeout: stockTimeout, Protocol: 2,
	})
	counter := actor.PropsFromProducer(func() actor.Actor { return &stockCounter{node: n, store: store} })
	return append(kinds, protocluster.NewKind(Counter, counter))
}

type stockEcho struct {
	node     *Node
	identity string
}

func (e *stockEcho) Receive(c actor.Context) {
	switch message := c.Message().(type) {
	case *number:
		c.Respond(echoOf(e.identity, message))
	case *protocluster.ClusterInit:
		e.identity = message.Identity.Identity
	default:
		e.node.countLife(message)
	}
}

// stockCounter reads its count as it starts, and stores each change before it replies.
type stockCounter struct {
	node     *Node
	store    *redis.Client
	identity string
	count    number
}

func (s *stockCounter) Receive(c actor.Context) {
	switch message := c.Message().(type) {
	case *number:
		if message.Value != 0 {
			s.count.Value += message.Value
			s.must(s.save())
		}
		c.Respond(&number{Value: s.count.Value})
	case *protocluster.ClusterInit:
		s.identity = message.Identity.Identity
		s.must(s.load())
	default:
		s.node.countLife(message)
	}
}

func (s *stockCounter) load() error {
	stored, err := s.store.Get(context.Background(), s.identity).Bytes()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	return proto.Unmarshal(stored, &s.count)
}

func (s *stockCounter) save() error {
	encoded, err := proto.Marshal(&s.count)
	if err != nil {
		return err
	}
	return s.store.Set(context.Background(), s.identity, encoded, 0).Err()
}

// must ends the process, and so the benchmark. A panic would only restart the actor.
func (s *stockCounter) must(err error) {
	if err != nil {
		log.Fatalf("the count of %s in Redis: %v", s.identity, err)
	}
}
