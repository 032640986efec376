package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
	"github.com/hashicorp/go-hclog"
	"google.golang.org/protobuf/types/known/sourcecontextpb"

	"github.com/troupe/troupe"
	"github.com/troupe/troupe/cmd/troupe/member"
	"github.com/troupe/troupe/internal/logbridge"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/test/internal/program"
)

// note is a message of one text. The binary does not link it, as it links no user's.
type note = sourcecontextpb.SourceContext

const noteType = "google.protobuf.SourceContext"

const notebooks = `troupe: 1
services:
  books: {actor: {kind: notebook, on_demand: true}, replicas: 4}
  parrots: {actor: {kind: parrot, on_demand: true}, replicas: 4}
`

// notebookHost is an agent in the test's own process. Its notebooks append each note to their state, and reply with
// the whole. Its parrots have no state, and reply with the note.
type notebookHost struct {
	// An actor holds the note "hold" until release is closed. It counts those in held.
	held    atomic.Int32
	release chan struct{}
}

func (h *notebookHost) receive(c actor.Context, kept *note) {
	given, ok := c.Message().(*note)
	if !ok {
		return
	}
	kept.FileName += given.FileName
	switch given.FileName {
	case "refuse":
		c.Respond(errors.New("\x1b[2Jnot that"))
		return
	case "hold":
		h.held.Add(1)
		<-h.release
	}
	c.Respond(&note{FileName: kept.FileName})
}

func (c *cluster) addNotebookHost(t *testing.T) *notebookHost {
	h := &notebookHost{release: make(chan struct{})}
	notebook := troupe.Kind[*note]{Name: "notebook", New: func(state *troupe.State[*note]) actor.Actor {
		return actor.ReceiveFunc(func(c actor.Context) { h.receive(c, state.Value) })
	}}
	parrot := troupe.Stateless{Name: "parrot", New: func(*troupe.Self) actor.Actor {
		return actor.ReceiveFunc(func(c actor.Context) { h.receive(c, &note{}) })
	}}
	ctx, cancel := context.WithTimeout(t.Context(), deadline)
	defer cancel()
	node, err := member.Start(ctx, logbridge.NewActorSystem(hclog.NewNullLogger()), member.Config{
		DataDir: c.path("host"), Name: "host", AgentOnly: true, Join: c.token("agent"), Advertise: "127.0.0.1",
		Kinds: troupe.Kinds(notebook, parrot), Resources: &messages.Resources{CpuMillis: 4000, MemoryBytes: 1 << 30},
	})
	c.must(err)
	t.Cleanup(func() { _ = node.Stop() })
	c.applyFile(notebooks, "--wait")
	return h
}

// noteArgs are those that give the actor alice a note.
func noteArgs(service, text string, flags ...string) []string {
	args := []string{"actor", "call", service, "alice", noteType, fmt.Sprintf(`{"file_name": %q}`, text)}
	return slices.Concat(args, []string{"--timeout", "90s"}, flags)
}

// replies checks that a call has succeeded with a note.
func (p *process) replies(text string) {
	want := fmt.Sprintf("{\n  \"fileName\": %q\n}\n", text)
	if p.exits(0).stdout.String() != want {
		p.w.fail("want the reply %s\n%s", want, p)
	}
}

type actorState struct {
	Service       string
	Actors, Bytes int
	Removed       bool
}

func TestActorsAreCalledThroughAServerThatLacksTheirTypes(t *testing.T) {
	c := newCluster(t)
	c.addNotebookHost(t)
	c.start(noteArgs("books", "a")...).replies("a")
	c.start(noteArgs("books", "b", "--request-id", "second")...).replies("ab")
	if quiet := c.run(0, noteArgs("books", "c", "--no-reply")...); quiet.stdout.String() != "" {
		t.Errorf("--no-reply printed something\n%s", quiet)
	}
	c.start(noteArgs("books", "b", "--request-id", "second")...).replies("ab")
	piped := c.command("actor", "call", "books", "alice", noteType, "-", "--with-type")
	piped.cmd.Stdin = strings.NewReader(`{"fileName": "d"}`)
	piped.start().exits(0).prints(`"type": "`+noteType+`"`, `"fileName": "abcd"`)

	const harmless = "the call has not taken effect"
	c.run(1, noteArgs("books", "refuse")...).says(`\x1b[2Jnot that`, harmless)
	c.run(1, noteArgs("absent", "e")...).says("absent", harmless)
	c.run(1, noteArgs("books", "e", "-n", "other")...).says("other", harmless)
	c.run(2, "actor", "call", "books", "alice", "bank.Unknown", "{}").says(`"bank.Unknown"`, harmless)
	c.run(2, "actor", "call", "books", "alice", noteType, `{"colour": 1}`).says(`"colour"`, harmless)
	c.run(2, "actor", "call", "books", "alice", noteType, "{").says("not valid JSON")
	viewer := c.command(noteArgs("books", "e")...)
	viewer.cmd.Env = append(slices.Clone(c.env), "TROUPE_CONFIG=", "TROUPE_TOKEN="+c.token("viewer"))
	viewer.start().exits(1).says("may not call CallActor", harmless)
	c.start(noteArgs("books", "")...).replies("abcd")

	escaped := c.run(0, "actor", "call", "parrots", "alice", noteType, `{"file_name": "\u001b[2J\u009b"}`)
	escaped.prints(`"\u001b[2J\u009b"`)
}

func TestACallWhoseServerDiesTakesEffectOnce(t *testing.T) {
	c := newCluster(t)
	host := c.addNotebookHost(t)
	c.addServers("s2", "s3")
	leader, followers := c.leader()
	via := c.via(followers[0], leader)
	withState := c.start(noteArgs("books", "hold", via)...)
	without := c.start(noteArgs("parrots", "hold", via)...)
	c.await("both actors to have their notes", func() bool { return host.held.Load() == 2 })
	c.kill(followers[0].Name)
	close(host.release)

	without.exits(4).says("the call may have taken effect")
	withState.replies("hold")
	c.start(noteArgs("books", "", via)...).replies("hold")
	c.start(noteArgs("parrots", "after", via)...).replies("after")
	if held := host.held.Load(); held != 2 {
		t.Errorf("two calls were delivered %d times", held)
	}
}

func TestStateOutlastsItsServiceUntilItIsDeleted(t *testing.T) {
	c := newCluster(t)
	c.addNotebookHost(t)
	c.start(noteArgs("books", "a")...).replies("a")
	listed := look[[]actorState](c.world, "actor", "ls", "books")
	if len(listed) != 1 || listed[0].Actors != 1 || listed[0].Bytes == 0 || listed[0].Removed {
		t.Errorf("the state is listed as %+v", listed)
	}
	if others := look[[]actorState](c.world, "actor", "ls", "-n", "other"); len(others) != 0 {
		t.Errorf("another namespace has %+v", others)
	}
	c.run(1, "actor", "rm", "books", "--yes").says("books still exists")
	client := c.client()
	defer client.Close()
	_, err := client.RemoveActorState(t.Context(), &messages.RemoveActorStateRequest{Service: "books"})
	if err == nil || !strings.Contains(err.Error(), "remove it before its state") {
		t.Errorf("the API answered %v", err)
	}

	c.run(0, "rm", "books").says("the state of books (1 actor, ", "is kept: troupe actor rm books deletes it")
	c.run(0, "actor", "ls").prints("removed")
	c.run(2, "actor", "rm", "books").says("give --yes")
	answer := func(word string) *program.Terminal {
		p := c.command("actor", "rm", "books")
		terminal := program.OnTerminal(t, p.Process)
		p.start()
		return terminal.Sees("[y/N]").Types(word + "\n")
	}
	answer("").Sees("nothing was deleted").Exits(1)
	c.applyFile(notebooks, "--wait")
	c.start(noteArgs("books", "b")...).replies("ab")

	c.run(0, "rm", "books")
	answer("y").Sees("deleted the state of books").Exits(0)
	c.run(1, "actor", "rm", "books", "--yes").says("no state is stored for books")
	c.applyFile(notebooks, "--wait")
	c.start(noteArgs("books", "c")...).replies("c")
}
