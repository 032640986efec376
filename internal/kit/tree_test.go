package kit_test

import (
	"context"
	"errors"
	"log/slog"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/messages"
)

// echo answers after a timer and some I/O, unless it is told to do something else.
type echo struct {
	hang func(context.Context) error
}

func (*echo) Start(*kit.Context) {}

func (e *echo) Receive(c *kit.Context, message proto.Message) {
	sender := c.Sender()
	switch message.(text).Value {
	case "panic":
		explode()
	case "refuse":
		c.Respond(&messages.Failure{Message: "no"})
	case "hang":
		c.Do("hang", time.Hour, e.hang, func(error) {})
	default:
		c.After(time.Millisecond, func() {
			c.Do("work", time.Second, func(context.Context) error {
				return nil
			}, func(error) { c.Send(sender, message) })
		})
	}
}

// onRealRuntime runs a test against a tree on the real runtime. The bubble fails it if a goroutine is left.
func onRealRuntime(t *testing.T, test func(*testing.T, *actor.ActorSystem, *kit.Tree, *echo)) {
	synctest.Test(t, func(t *testing.T) {
		// Logging a dead letter starts a goroutine of Proto.Actor's own.
		system := actor.NewActorSystem(actor.WithDeadLetterRequestLogging(false),
			actor.WithLoggerFactory(func(*actor.ActorSystem) *slog.Logger { return slog.New(slog.DiscardHandler) }))
		top := &echo{hang: func(ctx context.Context) error { <-ctx.Done(); return nil }}
		tree := kit.StartTree(system, nil, nil, "top", func() kit.Actor { return top })
		synctest.Wait()
		test(t, system, tree, top)
	})
}

func call(tree *kit.Tree, request string) (proto.Message, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	return tree.Call(ctx, tree.PID(""), wrapperspb.String(request))
}

func stop(t *testing.T, tree *kit.Tree) {
	t.Helper()
	tree.Stop()
	if err := tree.Wait(t.Context()); err != nil {
		t.Fatal(err)
	}
}

func TestConcurrentCallsEachGetTheirOwnAnswer(t *testing.T) {
	onRealRuntime(t, func(t *testing.T, _ *actor.ActorSystem, tree *kit.Tree, _ *echo) {
		var callers sync.WaitGroup
		for i := range 200 {
			callers.Go(func() {
				if got, err := call(tree, strconv.Itoa(i)); err != nil || got.(text).Value != strconv.Itoa(i) {
					t.Errorf("call %d: got %v, %v", i, got, err)
				}
			})
		}
		callers.Wait()
		stop(t, tree)
	})
}

func TestCallEndsInAnErrorWhenThereIsNoAnswer(t *testing.T) {
	onRealRuntime(t, func(t *testing.T, _ *actor.ActorSystem, tree *kit.Tree, _ *echo) {
		if _, err := call(tree, "refuse"); messages.AsFailure(err).Message != "no" {
			t.Errorf("a refusal: %v", err)
		}
		if _, err := tree.Call(t.Context(), tree.PID("absent"), wrapperspb.String("")); !errors.Is(err, kit.ErrGone) {
			t.Errorf("nobody there: %v", err)
		}
		if _, err := call(tree, "panic"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("a panic: %v", err)
		}
		if _, err := call(tree, "again"); err != nil {
			t.Errorf("after the restart: %v", err)
		}
		time.AfterFunc(time.Second, tree.Stop)
		if _, err := call(tree, "hang"); !errors.Is(err, kit.ErrGone) {
			t.Errorf("a stop: %v", err)
		}
	})
}

func TestCallPrefersAnAnswerToTheTreesEnd(t *testing.T) {
	onRealRuntime(t, func(t *testing.T, system *actor.ActorSystem, tree *kit.Tree, _ *echo) {
		stop(t, tree)
		// This actor has answered by the time that Call looks, so that both are ready.
		prompt := system.Root.Spawn(actor.PropsFromFunc(func(c actor.Context) {
			if request, ok := c.Message().(text); ok {
				c.Respond(request)
			}
		}, actor.WithDispatcher(actor.NewSynchronizedDispatcher(1))))
		for range 100 {
			if _, err := tree.Call(t.Context(), prompt, wrapperspb.String("")); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestWaitOutlastsCancelledWork(t *testing.T) {
	onRealRuntime(t, func(t *testing.T, system *actor.ActorSystem, tree *kit.Tree, top *echo) {
		release := make(chan struct{})
		top.hang = func(ctx context.Context) error {
			<-ctx.Done()
			<-release
			return nil
		}
		system.Root.Send(tree.PID(""), wrapperspb.String("hang"))
		synctest.Wait()
		tree.Stop()
		tree.Stop()
		<-tree.Stopped()

		var quiet atomic.Bool
		go func() { quiet.Store(tree.Wait(t.Context()) == nil) }()
		synctest.Wait()
		if quiet.Load() {
			t.Error("Wait returned while work was running")
		}
		close(release)
		synctest.Wait()
		if !quiet.Load() {
			t.Error("Wait did not return once the work had")
		}
	})
}

func TestWaitThatGivesUpLeavesNoGoroutine(t *testing.T) {
	onRealRuntime(t, func(t *testing.T, _ *actor.ActorSystem, tree *kit.Tree, _ *echo) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if err := tree.Wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("Wait on a running tree: %v", err)
		}
	})
}
