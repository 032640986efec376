package embed

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/internal/named"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

// hangingKind returns a kind whose actors say that they hang, and then do so for the rest of the test.
func hangingKind(t *testing.T, version string) hosted.Kind {
	released := make(chan struct{})
	t.Cleanup(func() { close(released) })
	return kind("worker", version, func(c actor.Context, _ *messages.ActorStart) {
		if _, first := c.Message().(*messages.ActorStart); first {
			c.Send(c.Parent(), &messages.ActorOutput{Text: "about to hang"})
			<-released
		}
	})
}

func workers(version string) *messages.ServiceSpec {
	spec := service("s", "worker")
	spec.Template.Actor.Version = version
	spec.Template.Stop = &messages.StopPolicy{Grace: durationpb.New(10 * time.Millisecond)}
	spec.Update = &messages.UpdatePolicy{MinHealthy: durationpb.New(0)}
	return spec
}

// logsShow follows the logs of the service s until they have shown these texts, in order.
func (h *host) logsShow(texts ...string) {
	h.Helper()
	inbox := h.inbox(h.system, h.server.Gateway(), &messages.LogsRequest{Name: "s", Follow: true})
	for len(texts) > 0 {
		reply := next(h, inbox)
		response, ok := reply.(*messages.LogsResponse)
		if !ok {
			h.Fatalf("the logs end with %v, before %q", reply, texts[0])
		}
		for _, line := range response.Lines {
			if len(texts) > 0 && strings.Contains(string(line.Text), texts[0]) {
				texts = texts[1:]
			}
		}
	}
}

func TestAHungActorFailsWithItsStackInItsLogs(t *testing.T) {
	t.Parallel()
	hanging := hangingKind(t, "1")
	hanging.HungAfter = 50 * time.Millisecond
	h := newHost(t, newSystem(), supervisor.ServerConfig{})
	h.node("a", hanging)
	spec := workers("1")
	spec.Restart = &messages.RestartPolicy{Condition: messages.RestartCondition_RESTART_CONDITION_NONE}
	h.apply(spec)
	h.waitsFor("s", "its actor is hung")
	h.logsShow("about to hang", "its actor is hung", "hung_test.go")
}

func TestAHungActorHoldsUpNoUpdateDrainOrStop(t *testing.T) {
	t.Parallel()
	all := kinds(hangingKind(t, "1"), hangingKind(t, "2"))
	all[0].HungAfter, all[1].HungAfter = -1, -1
	h := newHost(t, newSystem(), supervisor.ServerConfig{})
	h.node("a", all...)
	h.apply(workers("1"))
	h.logsShow("about to hang")

	h.apply(workers("2"))
	h.logsShow("about to hang", "was abandoned", "about to hang")

	other := h.node("b", all...)
	h.check(h.server.Drain(h.ctx, "a", 0))
	h.logsShow("about to hang", "about to hang", "about to hang")
	h.check(other.Stop(h.ctx))
}

func TestCallsThatWaitForAnAbandonedActorGoToItsReplacement(t *testing.T) {
	t.Parallel()
	entered, released := make(chan struct{}), make(chan struct{})
	defer close(released)
	stuck := kind("worker", "1", func(c actor.Context, _ *messages.ActorStart) {
		switch hang, asked := c.Message().(*wrapperspb.BoolValue); {
		case hang.GetValue():
			close(entered)
			<-released
		case asked:
			c.Respond(hang)
		}
	})
	stuck.HungAfter = -1
	h := newHost(t, newSystem(), supervisor.ServerConfig{})
	h.node("a", stuck)
	h.apply(workers("1"), "alice")
	h.wait("s")
	ask := func(hang bool) <-chan *messages.Failure {
		message, _ := named.Pack(wrapperspb.Bool(hang))
		target := named.Target{Namespace: messages.DefaultNamespace, Service: "s", Name: "alice"}
		ended := make(chan *messages.Failure, 1)
		request := named.Call{Target: target, Message: message, WantsReply: true, Timeout: waitLimit}
		h.server.Courier().Submit(request, func(result named.Result) { ended <- result.Failure })
		return ended
	}
	inHand, waiting := ask(true), ask(false)
	<-entered
	// The replacement comes late, so that the old task's answers are ahead of the news of it.
	h.act(messages.Verb_VERB_STOP)
	h.until("s", func(*messages.ServiceStatus) bool {
		return slices.ContainsFunc(h.tasks("s"), func(task *messages.TaskInfo) bool { return task.State.Ended() })
	})
	h.act(messages.Verb_VERB_START)
	h.same((<-inHand).GetCode(), messages.FailureCode_FAILURE_CODE_OUTCOME_UNKNOWN)
	h.same((<-waiting).GetMessage(), "")
}
