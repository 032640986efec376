package embed

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/actors/link"
	"github.com/troupe/troupe/internal/validate"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

func TestAnActorIsToldOfItsTaskAndRestartedByPolicy(t *testing.T) {
	t.Parallel()
	h, starts := newHost(t, newSystem(), supervisor.ServerConfig{}), make(chan *messages.ActorStart, 10)
	h.node("n", kind("moody", "1", func(c actor.Context, start *messages.ActorStart) {
		if c.Message() != start {
			return
		}
		starts <- start
		switch start.Attempt {
		case 1:
			panic("oops")
		case 2:
			c.Respond(&messages.ActorFailed{Reason: "not yet"})
		case 3:
			c.Stop(c.Self())
		default:
			c.Send(c.Parent(), &messages.ActorDone{})
		}
	}))
	spec := job("moody")
	spec.Restart = &messages.RestartPolicy{MaxAttempts: proto.Uint32(4), Delay: durationpb.New(time.Millisecond)}
	spec.Template.Actor.Config, spec.Template.Claims = []byte{0xff, 1}, []string{"seats"}
	spec.Template.Env = map[string]string{"WHO": "${TROUPE_ITEM}!"}
	request := applying(spec, "ada")
	request.Pools = []*messages.PoolDeclaration{
		{Name: "seats", Pool: &messages.Pool{Kind: &messages.Pool_Count{Count: 1}}},
	}
	call[*messages.ApplyResponse](h, request)
	h.wait("j")

	var reasons []string
	for i, task := range h.tasks("j") {
		reasons = append(reasons, fmt.Sprint(task.State, " ", task.Reason))
		want := &messages.ActorStart{
			Namespace: "default", Service: "j", Item: "ada", Attempt: uint32(i + 1), Fence: task.Id, Node: "n",
			Config: []byte{0xff, 1}, Job: true,
			Grants: []*messages.Grant{{Pool: "seats", Value: "0"}}, Env: map[string]string{"WHO": "ada!"},
		}
		if got := next(h, starts); !proto.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	}
	h.same(reasons, []string{
		"TASK_STATE_FAILED panic: oops", "TASK_STATE_FAILED not yet",
		"TASK_STATE_FAILED its actor stopped without reporting that it was done", "TASK_STATE_SUCCEEDED ",
	})
}

func TestActorsGoWhereTheirKindIsAndRollToANewVersion(t *testing.T) {
	t.Parallel()
	h, reports := newHost(t, newSystem(), supervisor.ServerConfig{}), make(chan string, 100)
	h.node("bare", idler)
	h.node("old", reportingKind("1", reports))
	spec := service("s", "reporting")
	spec.Template.Actor.Version = "2"
	h.apply(spec)
	h.same(h.waitsFor("s", "lacks the actor kind reporting version 2 (only version 1)").Waits[0].NeverFits, true)
	why := call[*messages.WhyResponse](h, &messages.WhyRequest{Name: "s"})
	h.same(why.Nodes[0].Reasons, "[lacks the actor kind reporting version 2]")
	h.same(slices.Contains(why.Remedies, "start a host that registers the actor kind reporting version 2"), true)

	h.node("new", reportingKind("2", reports))
	h.reads(reports, "2 starts on new")
	h.wait("s")
	spec = proto.CloneOf(spec)
	spec.Template.Actor.Version = "1"
	h.apply(spec)
	h.reads(reports, "2 is told", "2 has stopped", "1 starts on old")
}

func TestItemsComeAndGoAndAreFound(t *testing.T) {
	t.Parallel()
	h, reports := newHost(t, newSystem(), supervisor.ServerConfig{}), make(chan string, 100)
	h.node("n", reportingKind("", reports))
	found := h.locate()
	h.apply(service("s", "reporting"), "a")
	h.reads(reports, "a starts")
	h.act(messages.Verb_VERB_ADD_ITEMS, "b", "a")
	h.reads(reports, "b starts")
	h.settled(found, func() bool { return found.Item("a") != nil && found.Item("b") != nil })
	b := found.Item("b")
	h.same(found.Slot(1), b)

	h.act(messages.Verb_VERB_REMOVE_ITEMS, "a", "unknown")
	h.reads(reports, "a is told", "a has stopped")
	h.settled(found, func() bool { return found.Item("a") == nil })
	h.same(found.Item("b"), b)

	h.system.Root.Stop(b)
	h.reads(reports, "b has stopped", "b starts")
	h.settled(found, func() bool { return found.Item("b") != nil && !found.Item("b").Equal(b) })

	h.apply(service("plain", "reporting"))
	_, err := h.server.Call(h.ctx, &messages.ActRequest{
		Actions: []*messages.Action{{Name: "plain", Verb: messages.Verb_VERB_ADD_ITEMS, Items: []string{"x"}}},
	})
	h.same(err, "plain has no items: give it a list under each")
}

func TestADrainMovesActorsOneCopyAtATime(t *testing.T) {
	t.Parallel()
	h, reports := newHost(t, newSystem(), supervisor.ServerConfig{}), make(chan string, 100)
	first := h.node("first", reportingKind("", reports))
	h.apply(service("s", "reporting"), "a")
	h.reads(reports, "a starts on first")
	h.node("second", reportingKind("", reports))
	h.check(h.server.Drain(h.ctx, first.Name(), 0))
	h.reads(reports, "a is told", "a has stopped", "a starts on second")
	h.check(h.server.Drain(h.ctx, "second", 0))
	h.reads(reports, "a is told", "a has stopped")
}

// cuttableDialer is a transport whose connections a test can cut.
type cuttableDialer struct {
	link.Dialer
	mu    sync.Mutex
	conns []link.Conn
	isCut bool
}

func (c *cuttableDialer) Dial(ctx context.Context, address string) (link.Conn, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.isCut {
		return nil, errors.New("the cable is cut")
	}
	conn, err := c.Dialer.Dial(ctx, address)
	c.conns = append(c.conns, conn)
	return conn, err
}

func (c *cuttableDialer) cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.isCut = true
	for _, conn := range c.conns {
		conn.Close()
	}
}

func TestAnActorThatIsCutOffStopsBeforeItIsReplaced(t *testing.T) {
	t.Parallel()
	h, reports := newHost(t, newSystem(), supervisor.ServerConfig{NodeTimeout: 2 * time.Second}), make(chan string, 100)
	stubborn := reportingKind("", reports)
	stubborn.StopsItself = true
	wire := &cuttableDialer{Dialer: h.server.Dialer()}
	h.agent(h.system, supervisor.AgentConfig{Name: "far", Kinds: []hosted.Kind{stubborn}, Dialer: wire})
	spec := service("s", "reporting")
	spec.Template.Stop = &messages.StopPolicy{Grace: durationpb.New(time.Second)}
	h.apply(spec, "a")
	h.reads(reports, "a starts on far")
	h.node("near", reportingKind("", reports))
	wire.cut()
	h.reads(reports, "a is told: its lease ran out", "a has stopped", "a starts on near")
}

func TestSpecsThatNoActorCouldMeetAreRefused(t *testing.T) {
	t.Parallel()
	for want, edit := range map[string]func(*messages.ServiceSpec){
		"actor.kind: is needed":  func(s *messages.ServiceSpec) { s.Template.Actor.Kind = "" },
		`"a b" is not a version`: func(s *messages.ServiceSpec) { s.Template.Actor.Version = "a b" },
		"command: cannot be set": func(s *messages.ServiceSpec) { s.Template.Shell = "true" },
		"driver: cannot be set with": func(s *messages.ServiceSpec) {
			s.Template.Custom = &messages.CustomDriver{Name: "x"}
		},
		"is one of Troupe's own": func(s *messages.ServiceSpec) {
			s.Template.Custom = &messages.CustomDriver{Name: "actor"}
		},
		"cannot be start-first": func(s *messages.ServiceSpec) {
			s.Update = &messages.UpdatePolicy{Order: messages.UpdateOrder_UPDATE_ORDER_START_FIRST}
		},
	} {
		spec := service("s", "k")
		edit(spec)
		if err := validate.ApplyRequest(applying(spec)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
