package embed

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/troupe/troupe/actors/agent/hosted"
	"github.com/troupe/troupe/messages"
	"github.com/troupe/troupe/supervisor"
)

func TestAnActorThatIsDeclaredAgainWaitsForItsLastCopy(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		items   []string
		removal messages.Verb
		gang    bool
	}{
		"an item":              {items: []string{"a"}, removal: messages.Verb_VERB_REMOVE_ITEMS},
		"a service with items": {items: []string{"a"}, removal: messages.Verb_VERB_REMOVE},
		"a singleton":          {removal: messages.Verb_VERB_REMOVE},
		"a gang":               {removal: messages.Verb_VERB_REMOVE, gang: true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, reports := newHost(t, newSystem(), supervisor.ServerConfig{}), make(chan string, 100)
			slow := reportingKind("", reports)
			slow.StopsItself = true
			h.agent(h.system, supervisor.AgentConfig{Name: "n", Kinds: []hosted.Kind{slow}})
			item, found := strings.Join(c.items, ""), h.locate()
			declare := func(grace time.Duration) {
				spec := service("s", "reporting")
				spec.Gang, spec.Template.Stop = c.gang, &messages.StopPolicy{Grace: durationpb.New(grace)}
				h.apply(spec, c.items...)
			}
			declare(waitLimit)
			h.reads(reports, item+" starts")
			h.settled(found, func() bool { return found.Slot(0) != nil })
			first := found.Slot(0)
			defer h.system.Root.Stop(first)

			if c.removal == messages.Verb_VERB_REMOVE {
				h.act(c.removal)
			} else {
				h.act(c.removal, c.items...)
			}
			h.reads(reports, item+" is told")
			declare(time.Millisecond)
			h.until("s", func(*messages.ServiceStatus) bool {
				tasks := h.tasks("s")
				return len(reports) > 0 ||
					len(tasks) > 0 && strings.HasPrefix(tasks[len(tasks)-1].Reason, "starts once task")
			})
			h.system.Root.Stop(first)
			h.reads(reports, item+" has stopped", item+" starts")
		})
	}
}
