package view

import (
	"testing"

	"github.com/troupe/troupe/internal/plumbing"
	"github.com/troupe/troupe/messages"
)

func TestANodesNoteNamesAnEngineThatCannotBeUsedButNotAMissingOne(t *testing.T) {
	for want, states := range map[string][]*messages.DriverState{
		"": {{Problem: "no engine answers at /run/docker.sock"}, {Problem: plumbing.NotProbedYet}, {}},

		"docker cannot be used: it is closed": {{Problem: "it is closed"}},
		"docker: no limits are enforced":      {{Caveat: "no limits are enforced"}},
	} {
		for _, state := range states {
			state.Name = messages.DockerDriver
			node := NewNode(&messages.NodeInfo{Drivers: []*messages.DriverState{state, {Name: messages.ProcessDriver}}})
			if got := node.note(); got != want {
				t.Errorf("%v: the note is %q, want %q", state, got, want)
			}
		}
	}
}
