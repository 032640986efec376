package troupe_test

import (
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/supervisor"
)

func TestAnActorThatOutlastsItsShardLeavesNoDeadLetter(t *testing.T) {
	t.Parallel()
	parents, release := make(chan *actor.PID, 1), make(chan struct{})
	kind := troupe.Stateless{Name: "slow", New: func(*troupe.Self) actor.Actor {
		return actor.ReceiveFunc(func(c actor.Context) {
			if _, stopping := c.Message().(*actor.Stopping); stopping {
				parents <- c.Parent()
				<-release
			}
		})
	}}
	system := actor.NewActorSystem()
	server, actors := startOne(t, system, supervisor.ServerConfig{}, kind)
	if err := troupe.Send(t.Context(), actors, "ada", text("")); err != nil {
		t.Fatal(err)
	}
	if err := troupe.On(server).Remove(t.Context(), "notebooks"); err != nil {
		t.Fatal(err)
	}
	parent := <-parents
	registered := func() bool {
		_, found := system.ProcessRegistry.GetLocal(parent.Id)
		return found
	}
	for range 10 {
		time.Sleep(10 * time.Millisecond)
		if !registered() {
			t.Error("the parent has gone, so the news of the actor's end will be a dead letter")
			break
		}
	}
	close(release)
	for deadline := time.Now().Add(time.Minute); registered(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the parent is still there after its last actor")
		}
	}
}
