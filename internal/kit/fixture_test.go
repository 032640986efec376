package kit_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/troupe/troupe/internal/kit"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/internal/sim"
)

// firstRestart is the longest that a child waits after its first failure.
const firstRestart = 10 * time.Millisecond

type text = *wrapperspb.StringValue

// fixture is a simulated tree of test actors, whose top is named "top".
type fixture struct {
	*sim.World
	t      *testing.T
	tree   *kit.Tree
	log    strings.Builder
	trace  []string
	actors map[string]*testActor
	// onStart, if set, runs at the end of each test actor's Start.
	onStart func(name string)
}

func newFixture(t *testing.T) *fixture {
	s := &fixture{World: sim.New(1), t: t, actors: make(map[string]*testActor)}
	log := hclog.New(&hclog.LoggerOptions{Output: &s.log})
	s.tree = kit.StartTree(logbridge.NewActorSystem(log), s.World, log, "top", s.testActor("top"))
	s.Settle()
	s.expect("top starts")
	return s
}

// testActor notes what happens to it, and does what the test tells it to.
type testActor struct {
	fixture *fixture
	name    string
	c       *kit.Context
	sender  *actor.PID
	onStop  func(*kit.Context)
}

func (s *fixture) testActor(name string) func() kit.Actor {
	return func() kit.Actor { return &testActor{fixture: s, name: name} }
}

func (p *testActor) Start(c *kit.Context) {
	p.c = c
	p.fixture.actors[p.name] = p
	p.fixture.note(p.name + " starts")
	if p.fixture.onStart != nil {
		p.fixture.onStart(p.name)
	}
}

func (p *testActor) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case text:
		p.sender = c.Sender()
		p.fixture.note(p.name + " gets " + message.Value)
	case *actor.Terminated:
		p.fixture.note(p.name + " loses " + message.Who.Id[strings.LastIndex(message.Who.Id, "/")+1:])
	}
}

func (p *testActor) Stop(c *kit.Context) {
	p.fixture.note(p.name + " stops")
	if p.onStop != nil {
		p.onStop(c)
	}
}

func (s *fixture) note(event string) { s.trace = append(s.trace, event) }

// expect checks what has happened since it was last called.
func (s *fixture) expect(want ...string) {
	s.t.Helper()
	if !slices.Equal(s.trace, want) {
		s.t.Fatalf("got  %q\nwant %q", s.trace, want)
	}
	s.trace = nil
}

// in runs a function inside a test actor's latest incarnation, and then all that follows at once.
func (s *fixture) in(name string, run func(*kit.Context)) {
	c := s.actors[name].c
	c.Post("test", func() { run(c) })
	s.Settle()
}

func (s *fixture) spawn(parent, name string) (pid *actor.PID) {
	s.t.Helper()
	s.in(parent, func(c *kit.Context) { pid = c.Spawn(name, s.testActor(name)) })
	s.expect(name + " starts")
	return pid
}

func (s *fixture) crash(name string) { s.in(name, func(*kit.Context) { panic("boom") }) }

// untilStart returns how long it takes for the test actor's next incarnation to start.
func (s *fixture) untilStart(name string) time.Duration {
	s.t.Helper()
	old, began := s.actors[name], s.Now()
	if !s.RunUntil(time.Hour, func() bool { return s.actors[name] != old }) {
		s.t.Fatalf("%s was not restarted", name)
	}
	s.Settle()
	return s.Now().Sub(began)
}

func (s *fixture) expectLog(parts ...string) {
	s.t.Helper()
	for _, part := range parts {
		if !strings.Contains(s.log.String(), part) {
			s.t.Errorf("the log lacks %q:\n%s", part, s.log.String())
		}
	}
}
