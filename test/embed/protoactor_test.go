package embed

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/asynkron/protoactor-go/cluster"
	"github.com/asynkron/protoactor-go/cluster/clusterproviders/test"
	"github.com/asynkron/protoactor-go/cluster/identitylookup/disthash"
	"github.com/asynkron/protoactor-go/remote"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe/api/locator"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

const troupeAddress = "EMBED_TEST_TROUPE_ADDRESS"

func TestMain(m *testing.M) {
	if address := os.Getenv(troupeAddress); address != "" {
		plainProgram(actor.NewPID(address, "troupe"))
		return
	}
	m.Run()
}

// protoCluster is Proto.Actor's own cluster, with its remote. A process can start only one without a data race, since
// each start replaces gRPC's global logger.
var protoCluster = sync.OnceValue(func() *cluster.Cluster {
	tally := cluster.NewKind("tally", actor.PropsFromProducer(func() actor.Actor {
		var sum uint64
		return actor.ReceiveFunc(func(c actor.Context) {
			if add, ok := c.Message().(*wrapperspb.UInt64Value); ok {
				sum += add.Value
				c.Respond(wrapperspb.UInt64(sum))
			}
		})
	}))
	provider := test.NewTestProvider(test.NewInMemAgent())
	grains := cluster.New(newSystem(), cluster.Configure("grains", provider, disthash.New(),
		remote.Configure("127.0.0.1", 0), cluster.WithKinds(tally)))
	grains.StartMember()
	return grains
})

func TestGrainsAndTasksServeEachOther(t *testing.T) {
	grains, total := protoCluster(), rand.Text()
	h := newHost(t, grains.ActorSystem, supervisor.ServerConfig{})
	sum := func() uint64 {
		reply, err := grains.Request(total, "tally", wrapperspb.UInt64(0))
		h.check(err)
		return reply.(*wrapperspb.UInt64Value).Value
	}
	h.same(sum(), 0)
	agent := h.node("n", kind("adder", "", func(c actor.Context, start *messages.ActorStart) {
		switch c.Message().(type) {
		case *messages.ActorStart:
			c.Request(grains.Get(total, "tally"), wrapperspb.UInt64(start.Slot))
		case *wrapperspb.UInt64Value:
			c.Send(c.Parent(), &messages.ActorDone{})
		}
	}))
	h.apply(counted(job("adder"), 101))
	h.wait("j")
	h.check(agent.Stop(h.ctx))
	h.check(h.server.Stop(h.ctx))
	h.same(sum(), 5050)
}

// plainProgram has a remote, and neither a server nor an agent.
func plainProgram(gateway *actor.PID) {
	system, heard := newSystem(), make(chan any)
	remote.NewRemote(system, remote.Configure("127.0.0.1", 0)).Start()
	client := system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
		switch message := c.Message().(type) {
		case *actor.Started:
			c.Request(gateway, applying(counted(job("quick"), 500)))
		case *messages.ApplyResponse:
			c.Request(gateway, &messages.SubscribeRequest{Names: []string{"j"}})
		case *messages.Notification:
			if status := message.Services[0]; status.State == messages.ServiceState_SERVICE_STATE_SUCCEEDED {
				c.Request(gateway, &messages.UnsubscribeRequest{})
				heard <- status.Succeeded
			}
		case *messages.Failure:
			heard <- message
		case *wrapperspb.StringValue:
			heard <- message.Value
		}
	}))
	fmt.Println(<-heard)

	found, err := locator.Follow(system, "", "s", gateway)
	if err != nil {
		panic(err)
	}
	for changed := found.Changed(); found.Item("polly") == nil; changed = found.Changed() {
		<-changed
	}
	system.Root.RequestWithCustomSender(found.Item("polly"), wrapperspb.String("hello"), client)
	for {
		// The job's success may be told more than once.
		if answer, ok := (<-heard).(string); ok {
			fmt.Println(answer, found.Stop(context.Background()))
			return
		}
	}
}

func TestAPlainProgramSubmitsAJobOverRemoteAndHearsItFinish(t *testing.T) {
	h := newHost(t, protoCluster().ActorSystem, supervisor.ServerConfig{GatewayName: "troupe"})
	h.node("n", quick, kind("parrot", "", func(c actor.Context, start *messages.ActorStart) {
		if word, ok := c.Message().(*wrapperspb.StringValue); ok {
			c.Respond(wrapperspb.String(start.Item + " says " + word.Value))
		}
	}))
	h.apply(service("s", "parrot"), "polly")
	program := exec.CommandContext(h.ctx, os.Args[0])
	program.Env, program.Stderr = append(os.Environ(), troupeAddress+"="+h.system.Address()), t.Output()
	printed, err := program.Output()
	h.check(err)
	h.same(string(printed), "500\npolly says hello <nil>\n")
}
