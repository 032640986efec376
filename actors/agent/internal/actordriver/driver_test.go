package actordriver

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/messages"
)

const grace = 10 * time.Second

// fixture has one task in a bubble, and keeps as events its statuses and what its actor is sent.
type fixture struct {
	*testing.T
	*Driver
	launch driver.Launch
	events chan string
	logged strings.Builder
}

func withTask(t *testing.T, stopsItself bool, react func(actor.Context), script func(*fixture)) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := &fixture{T: t, events: make(chan string, 100)}
		props := actor.PropsFromFunc(func(c actor.Context) {
			s.events <- strings.TrimPrefix(strings.TrimPrefix(fmt.Sprintf("%T", c.Message()), "*actor."), "*messages.")
			if react != nil {
				react(c)
			}
		})
		var err error
		s.Driver, err = New(Config{
			System: logbridge.NewActorSystem(hclog.NewNullLogger()), Node: "n",
			Kinds:  []hosted.Kind{{Name: "k", Props: props, StopsItself: stopsItself}},
			Logger: hclog.New(&hclog.LoggerOptions{Output: &s.logged}),
		})
		s.must(err)
		s.launch = driver.Launch{
			Task: &messages.TaskRef{Id: 7}, OnExpiry: &driver.Stop{Grace: grace, State: stopped, Reason: "lease"},
			Spec: &messages.ServiceSpec{Template: &messages.TaskTemplate{
				Actor: &messages.ActorSpec{Kind: "k"}, Stop: &messages.StopPolicy{Grace: durationpb.New(grace)},
			}},
		}
		s.renew(time.Minute)
		script(s)
		s.must(s.Close(t.Context()))
		// Proto.Actor times its log of dead letters with a goroutine.
		time.Sleep(time.Minute)
	})
}

func (s *fixture) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *fixture) renew(lease time.Duration) { s.must(s.Renew(s.Context(), time.Now().Add(lease))) }

func (s *fixture) run() {
	s.must(s.Driver.Run(s.Context(), s.launch, func(status *messages.TaskStatus) {
		s.events <- strings.TrimSuffix("["+strings.TrimPrefix(status.State.String(), "TASK_STATE_")+" "+status.Reason,
			" ") + "]"
	}))
}

func (s *fixture) running() {
	s.Helper()
	s.run()
	s.after(0, "[RUNNING] Started ActorStart")
}

func (s *fixture) pid() *actor.PID {
	return s.system.NewLocalPID(messages.ActorID(s.instance, s.launch.Task.Id))
}

func (s *fixture) send(message any) { s.system.Root.Send(s.pid(), message) }

// after lets some of the bubble's time pass, and checks which events are new.
func (s *fixture) after(d time.Duration, want string) {
	s.Helper()
	time.Sleep(d)
	synctest.Wait()
	var entries []string
	for range len(s.events) {
		entries = append(entries, <-s.events)
	}
	if got := strings.Join(entries, " "); got != want {
		s.Fatalf("got %q, want %q", got, want)
	}
}

func TestATaskStartsOnce(t *testing.T) {
	withTask(t, false, nil, func(s *fixture) {
		s.running()
		s.run()
		s.after(0, "[RUNNING]")
		s.must(s.Stop(s.Context(), s.launch.Task, driver.Stop{Grace: grace, State: stopped, Reason: "asked"}))
		s.after(0, "ActorStop Stopping Stopped [STOPPED asked]")
		s.run()
		s.after(0, "[STOPPED asked]")
		s.launch.Task, s.launch.Instance = &messages.TaskRef{Id: 8}, "earlier"
		s.run()
		s.after(0, "[LOST its actor went with the process that it was in]")
	})
}

func TestAnInterruptedActorIsNoSuccess(t *testing.T) {
	withTask(t, true, func(c actor.Context) {
		if c.Message() == "finish" {
			c.Send(c.Parent(), &messages.ActorDone{})
		}
	}, func(s *fixture) {
		s.running()
		s.must(s.Stop(s.Context(), s.launch.Task, driver.Stop{Grace: grace, State: stopped, Reason: "asked"}))
		s.after(grace/2, "ActorStop")
		s.send("finish")
		s.after(0, "string Stopping Stopped [STOPPED asked]")
	})
}

func TestALeaseRunsOut(t *testing.T) {
	withTask(t, true, nil, func(s *fixture) {
		s.running()
		s.after(time.Minute-1, "")
		s.renew(time.Minute)
		s.after(time.Minute-1, "")
		s.after(1, "ActorStop")
		s.renew(time.Second)
		s.after(grace-1, "")
		s.after(1, "Stopping Stopped [STOPPED lease]")
		s.launch.Task = &messages.TaskRef{Id: 8}
		s.run()
		s.after(0, "[STOPPED lease]")
	})
}

func TestAnActorThatWakesAfterItsLeaseDoesNoWork(t *testing.T) {
	for name, wake := range map[string]func(*fixture){
		"to a message": func(s *fixture) { s.send("work") },
		"to a renewal": func(s *fixture) { s.renew(time.Hour); s.send("work") },
	} {
		t.Run(name, func(t *testing.T) {
			withTask(t, true, nil, func(s *fixture) {
				s.running()
				s.stopExpiry()
				s.after(time.Minute+grace, "")
				wake(s)
				s.after(0, "Stopping Stopped [STOPPED lease]")
			})
		})
	}
}

func TestAnActorWithoutALeaseRunsOn(t *testing.T) {
	withTask(t, false, nil, func(s *fixture) {
		s.launch.OnExpiry = nil
		s.running()
		s.after(time.Hour, "")
	})
}

func TestAnActorThatKeepsPanickingStillEnds(t *testing.T) {
	withTask(t, false, func(c actor.Context) {
		if _, first := c.Message().(*actor.Started); !first {
			panic("b\xffad")
		}
	}, func(s *fixture) {
		s.run()
		s.after(0, "[RUNNING] Started ActorStart Stopping Stopped [FAILED panic: bad]")
		if !strings.Contains(s.logged.String(), "driver_test.go") {
			s.Errorf("the log has no stack: %s", &s.logged)
		}
	})
}

func TestAPanicOutsideReceiveFailsTheTask(t *testing.T) {
	withTask(t, false, func(c actor.Context) {
		if c.Message() == "later" {
			c.ReenterAfter(actor.NewFuture(c.ActorSystem(), time.Second), func(any, error) {
				panic("in a continuation")
			})
		}
	}, func(s *fixture) {
		s.running()
		s.send("later")
		s.after(time.Second, "string Stopping Stopped [FAILED panic: in a continuation]")
		s.kinds[0].Props, s.launch.Task = actor.PropsFromProducer(func() actor.Actor {
			panic("in the producer")
		}), &messages.TaskRef{Id: 8}
		s.run()
		s.after(0, "[FAILED panic: in the producer]")
	})
}

func TestACloseThatRunsOutOfTimeCutsTheGrace(t *testing.T) {
	withTask(t, true, nil, func(s *fixture) {
		s.running()
		ctx, cancel := context.WithTimeout(s.Context(), time.Second)
		defer cancel()
		if s.Close(ctx) == nil {
			s.Error("it did not say that time ran out")
		}
		s.after(0, "ActorStop Stopping Stopped [STOPPED its host is stopping]")
	})
}
