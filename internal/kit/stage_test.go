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

// stage is a simulated tree of puppets, whose top is named "top".
type stage struct {
	*sim.World
	t       *testing.T
	tree    *kit.Tree
	log     strings.Builder
	trace   []string
	puppets map[string]*puppet
	// onStart, if set, runs at the end of each puppet's Start.
	onStart func(name string)
}

func newStage(t *testing.T) *stage {
	s := &stage{World: sim.New(1), t: t, puppets: make(map[string]*puppet)}
	log := hclog.New(&hclog.LoggerOptions{Output: &s.log})
	s.tree = kit.StartTree(logbridge.NewActorSystem(log), s.World, log, "top", s.puppet("top"))
	s.Settle()
	s.expect("top starts")
	return s
}

// puppet notes what happens to it, and does what the test tells it to.
type puppet struct {
	stage  *stage
	name   string
	c      *kit.Context
	sender *actor.PID
	onStop func(*kit.Context)
}

func (s *stage) puppet(name string) func() kit.Actor {
	return func() kit.Actor { return &puppet{stage: s, name: name} }
}

func (p *puppet) Start(c *kit.Context) {
	p.c, p.stage.puppets[p.name] = c, p
	p.stage.note(p.name + " starts")
	if p.stage.onStart != nil {
		p.stage.onStart(p.name)
	}
}

func (p *puppet) Receive(c *kit.Context, message proto.Message) {
	switch message := message.(type) {
	case text:
		p.sender = c.Sender()
		p.stage.note(p.name + " gets " + message.Value)
	case *actor.Terminated:
		p.stage.note(p.name + " loses " + message.Who.Id[strings.LastIndex(message.Who.Id, "/")+1:])
	}
}

func (p *puppet) Stop(c *kit.Context) {
	p.stage.note(p.name + " stops")
	if p.onStop != nil {
		p.onStop(c)
	}
}

func (s *stage) note(event string) { s.trace = append(s.trace, event) }

// expect checks what has happened since it was last called.
func (s *stage) expect(want ...string) {
	s.t.Helper()
	if !slices.Equal(s.trace, want) {
		s.t.Fatalf("got  %q\nwant %q", s.trace, want)
	}
	s.trace = nil
}

// in runs a function inside a puppet's latest incarnation, and then all that follows at once.
func (s *stage) in(name string, run func(*kit.Context)) {
	c := s.puppets[name].c
	c.Post("test", func() { run(c) })
	s.Settle()
}

func (s *stage) spawn(parent, name string) (pid *actor.PID) {
	s.t.Helper()
	s.in(parent, func(c *kit.Context) { pid = c.Spawn(name, s.puppet(name)) })
	s.expect(name + " starts")
	return pid
}

func (s *stage) crash(name string) { s.in(name, func(*kit.Context) { panic("boom") }) }

// untilStart returns how long it takes for the puppet's next incarnation to start.
func (s *stage) untilStart(name string) time.Duration {
	s.t.Helper()
	old, began := s.puppets[name], s.Now()
	if !s.RunUntil(time.Hour, func() bool { return s.puppets[name] != old }) {
		s.t.Fatalf("%s was not restarted", name)
	}
	s.Settle()
	return s.Now().Sub(began)
}

func (s *stage) expectLog(parts ...string) {
	s.t.Helper()
	for _, part := range parts {
		if !strings.Contains(s.log.String(), part) {
			s.t.Errorf("the log lacks %q:\n%s", part, s.log.String())
		}
	}
}
