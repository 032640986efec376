package kit

import (
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// recorder reports its start, and each text that it is sent.
type recorder chan<- string

func (t recorder) Start(*Context) { t <- "start" }

func (t recorder) Receive(_ *Context, message proto.Message) {
	t <- message.(*wrapperspb.StringValue).Value
}

func TestMailSentDuringASpawnFollowsTheStart(t *testing.T) {
	system, told := actor.NewActorSystem(), make(chan string, 4)
	tree := &Tree{system: system, runtime: RealRuntime(), log: hclog.NewNullLogger()}
	// This hook runs when the name is known and the mailbox is not yet ready.
	early := actor.WithOnInit(func(c actor.Context) {
		system.Root.Send(c.Self(), wrapperspb.String("first"))
		system.Root.Send(c.Self(), wrapperspb.String("second"))
	})
	pid := system.Root.Spawn(tree.props(newMailbox("teller"), func() Actor { return recorder(told) }).Configure(early))
	defer system.Root.Stop(pid)
	system.Root.Send(pid, wrapperspb.String("third"))

	for _, want := range []string{"start", "first", "second", "third"} {
		select {
		case got := <-told:
			if got != want {
				t.Fatalf("got %q, want %q", got, want)
			}
		case <-time.After(time.Minute):
			t.Fatalf("%q never came", want)
		}
	}
}
