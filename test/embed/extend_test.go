package embed

import (
	"context"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/actors/agent/driver"
	"github.com/troupe/troupe/actors/ballot/voter"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/registrar/storage/memory"
	"github.com/troupe/troupe/supervisor"
)

// seats grants as many as its state says, and counts there how often it is asked.
var seats = voter.Voter{Name: "seats", Vote: func(_ context.Context, ballot voter.Ballot) voter.Vote {
	asked, _ := strconv.Atoi(string(ballot.State.Get("asked")))
	ballot.State.Put("asked", []byte(strconv.Itoa(asked+1)))
	limit, _ := strconv.Atoi(string(ballot.State.Get("limit")))
	for seat := range limit {
		if grant := "seat-" + strconv.Itoa(seat); ballot.Holders(grant) == 0 {
			return voter.Vote{Grant: grant}
		}
	}
	return voter.Vote{Wait: "all " + strconv.Itoa(limit) + " seats are taken"}
}}

func (h *host) setSeats(limit string) {
	call[*messages.EditVoterStateResponse](h, &messages.EditVoterStateRequest{
		Voter: "seats", Put: []*messages.Entry{{Key: "limit", Value: []byte(limit)}},
	})
}

func (h *host) seatsAsked() int {
	asked, err := strconv.Atoi(string(call[*messages.GetVoterStateResponse](h,
		&messages.GetVoterStateRequest{Voter: "seats"}).Entries[0].Value))
	h.check(err)
	return asked
}

func TestAVoterKeepsItsStateAndItsGrantsThroughARestart(t *testing.T) {
	t.Parallel()
	config := supervisor.ServerConfig{Key: "leader", Storage: memory.New(), Voters: []voter.Voter{seats}}
	h, given := newHost(t, newSystem(), config), make(chan string, 10)
	var server atomic.Pointer[supervisor.Server]
	server.Store(h.server)
	sitter := kind("sitter", "", func(c actor.Context, start *messages.ActorStart) {
		if c.Message() == start {
			given <- start.Item + " has " + start.Grants[0].Value + " from " + start.Grants[0].Voter
		}
	})
	h.agent(h.system, supervisor.AgentConfig{Kinds: kinds(sitter), Dialer: relay{&server}})
	h.setSeats("1")
	h.apply(service("s", "sitter"), "a", "b", "c")
	h.reads(given, "a has seat-0 from seats")
	h.same(h.waitsFor("s", "all 1 seats are taken").Waits[0].Stage, "seats")
	asked := h.seatsAsked()

	h.check(h.server.Stop(h.ctx))
	h = newHost(t, h.system, config)
	server.Store(h.server)
	h.waitsFor("s", "all 1 seats are taken")
	if more := h.seatsAsked() - asked; more < 2 || more > 20 {
		t.Errorf("it was asked %d times more", more)
	}
	newFollower(h, config).setSeats("2")
	h.reads(given, "b has seat-1")
	h.act(messages.Verb_VERB_REMOVE_ITEMS, "a")
	h.reads(given, "c has seat-0")
}

func TestAVotersGrantStaysWithItsSlotThroughAnUpdateAndADrain(t *testing.T) {
	t.Parallel()
	h, given := newHost(t, newSystem(), supervisor.ServerConfig{Voters: []voter.Voter{seats}}), make(chan string, 10)
	sitter := kind("sitter", "", func(c actor.Context, start *messages.ActorStart) {
		if c.Message() == start {
			given <- string(start.Config) + " has " + start.Grants[0].Value + " on " + start.Node
		}
	})
	h.node("first", sitter)
	h.setSeats("1")
	for _, config := range []string{"old", "new"} {
		spec := service("s", "sitter")
		spec.Template.Actor.Config = []byte(config)
		spec.Update = &messages.UpdatePolicy{MinHealthy: durationpb.New(0)}
		h.apply(spec)
		h.reads(given, config+" has seat-0 on first")
		h.wait("s")
	}
	h.node("second", sitter)
	h.check(h.server.Drain(h.ctx, "first", 0))
	h.reads(given, "new has seat-0 on second")
}

func TestAVoterGrantsAGangAllOrNothing(t *testing.T) {
	t.Parallel()
	h := newHost(t, newSystem(), supervisor.ServerConfig{Voters: []voter.Voter{seats}})
	h.node("n", idler, quick)
	h.setSeats("2")
	gang := counted(service("gang", "idler"), 3)
	gang.Gang = true
	h.apply(gang)
	h.waitsFor("gang", "all 2 seats are taken")
	h.apply(counted(job("quick"), 20))
	h.wait("j")
	h.setSeats("3")
	h.wait("gang")
}

func TestAVoterThatPanicsOrWaitsOnTheOutsideIsAskedAgain(t *testing.T) {
	t.Parallel()
	var mood atomic.Int32
	h := newHost(t, newSystem(), supervisor.ServerConfig{Voters: []voter.Voter{{Name: "moody",
		Vote: func(context.Context, voter.Ballot) voter.Vote {
			switch mood.Load() {
			case 0:
				panic("oops")
			case 1:
				return voter.Vote{Wait: "the window is closed", Retry: time.Millisecond}
			}
			return voter.Vote{}
		}}}})
	h.node("n", quick)
	h.apply(job("quick"))
	h.waitsFor("j", "voter moody panicked: oops")
	mood.Add(1)
	h.waitsFor("j", "the window is closed")
	mood.Add(1)
	h.wait("j")
}

// echo is a host's driver. Its tasks print their config and succeed.
type echo struct {
	mu    sync.Mutex
	lines []*messages.LogLine
	held  map[uint64]*messages.TaskStatus
}

func (*echo) Open(context.Context) ([]driver.Known, error)               { return nil, nil }
func (*echo) Instance() string                                           { return "only" }
func (*echo) Stop(context.Context, *messages.TaskRef, driver.Stop) error { return nil }
func (*echo) Forget(context.Context, []*messages.TaskRef) error          { return nil }
func (*echo) Prune(context.Context, []*messages.TaskRef) error           { return nil }
func (e *echo) Logs(*messages.LogQuery) driver.LogReader                 { return echoed{driver.NoLogs(), e} }

func (e *echo) Run(_ context.Context, launch driver.Launch, report func(*messages.TaskStatus)) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	if id := launch.Task.Id; e.held[id] == nil {
		e.held[id] = &messages.TaskStatus{Task: launch.Task, State: messages.TaskState_TASK_STATE_SUCCEEDED}
		e.lines = append(e.lines, &messages.LogLine{
			Task: id, At: 1, Text: []byte(string(launch.Spec.Template.Custom.Config) + launch.Record.Item),
		})
	}
	report(e.held[launch.Task.Id])
	return nil
}

type echoed struct {
	driver.LogReader
	*echo
}

func (e echoed) Next(context.Context) (*messages.LogBatch, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return &messages.LogBatch{Lines: e.lines, Done: true}, nil
}

func TestAHostsDriverRunsTasksAndItsOutputReachesAnActor(t *testing.T) {
	t.Parallel()
	h := newHost(t, newSystem(), supervisor.ServerConfig{})
	h.node("other", idler)
	spec := job("")
	spec.Template = &messages.TaskTemplate{Custom: &messages.CustomDriver{Name: "echo", Config: []byte("hello, ")}}
	h.apply(spec, "Ada")
	h.waitsFor("j", "no echo driver")
	h.agent(h.system, supervisor.AgentConfig{Name: "n", Kinds: kinds(idler), Drivers: map[string]driver.Driver{
		"echo": &echo{held: map[uint64]*messages.TaskStatus{}},
	}})
	h.wait("j")

	inbox := h.inbox(h.system, h.server.Gateway(), &messages.LogsRequest{Name: "j"})
	var lines []string
	for message := next(h, inbox); !proto.Equal(message, &messages.EndOfStream{}); message = next(h, inbox) {
		for _, line := range message.(*messages.LogsResponse).Lines {
			lines = append(lines, line.Node+": "+string(line.Text))
		}
	}
	h.same(lines, []string{"n: hello, Ada"})
}
