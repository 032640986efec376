package kit_test

import (
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/logbridge"
)

type inert struct{}

func (inert) Start(*kit.Context)                  {}
func (inert) Receive(*kit.Context, proto.Message) {}

func TestASecondStopIsNoDeadLetter(t *testing.T) {
	system := logbridge.NewActorSystem(hclog.NewNullLogger())
	tree := kit.StartTree(system, nil, nil, "top", func() kit.Actor { return inert{} })
	tree.Stop()
	if err := tree.Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
	system.EventStream.Subscribe(func(event any) {
		if letter, dead := event.(*actor.DeadLetterEvent); dead {
			t.Errorf("a %T is a dead letter", letter.Message)
		}
	})
	tree.Stop()
}
