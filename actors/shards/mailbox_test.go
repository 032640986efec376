package shards

import (
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/asynkron/protoactor-go/actor"
)

// recorder notes what a mailbox delivers, and runs it only when told to.
type recorder struct {
	seen      []string
	scheduled []func()
}

func (r *recorder) InvokeSystemMessage(message any) { r.seen = append(r.seen, fmt.Sprint(message)) }
func (r *recorder) EscalateFailure(reason, _ any)   { r.seen = append(r.seen, fmt.Sprint(reason)) }
func (r *recorder) Schedule(run func())             { r.scheduled = append(r.scheduled, run) }
func (*recorder) Throughput() int                   { return 2 }

func (r *recorder) InvokeUserMessage(message any) {
	if message == "panic" {
		panic("failed")
	}
	r.seen = append(r.seen, fmt.Sprint(message))
}

type twoParts struct{}

func (twoParts) GetMessages() []any { return []any{"first", "second"} }

func transcriptOf(box actor.Mailbox) []string {
	r := &recorder{}
	box.RegisterHandlers(r, r)
	settle := func() {
		for i := 0; i < len(r.scheduled); i++ {
			r.scheduled[i]()
		}
		r.scheduled = nil
		r.seen = append(r.seen, fmt.Sprint(box.UserMessageCount(), " left"))
	}
	for _, message := range []any{"a", "panic", twoParts{}, "b"} {
		box.PostUserMessage(message)
	}
	box.PostSystemMessage("system")
	settle()
	box.PostUserMessage("held")
	box.PostSystemMessage(&actor.SuspendMailbox{})
	box.PostSystemMessage("while suspended")
	settle()
	box.PostSystemMessage(&actor.ResumeMailbox{})
	settle()
	return r.seen
}

func TestTheMailboxBehavesAsProtoActorsOwn(t *testing.T) {
	got, want := transcriptOf(&mailbox{}), transcriptOf(actor.Unbounded()())
	if !slices.Equal(got, want) || len(got) != 12 {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestActorsThatBlockHoldUpNoOther(*testing.T) {
	d := &dispatcher{Dispatcher: actor.NewDefaultDispatcher(1)}
	const actors = 500
	var allBegun sync.WaitGroup
	allBegun.Add(actors)
	for range actors {
		d.Schedule(func() {
			allBegun.Done()
			allBegun.Wait()
		})
	}
	allBegun.Wait()
}
